//! The options that choose an order, and the list of orders.

use std::sync::Arc;

use serde::Deserialize;
use shardfeed_error::{Error, Result};
use shardfeed_feed::Scope;
use shardfeed_manifest::MixPlan;

use super::by_length::Grouping;
use super::file::InFileOrder;
use super::global::Global;
use super::listed::Listed;
use super::mixed::Mixed;
use super::mixed_windows::MixedWindows;
use super::order::{Order, ShardSizes};
use super::streamed::Streamed;
use super::streamed_source::Streaming;
use super::windowed::Windowed;
use crate::mixture::Mixture;
use crate::windows::Windowing;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OrderConfig {
    pub shuffle: bool,
    pub seed: u64,
    /// Narrows the shuffle.
    pub windowed: Option<Windowing>,
    /// The same, with no counts and no epochs.
    pub streamed: Option<Windowing>,
    /// Regroups the shuffle, once the lengths are known.
    pub by_length: Option<Grouping>,
    pub mix: Option<MixPlan>,
    /// The samples of an epoch, if they are not all.
    #[serde(skip)]
    pub indices: Option<Arc<[u64]>>,
}

pub struct Chosen {
    pub order: Arc<dyn Order>,
    /// The same order, if it must be told the sizes of shards.
    pub streamed: Option<Arc<Streamed>>,
}

impl OrderConfig {
    pub fn scope(&self) -> Scope {
        if self.streamed.is_some() {
            Scope::Streamed
        } else if self.windowed.is_some() {
            Scope::Window
        } else if self.shuffle || self.mix.is_some() || self.indices.is_some() {
            Scope::All
        } else {
            Scope::InOrder
        }
    }

    /// Refuses the options that do not go together.
    pub fn check(&self) -> Result<()> {
        if self.indices.is_some() && (self.mix.is_some() || self.windowed.is_some()) {
            return Err(Error::usage(
                "indices are sample numbers in one source, all of which a node must hold, so they go with neither a \
                 Mix nor Windowed",
            )
            .with_hint("choose the rows with where= or a slice"));
        }
        if self.by_length.is_some() && self.mix.as_ref().is_some_and(|plan| !plan.is_constant()) {
            return Err(Error::usage(
                "ByLength sorts samples far ahead, so a Mix's phases or max_passes would change those before them",
            )
            .with_hint("use shuffle=True, or a Mix with constant weights"));
        }
        Ok(())
    }

    pub fn choose(&self, sources: Vec<ShardSizes>, seq_len: Option<u64>) -> Result<Chosen> {
        let Some(windowing) = self.streamed else {
            let order = self.choose_counted(sources, seq_len)?;
            return Ok(Chosen { order, streamed: None });
        };
        let streaming = Streaming {
            windowing,
            seed: self.seed,
            seq_len,
            mix: self.mix.as_ref(),
            indices: self.indices.as_deref(),
        };
        let streamed = Arc::new(Streamed::new(streaming, sources)?);
        Ok(Chosen {
            order: streamed.clone(),
            streamed: Some(streamed),
        })
    }

    fn choose_counted(&self, sources: Vec<ShardSizes>, seq_len: Option<u64>) -> Result<Arc<dyn Order>> {
        let seed = self.shuffle.then_some(self.seed);
        if let Some(plan) = &self.mix {
            let lanes = self.windowed.map_or(1, |windowing| windowing.lanes);
            let mixture = Mixture::planned(plan, sources.iter().map(ShardSizes::samples).collect(), seq_len, lanes)?;
            return Ok(match self.windowed {
                Some(windowing) => Arc::new(MixedWindows::new(mixture, sources, windowing, self.seed)),
                None => Arc::new(Mixed { mixture, sources, seed }),
            });
        }
        let [sizes] = sources
            .try_into()
            .map_err(|_| Error::usage("several sources need a Mix"))?;
        if let Some(samples) = &self.indices {
            return Ok(Arc::new(Listed::new(sizes, samples.clone(), seed)?));
        }
        Ok(match self.windowed {
            Some(windowing) => Arc::new(Windowed::new(sizes, windowing, Some(self.seed))),
            None if self.shuffle => Arc::new(Global { sizes, seed: self.seed }),
            None => Arc::new(InFileOrder::new(sizes)),
        })
    }
}
