//! Tells the user of audio that is broken, or that does not go with the rest.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use shardfeed_audio::{Decode, Part};
use shardfeed_error::{Error, Result};

use crate::stats::{Notice, Notices};
use crate::sync::lock;

const MOST_WARNINGS: u64 = 10;
const RESAMPLE: &str = "bring all to one rate, as with DecodeAudio(sample_rate=16000)";

#[derive(Default)]
pub(super) struct Complaints {
    notices: Notices,
    replaced: AtomicU64,
    /// With the name of the file that had it.
    first_rate: OnceLock<(u32, String)>,
    told_of_rates: AtomicBool,
}

impl Complaints {
    pub(super) fn new(notices: Notices) -> Self {
        Self {
            notices,
            ..Self::default()
        }
    }

    /// Fails unless broken files are replaced.
    pub(super) fn broken(&self, decode: &Decode, what: String) -> Result<()> {
        if !decode.replace {
            return Err(Error::unreadable(what).with_hint(
                "remove or convert it, or go on without it with DecodeAudio(on_error=\"replace\"); for a long one, \
                 use Clip or raise max_seconds",
            ));
        }
        match self.replaced.fetch_add(1, Relaxed) {
            ..MOST_WARNINGS => tracing::warn!("{what}; silence takes its place"),
            MOST_WARNINGS => tracing::warn!("more audio files are broken; each batch says which"),
            _ => {}
        }
        Ok(())
    }

    /// Only a warning, for whether a batch fails must not depend on those that came before.
    pub(super) fn watch_rate(&self, rate: u32, name: impl Fn() -> String) {
        let (first, other) = self.first_rate.get_or_init(|| (rate, name()));
        if rate != *first && !self.told_of_rates.swap(true, Relaxed) {
            let message = format!("{}; {RESAMPLE}", rates_differ(&name(), rate, other, *first));
            lock(&self.notices).push(Notice::Warning(message));
        }
    }
}

fn rates_differ(name: &str, rate: u32, other: &str, other_rate: u32) -> String {
    format!("{name} has a sample rate of {rate} Hz, and {other} has {other_rate} Hz")
}

/// For two files of one batch.
pub(super) fn unlike((name, part): (&str, &Part), (other, other_part): (&str, &Part)) -> Error {
    if part.rate != other_part.rate {
        return Error::usage(rates_differ(name, part.rate, other, other_part.rate)).with_hint(RESAMPLE);
    }
    let message = format!(
        "{name} has {} channels, and {other} has {}",
        part.channels, other_part.channels
    );
    Error::usage(message).with_hint("use DecodeAudio(mono=True), or make them alike in a callable after it")
}
