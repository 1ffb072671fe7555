//! How several sources are drawn: their weights, and when those change.

use serde::{Deserialize, Serialize};
use shardfeed_error::Error;

/// Sources are numbered by their first appearance, so each list of weights is at least as long as the one before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MixPlan {
    /// Phase one's.
    pub weights: Vec<f64>,
    pub epoch_size: Option<u64>,
    pub phases: Vec<Phase>,
    /// For each source, or empty.
    pub max_passes: Vec<Option<u64>>,
    /// What a mix file calls each source, or empty.
    pub names: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Phase {
    /// 0 for a source that is left out.
    pub weights: Vec<f64>,
    /// Counted over all epochs.
    pub at: Extent,
    pub ramp: Extent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Extent {
    Samples(u64),
    Tokens(u64),
}

impl MixPlan {
    pub const MAX_SOURCES: usize = 4096;

    pub fn nested() -> Error {
        Error::usage("a mix file cannot be a source of another mixture")
            .with_hint("list its sources in the one Mix or mix file")
    }

    /// Whether its weights hold for ever.
    pub fn is_constant(&self) -> bool {
        self.phases.is_empty() && self.max_passes.iter().all(Option::is_none)
    }

    pub fn max_passes_of(&self, source: usize) -> Option<u64> {
        self.max_passes.get(source).copied().flatten()
    }
}

/// What a Loader must know of a mix file besides its sources' manifests.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MixOutline {
    pub plan: MixPlan,
    /// Each source's own `split`, with any slice.
    pub splits: Vec<Option<String>>,
}
