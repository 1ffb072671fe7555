//! Makes a batch of given samples.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use shardfeed_error::Result;
use shardfeed_order::Pick;

use crate::batch::{Batch, Portion, Values};
use crate::columns::too_large;
use crate::config::Form;
use crate::crew::Crew;
use crate::layout::BatchLayout;
use crate::output::Output;
use crate::paging::Pager;
use crate::picked::{Occasion, Picked};
use crate::pool::{Memory, Pool};
use crate::split::{Miss, OpenTable, Reader};
use crate::supply::Supply;
use crate::vetting::Expected;

/// Whether a gather may wait for a table to be prepared or repaired.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Wait,
    GiveUp,
}

pub(crate) struct Gatherer {
    supply: Arc<Supply>,
    layout: Arc<BatchLayout>,
    expected: Option<Arc<Expected>>,
    /// Batches say what they have of each source.
    tallies: bool,
    crew: Crew,
    pager: Pager,
    /// For each op, one for each of its outputs.
    pools: Vec<Vec<Arc<Pool>>>,
}

impl Gatherer {
    /// Batches have up to `rows` rows. `lend` gives memory for `buffers` buffers of a size, or none to use the heap.
    pub(crate) fn new(
        supply: Arc<Supply>,
        layout: Arc<BatchLayout>,
        crew: Crew,
        rows: usize,
        buffers: usize,
        mut lend: impl FnMut(usize, usize) -> Result<Vec<Box<dyn Memory>>>,
    ) -> Result<Self> {
        let mut pool = |output: &Output| {
            let bytes = output.row_bytes() * rows;
            Ok(Pool::new(
                bytes,
                buffers,
                if bytes > 0 { lend(buffers, bytes)? } else { Vec::new() },
            ))
        };
        let pools = layout
            .ops
            .iter()
            .map(|op| op.outputs().iter().map(&mut pool).collect())
            .collect::<Result<_>>()?;
        Ok(Self {
            supply,
            layout,
            expected: None,
            tallies: false,
            crew,
            pager: Pager::default(),
            pools,
        })
    }

    pub(crate) fn expecting(self, expected: Option<Arc<Expected>>) -> Self {
        Self { expected, ..self }
    }

    pub(crate) fn tallying(self) -> Self {
        Self { tallies: true, ..self }
    }

    fn reader(&self) -> Reader<'_> {
        Reader {
            inputs: &self.layout.inputs,
            expected: self.expected.as_deref(),
        }
    }

    /// Returns `None` only on giving up.
    pub(crate) fn gather(&self, picks: &[Pick], occasion: Occasion, patience: Patience) -> Result<Option<Batch>> {
        let same_table = |a: &Pick, b: &Pick| a.table == b.table;
        let runs = || if self.layout.inputs.is_empty() { &[] } else { picks }.chunk_by(same_table);
        'again: loop {
            let mut tables: Vec<Arc<OpenTable>> = Vec::with_capacity(runs().count());
            for run in runs() {
                tables.push(match self.supply.held(run[0].table) {
                    Some(table) => table,
                    None if patience == Patience::GiveUp => return Ok(None),
                    None => self.supply.open(run[0].table, None)?,
                });
            }
            if self.crew.has_threads() {
                self.check_blocks(runs().zip(&tables));
            }
            let mut spans = Vec::with_capacity(picks.len());
            for (run, table) in runs().zip(&tables) {
                let id = run[0].table;
                let split = &self.supply.splits[id.source];
                match run
                    .iter()
                    .try_for_each(|pick| split.push_spans(table, pick.row, self.reader(), &mut spans))
                {
                    Ok(()) => {}
                    Err(Miss::Failed(error)) => {
                        return Err(error.within(format_args!("`{}`", split.shard_name(id.shard))));
                    }
                    Err(Miss::Damaged(_)) if patience == Patience::GiveUp => return Ok(None),
                    Err(Miss::Damaged(damage)) => {
                        self.supply.open(id, Some((table, damage)))?;
                        continue 'again;
                    }
                }
            }
            let measured = runs().zip(&tables).take_while(|_| self.layout.measures_sequences);
            let tokens = measured.flat_map(|(run, table)| run.iter().map(|pick| table.index.units_in(pick.row)));
            let rows = Picked {
                tokens: tokens.collect(),
                picks,
                spans,
                occasion,
                crew: &self.crew,
                names: &*self.supply,
            };
            let is_packed = picks
                .first()
                .is_some_and(|pick| self.supply.splits[pick.table.source].is_packed());
            let columns = self.pager.around(&rows.spans, is_packed, || self.columns(&rows))?;
            return Ok(Some(Batch {
                rows: picks.len(),
                columns,
                portions: if self.tallies && !occasion.filler {
                    self.portions(picks, &tables)
                } else {
                    Vec::new()
                },
            }));
        }
    }

    /// `tables` has one for each run of picks from one table, unless no column is read.
    fn portions(&self, picks: &[Pick], tables: &[Arc<OpenTable>]) -> Vec<Portion> {
        let portion = |(at, run): (usize, &[Pick])| Portion {
            source: run[0].table.source,
            samples: run.len() as u64,
            tokens: tables.get(at).map_or(0, |table| {
                run.iter().filter_map(|pick| self.tokens_in(table, pick)).sum::<usize>() as u64
            }),
        };
        let mut portions = Vec::with_capacity(tables.len());
        portions.extend(picks.chunk_by(|a, b| a.table == b.table).enumerate().map(portion));
        portions
    }

    fn tokens_in(&self, table: &OpenTable, pick: &Pick) -> Option<usize> {
        let split = &self.supply.splits[pick.table.source];
        if split.is_packed() {
            return Some(table.index.units_in(pick.row));
        }
        let piece = table.index.first_piece(pick.row)?;
        let block = split.block(table, piece.block, self.reader()).ok()?;
        let appended = block
            .eos_appended
            .as_ref()
            .is_some_and(|flags| flags.value(piece.start));
        let of_tokens = self
            .layout
            .inputs
            .iter()
            .zip(&block.views)
            .filter(|(input, _)| input.tokens);
        let lengths = of_tokens.map(|(_, view)| view.array.as_list::<i32>().value_length(piece.start) as usize);
        Some(lengths.map(|len| len - usize::from(appended)).sum())
    }

    /// Has the crew read the blocks that no batch has touched yet. What it finds is kept with each block.
    fn check_blocks<'a>(&self, runs: impl Iterator<Item = (&'a [Pick], &'a Arc<OpenTable>)>) {
        let mut unread = Vec::new();
        for (run, table) in runs {
            let split = &self.supply.splits[run[0].table.source];
            unread.extend(
                run.iter()
                    .filter_map(|pick| Some((split, table, split.unread_block(table, pick.row)?))),
            );
        }
        unread.dedup_by_key(|(_, table, block)| (Arc::as_ptr(table), *block));
        if unread.len() > 1 {
            self.crew.map(unread, |(split, table, block)| {
                drop(split.block(table, block, self.reader()))
            });
        }
    }

    fn columns(&self, rows: &Picked) -> Result<Vec<Values>> {
        let mut made = Vec::with_capacity(self.layout.outputs.len());
        for (op, pools) in self.layout.ops.iter().zip(&self.pools) {
            op.fill(rows, pools, &mut made)?;
        }
        let columns = self.layout.arrange(made);
        if self.layout.form != Form::Arrow {
            return Ok(columns);
        }
        let as_array = |(values, output): (Values, &Output)| match values {
            Values::Tensor(tensor) => {
                let array = tensor.into_array(output.field.data_type(), rows.len());
                array.map(Values::Array).map_err(|cause| too_large(output, &cause))
            }
            array => Ok(array),
        };
        columns.into_iter().zip(&self.layout.outputs).map(as_array).collect()
    }
}
