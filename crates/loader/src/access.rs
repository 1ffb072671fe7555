//! Gathers samples apart from a pass, on the calling thread. Nothing here moves the position.

use std::ops::Range;

use shardfeed_error::{Error, Result};
use shardfeed_order::{Pick, Position};

use crate::batch::Batch;
use crate::crew::Crew;
use crate::gather::{Gatherer, Patience};
use crate::loader::Loader;
use crate::picked::{Names, Occasion, SampleKey};

impl Loader {
    /// In the split, whatever `indices` lists.
    pub fn stored_samples(&self) -> u64 {
        self.sizes[0].samples()
    }

    /// Samples in file order. It waits for their tables.
    pub fn read(&self, samples: Range<u64>) -> Result<Batch> {
        let samples = samples.start..samples.end.min(self.stored_samples());
        self.gather_waiting(
            &samples.map(|sample| self.sizes[0].pick(sample)).collect::<Vec<_>>(),
            Occasion::default(),
        )
    }

    /// From this sample to the end of its block, so that Arrow arrays are views of the table.
    pub fn read_block(&self, first: u64) -> Result<Batch> {
        self.require_stored(first)?;
        let pick = self.sizes[0].pick(first);
        let table = self.course.supply.open(pick.table, None)?;
        self.read(first..first + table.index.left_in_block(pick.row))
    }

    /// Any samples. `draw` keys their random steps, as an epoch does. `None` if it would have to wait for a table.
    pub fn try_take(&self, samples: &[u64], draw: u64) -> Result<Option<Batch>> {
        self.gather(
            &self.each_once(samples)?,
            Occasion {
                epoch: draw,
                ..Occasion::default()
            },
            Patience::GiveUp,
        )
    }

    pub fn take(&self, samples: &[u64], draw: u64) -> Result<Batch> {
        self.gather_waiting(
            &self.each_once(samples)?,
            Occasion {
                epoch: draw,
                ..Occasion::default()
            },
        )
    }

    /// Each has its place as its repeat, so that none shares its draws.
    fn each_once(&self, samples: &[u64]) -> Result<Vec<Pick>> {
        let pick = |(sample, repeat): (&u64, u64)| {
            self.require_stored(*sample).map(|()| Pick {
                repeat,
                ..self.sizes[0].pick(*sample)
            })
        };
        samples.iter().zip(0..).map(pick).collect()
    }

    fn require_stored(&self, sample: u64) -> Result<()> {
        if sample < self.stored_samples() {
            Ok(())
        } else {
            Err(Error::usage(format!("there is no sample {sample}")))
        }
    }

    /// A step's batch once more, with the CPU decoding the rows that a device has refused.
    pub fn gather_again(&self, position: Position, on_cpu: &[usize]) -> Result<Batch> {
        let (step, picks) = self.picks_at(position)?;
        self.gather_waiting(
            &picks,
            Occasion {
                on_cpu,
                ..Occasion::of(&step)
            },
        )
    }

    /// The samples of this rank's batch at a position.
    pub fn keys_at(&self, position: Position) -> Result<Vec<SampleKey>> {
        Ok(self.picks_at(position)?.1.iter().map(SampleKey::from).collect())
    }

    /// Names a sample's file and row.
    pub fn describe(&self, key: SampleKey) -> Option<String> {
        let pick = self.sizes.get(key.source)?.find(key.sample)?;
        Some(self.course.supply.row(&pick))
    }

    fn gather_waiting(&self, picks: &[Pick], occasion: Occasion) -> Result<Batch> {
        self.gather(picks, occasion, Patience::Wait)?
            .ok_or_else(|| Error::panicked("reading samples"))
    }

    fn gather(&self, picks: &[Pick], occasion: Occasion, patience: Patience) -> Result<Option<Batch>> {
        let shape = self.shape()?;
        let on_heap = |_, _| Ok(Vec::new());
        let gatherer = Gatherer::new(
            self.course.supply.clone(),
            shape.layout.clone(),
            Crew::default(),
            picks.len(),
            0,
            on_heap,
        )?;
        gatherer
            .expecting(shape.expected.clone())
            .gather(picks, occasion, patience)
    }
}
