//! Servers and data for tests and benchmarks. None of it ships.
//!
//! The servers speak HTTP/1.1 on bare loopback sockets, so that they can misbehave at the byte level.

mod fault;
mod files;
pub mod fixtures;
mod http;
mod hub;
mod origin;
mod repo;
mod server;
mod state;
mod transmit;

pub use fault::{Fault, Rule};
pub use hub::Hub;
pub use origin::Origin;
pub use repo::{Access, Upload};
pub use server::Server;
pub use state::Logged;
