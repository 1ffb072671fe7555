//! Which random numbers a sample's steps get.

use shardfeed_order::SampleRng;

use crate::config::LoaderConfig;
use crate::picked::SampleKey;

/// Gives each sample its random numbers.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    seed: u64,
    /// Saved states of a Mix rest on a sample's repeats drawing alike.
    tells_repeats_apart: bool,
}

impl Keys {
    pub(super) fn new(config: &LoaderConfig) -> Self {
        Self {
            seed: config.order.seed,
            tells_repeats_apart: config.order.mix.is_none(),
        }
    }

    pub(super) fn rng(self, epoch: u64, key: SampleKey) -> SampleRng {
        let rng = SampleRng::new(self.seed, epoch, key.source, key.sample);
        if self.tells_repeats_apart {
            rng.repeated(key.repeat)
        } else {
            rng
        }
    }
}

/// `draws_as` is the name of a `From`. All other columns draw alike.
pub(super) fn of_view(of_sample: &SampleRng, draws_as: Option<&str>) -> SampleRng {
    draws_as.map_or_else(|| of_sample.clone(), |name| of_sample.branch("view").branch(name))
}
