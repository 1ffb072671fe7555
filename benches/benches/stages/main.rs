//! Each stage by itself, with no Python: fetching, decoding and gathering.

#![allow(clippy::unwrap_used)]

mod decode;
mod fetch;
mod gather;
mod inputs;
mod setup;

use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};

criterion_group! {
    name = stages;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_secs(1));
    targets = fetch::run, decode::run, gather::run
}
criterion_main!(stages);
