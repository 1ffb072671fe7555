//! Asking a place for bytes: one request at a time, with its faults sorted by what to do about them.

mod aws;
mod bucket;
mod client;
mod cloud;
mod credentials;
mod fault;
mod federation;
mod headers;
mod hub;
mod odd_keys;
mod reply;
mod stated;
mod tls;
mod transport;
mod wait;

pub(crate) use self::tls::Route;
pub(crate) use bucket::Bucket;
pub(crate) use client::{Ask, Lane, Net};
pub(crate) use cloud::{Clouds, Object};
pub(crate) use fault::{Class, Fault, backoff};
pub(crate) use headers::{header, validator_of};
pub(crate) use hub::{Repo, RepoKind};
pub(crate) use odd_keys::odd_key;
pub(crate) use reply::Reply;
pub(crate) use stated::Stated;
