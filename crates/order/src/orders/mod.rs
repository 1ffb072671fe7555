//! From a position to samples and tables. An order sees only the sizes of shards.

mod by_length;
mod file;
mod global;
mod listed;
mod mixed;
mod order;
mod windowed;

use std::sync::Arc;

use serde::Deserialize;
use shardfeed_error::{Error, Result};
use shardfeed_feed::Scope;

pub use self::by_length::{ByLength, Grouping};
use self::file::InFileOrder;
use self::global::Global;
use self::listed::Listed;
pub use self::mixed::Mix;
use self::mixed::Mixed;
pub use self::order::{Order, Pick, ShardSizes, Step, tables_of};
use self::windowed::Windowed;
use crate::windows::Windowing;

/// The options that choose an order.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OrderConfig {
    pub shuffle: bool,
    pub seed: u64,
    /// Narrows the shuffle.
    pub windowed: Option<Windowing>,
    /// Regroups the shuffle, once the lengths are known.
    pub by_length: Option<Grouping>,
    pub mix: Option<Mix>,
    /// The samples of an epoch, if they are not all. It goes with neither windows nor a mix.
    #[serde(skip)]
    pub indices: Option<Arc<[u64]>>,
}

impl OrderConfig {
    pub fn scope(&self) -> Scope {
        match self {
            Self {
                mix: None,
                windowed: Some(_),
                ..
            } => Scope::Window,
            Self {
                mix: None,
                shuffle: false,
                indices: None,
                ..
            } => Scope::InOrder,
            _ => Scope::All,
        }
    }

    pub fn choose(&self, sources: Vec<ShardSizes>) -> Result<Arc<dyn Order>> {
        if let Some(mix) = &self.mix {
            return Ok(Arc::new(Mixed::new(mix, sources, self.shuffle.then_some(self.seed))?));
        }
        let [sizes] = sources
            .try_into()
            .map_err(|_| Error::usage("several sources need a Mix"))?;
        if let Some(samples) = &self.indices {
            return Ok(Arc::new(Listed::new(
                sizes,
                samples.clone(),
                self.shuffle.then_some(self.seed),
            )?));
        }
        Ok(match self.windowed {
            Some(windowing) => Arc::new(Windowed::new(sizes, windowing, Some(self.seed))),
            None if self.shuffle => Arc::new(Global { sizes, seed: self.seed }),
            None => Arc::new(InFileOrder::new(sizes)),
        })
    }
}
