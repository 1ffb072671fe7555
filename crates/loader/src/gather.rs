//! Makes a batch of given samples.

use std::sync::Arc;

use shardfeed_error::Result;

use crate::batch::{Batch, Values};
use crate::columns::too_large;
use crate::crew::Crew;
use crate::dataset::{Dataset, Miss, OpenTable};
use crate::options::Form;
use crate::output::Output;
use crate::picked::{Occasion, Pick, Picked};
use crate::plan::Plan;
use crate::pool::{Memory, Pool};
use crate::source::Cause;

/// Whether a gather may wait for a table to be prepared or repaired.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Wait,
    GiveUp,
}

pub(crate) struct Gatherer {
    datasets: Vec<Arc<Dataset>>,
    plan: Arc<Plan>,
    crew: Crew,
    /// For each op, one for each of its outputs.
    pools: Vec<Vec<Arc<Pool>>>,
}

impl Gatherer {
    /// Batches have up to `rows` rows. `lend` gives memory for `buffers` buffers of a size, or none to use the heap.
    pub(crate) fn new(
        datasets: Vec<Arc<Dataset>>,
        plan: Arc<Plan>,
        crew: Crew,
        rows: usize,
        buffers: usize,
        mut lend: impl FnMut(usize, usize) -> Result<Vec<Box<dyn Memory>>>,
    ) -> Result<Self> {
        let mut pool = |output: &Output| {
            let bytes = output.row_bytes() * rows;
            Ok(Pool::new(bytes, buffers, if bytes > 0 { lend(buffers, bytes)? } else { Vec::new() }))
        };
        let pools = plan.ops.iter().map(|op| op.outputs().iter().map(&mut pool).collect()).collect::<Result<_>>()?;
        Ok(Self { datasets, plan, crew, pools })
    }

    pub(crate) fn cause(&self) -> Cause {
        self.datasets.iter().find_map(|dataset| dataset.cause()).unwrap_or(Cause::Gather)
    }

    /// Returns `None` only on giving up.
    pub(crate) fn gather(&self, picks: &[Pick], occasion: Occasion, patience: Patience) -> Result<Option<Batch>> {
        let same_table = |a: &Pick, b: &Pick| (a.source, a.shard) == (b.source, b.shard);
        let runs = || if self.plan.inputs.is_empty() { &[] } else { picks }.chunk_by(same_table);
        'again: loop {
            let mut tables: Vec<Arc<OpenTable>> = Vec::new();
            for run in runs() {
                let (dataset, shard) = (&self.datasets[run[0].source], run[0].shard);
                tables.push(match dataset.held(shard) {
                    Some(table) => table,
                    None if patience == Patience::GiveUp => return Ok(None),
                    None => dataset.open(shard, None)?,
                });
            }
            if self.crew.has_threads() {
                self.check_blocks(runs().zip(&tables));
            }
            let mut spans = Vec::with_capacity(picks.len());
            for (run, table) in runs().zip(&tables) {
                let (dataset, shard) = (&self.datasets[run[0].source], run[0].shard);
                match run.iter().try_for_each(|pick| dataset.push_spans(table, pick.row, &mut spans)) {
                    Ok(()) => {}
                    Err(Miss::Failed(error)) => {
                        return Err(error.within(format_args!("`{}`", dataset.shard_name(shard))));
                    }
                    Err(Miss::Damaged(_)) if patience == Patience::GiveUp => return Ok(None),
                    Err(Miss::Damaged(damage)) => {
                        dataset.open(shard, Some((table, damage)))?;
                        continue 'again;
                    }
                }
            }
            let shard_name = &|pick: &Pick| self.datasets[pick.source].shard_name(pick.shard).to_owned();
            let columns = self.columns(&Picked { picks, spans, occasion, crew: &self.crew, shard_name })?;
            return Ok(Some(Batch { rows: picks.len(), columns }));
        }
    }

    /// Has the crew read the blocks that no batch has touched yet. What it finds is kept with each block.
    fn check_blocks<'a>(&self, runs: impl Iterator<Item = (&'a [Pick], &'a Arc<OpenTable>)>) {
        let mut unread = Vec::new();
        for (run, table) in runs {
            let dataset = &self.datasets[run[0].source];
            unread.extend(run.iter().filter_map(|pick| Some((dataset, table, dataset.unread_block(table, pick.row)?))));
        }
        unread.dedup_by_key(|(_, table, block)| (Arc::as_ptr(table), *block));
        if unread.len() > 1 {
            self.crew.map(unread, |(dataset, table, block)| drop(dataset.block(table, block)));
        }
    }

    fn columns(&self, rows: &Picked) -> Result<Vec<Values>> {
        let mut made = Vec::with_capacity(self.plan.outputs.len());
        for (op, pools) in self.plan.ops.iter().zip(&self.pools) {
            op.fill(rows, pools, &mut made)?;
        }
        let columns = self.plan.arrange(made);
        if self.plan.form != Form::Arrow {
            return Ok(columns);
        }
        let as_array = |(values, output): (Values, &Output)| match values {
            Values::Tensor(tensor) => {
                let array = tensor.into_array(output.field.data_type(), rows.len());
                array.map(Values::Array).map_err(|cause| too_large(output, &cause))
            }
            array => Ok(array),
        };
        columns.into_iter().zip(&self.plan.outputs).map(as_array).collect()
    }
}
