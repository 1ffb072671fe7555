//! How a rank is getting on.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitCause {
    Download,
    Decode,
    Disk,
    Gather,
    /// The user's own callables.
    Python,
}

impl WaitCause {
    pub const ALL: [Self; 5] = [Self::Download, Self::Decode, Self::Disk, Self::Gather, Self::Python];

    pub fn name(self) -> &'static str {
        match self {
            Self::Download => "download",
            Self::Decode => "decode",
            Self::Disk => "disk",
            Self::Gather => "gather",
            Self::Python => "python",
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct RankReport {
    pub rank: u64,
    pub world_size: u64,
    pub epoch: u64,
    pub batches: u64,
    /// Filler is not counted.
    pub samples: u64,
    /// Time spent in passes.
    pub seconds: f64,
    /// Seconds, in the order of [`WaitCause::ALL`].
    pub waited: [f64; 5],
    /// For a mixture or a streamed order.
    pub sources: Vec<SourceReport>,
}

/// What a rank has been given of one source.
#[derive(Debug, Clone, Copy, Default)]
pub struct SourceReport {
    pub samples: u64,
    /// Padding is not counted.
    pub tokens: u64,
    /// How often the whole job has gone through the source, since its very first step.
    pub passes: f64,
}
