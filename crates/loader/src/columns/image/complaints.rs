//! Tells the user of images that are broken, or that may not come out as they expect.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use shardfeed_error::{Error, Result};
use shardfeed_image::{Mode, Quirk};

use super::reader::{Reader, Storage};
use crate::stats::{Notice, Notices};
use crate::sync::lock;

const MOST_WARNINGS: u64 = 10;

pub(super) struct Complaints {
    notices: Notices,
    replaced: AtomicU64,
    /// For each quirk.
    told: [AtomicBool; 3],
}

impl Complaints {
    pub(super) fn new(notices: Notices) -> Self {
        Self {
            notices,
            replaced: AtomicU64::new(0),
            told: Default::default(),
        }
    }

    /// Fails unless broken images are replaced.
    pub(super) fn broken(&self, reader: &Reader, what: String) -> Result<()> {
        if !reader.decode.replace {
            return Err(Error::unreadable(what).with_hint(match (reader.storage, reader.decode.mode) {
                (Storage::Raw(_), _) => "pass padding=, or pad_if_needed=True; a mask needs its image's size",
                (_, Mode::Label) => {
                    "mend it, or go on without it with DecodeImage(\"LABEL\", on_error=\"replace\"); masks of colours \
                     take [DecodeImage(), Like(…)]"
                }
                _ => "remove it, or go on without it with DecodeImage(on_error=\"replace\")",
            }));
        }
        match self.replaced.fetch_add(1, Relaxed) {
            ..MOST_WARNINGS => tracing::warn!("{what}; a black image takes its place"),
            MOST_WARNINGS => tracing::warn!("more images are broken; each batch says which"),
            _ => {}
        }
        Ok(())
    }

    /// Says it once for each kind.
    pub(super) fn quirk(&self, quirk: Quirk, name: impl FnOnce() -> String) {
        if self.told[quirk as usize].swap(true, Relaxed) {
            return;
        }
        let advice = match quirk {
            Quirk::Turned => {
                "has an EXIF orientation, which is ignored, so it comes turned or mirrored; \
                 DecodeImage(apply_exif_orientation=True) sets such images upright"
            }
            Quirk::Palette => {
                "has a palette, and comes as the luminance of its colours; for a mask's class numbers use \
                 DecodeImage(mode=\"LABEL\")"
            }
            Quirk::Deep => {
                "is grey of 16 bits, and keeps only its high byte; for a mask's class numbers use \
                 DecodeImage(mode=\"LABEL\")"
            }
        };
        lock(&self.notices).push(Notice::Warning(format!("{} {advice}", name())));
    }
}
