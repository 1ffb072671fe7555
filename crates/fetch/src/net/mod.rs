//! Asking a place for bytes: one request at a time, with its faults sorted by what to do about them.

mod client;
mod cloud;
mod credentials;
mod fault;
mod hub;
mod reply;
mod role;
mod tls;
mod wait;

pub(crate) use client::{Ask, Net};
pub(crate) use cloud::{Bucket, Clouds, Object};
pub(crate) use fault::{Class, Fault, backoff};
pub(crate) use hub::{Repo, RepoKind};
pub(crate) use reply::{Reply, Visit, header, validator_of};
