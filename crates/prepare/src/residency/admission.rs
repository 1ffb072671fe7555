//! Says before the work begins whether it fits under the cache limit, and if not, what would be enough.
//!
//! It looks no closer than it must: at the files' sizes, then at one table of each source, then at many. To look, it
//! evicts nothing for a table. Where there is no free room, the table is measured and not stored.

use std::collections::HashSet;

use shardfeed_error::{Cancel, Error, Kind, Result};
use shardfeed_feed::Retain;
use shardfeed_manifest::Digest;
use shardfeed_store::RECORD_BYTES;

use crate::parallel::map_all;
use crate::shard::{Context, Goal, SLACK, Shard, ShardInfo, ShardPreparer, ShardTask, too_small};

/// Few tables are more than this many times the size of their files.
const GREAT_GROWTH: f64 = 16.0;
/// The most of the files that is decoded just to measure tables.
const MEASURED_BYTES: u64 = 1 << 30;
/// A table's headers.
const SMALLEST_TABLE: u64 = 2 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It fails without room, so what other jobs hold counts against it.
    Command(Goal),
    /// It holds so many tables at once. Where other jobs are in the way, it spills.
    Rank { tables: usize },
}

/// Some shards of one dataset.
pub(crate) struct Part<'a> {
    pub preparer: &'a ShardPreparer,
    pub shards: Vec<Shard<'a>>,
    /// The one to look at first. The default is the largest.
    pub witness: Option<usize>,
    /// How many of the tables that are held at once are this part's, where that is known of all parts.
    pub at_once: Option<usize>,
}

pub(crate) struct Load<'a> {
    context: &'a Context,
    purpose: Purpose,
    parts: Vec<Part<'a>>,
    /// For each shard of each part.
    weights: Vec<Vec<Weight>>,
    /// The blobs and tables that are known to be the load's own.
    names: HashSet<Digest>,
    tables_at_once: usize,
}

#[derive(Clone, Copy)]
struct Weight {
    files: Option<u64>,
    /// The files are copied into the cache.
    is_download: bool,
    table: Option<u64>,
}

impl<'a> Load<'a> {
    pub(crate) fn new(context: &'a Context, purpose: Purpose, mut parts: Vec<Part<'a>>) -> Self {
        parts.retain(|part| !part.shards.is_empty());
        let weigh = |shard: &Shard| Weight {
            files: shard
                .files()
                .try_fold(0u64, |sum, file| Some(sum.saturating_add(file.size?))),
            is_download: !shard.data.is_in_place() && context.space.limits_blobs(),
            table: None,
        };
        let weights = parts
            .iter()
            .map(|part| part.shards.iter().map(weigh).collect())
            .collect();
        let shards = parts.iter().map(|part| part.shards.len()).sum();
        let tables_at_once = match purpose {
            _ if !context.space.limits_tables() => 0,
            Purpose::Command(goal) if goal.needs_tables() => shards,
            Purpose::Command(_) => 0,
            Purpose::Rank { tables } => tables.min(shards),
        };
        Self {
            context,
            purpose,
            parts,
            weights,
            names: HashSet::new(),
            tables_at_once,
        }
    }

    /// Refuses a load that does not fit.
    pub(crate) fn require_room(&mut self, cancel: &Cancel) -> Result<()> {
        let Some(limit) = self.context.space.limit() else {
            return Ok(());
        };
        let is_part_of_a_split = self.tables_at_once < self.shards();
        // The one witness may be unlike the rest. A window that is misjudged spills little.
        let margin = if is_part_of_a_split { 1 } else { 2 };
        if self.fits_roughly(limit, margin, cancel)? {
            Ok(())
        } else {
            self.weigh_closely(limit, cancel)
        }
    }

    /// Whether tables that are built on the way to counts will stay, for one who may `retain` these.
    pub(crate) fn is_worth_keeping(&mut self, retain: Retain, cancel: &Cancel) -> Result<bool> {
        match self
            .context
            .space
            .limit()
            .filter(|_| self.context.space.limits_tables())
        {
            Some(limit) => self.fits_roughly(limit, 1, cancel),
            None => Ok(retain == Retain::All),
        }
    }

    /// For work that was let in and then ran out of room: an error that names what all of it needs.
    pub(crate) fn explain(&mut self, error: Error, cancel: &Cancel) -> Error {
        let limit = self.context.space.limit().filter(|_| error.kind == Kind::NoSpace);
        limit
            .and_then(|limit| self.weigh_closely(limit, cancel).err())
            .unwrap_or(error)
    }

    fn fits_roughly(&mut self, limit: u64, margin: u64, cancel: &Cancel) -> Result<bool> {
        let room = limit.saturating_sub(self.held_by_others());
        let knows_files = self.weights.iter().flatten().all(|weight| weight.files.is_some());
        // Downloads alone are not looked at ahead, for that would be the work itself.
        if (knows_files || self.tables_at_once == 0) && self.need() <= room {
            return Ok(true);
        }
        if self.tables_at_once == 0 {
            return Ok(false);
        }
        let largest = |weights: &[Weight]| (0..weights.len()).rev().max_by_key(|at| weights[*at].files);
        let witnesses = self
            .parts
            .iter()
            .zip(&self.weights)
            .map(|(part, weights)| part.witness.or(largest(weights)));
        let witnesses: Vec<(usize, usize)> = witnesses.map(|at| at.unwrap_or(0)).enumerate().collect();
        self.measure(&witnesses, Goal::Size, cancel)?;
        Ok(self.need().saturating_mul(margin) <= room)
    }

    fn weigh_closely(&mut self, limit: u64, cancel: &Cancel) -> Result<()> {
        let all = self.weights.iter().enumerate();
        let all: Vec<_> = all
            .flat_map(|(part, weights)| (0..weights.len()).map(move |at| (part, at)))
            .collect();
        self.recall(&all, cancel)?;
        let unknown: Vec<_> = all
            .into_iter()
            .filter(|(part, at)| !self.knows(self.weights[*part][*at]))
            .collect();
        let sizes: Vec<_> = (0..self.parts.len()).map(|part| self.sizes(part)).collect();
        let bytes = unknown
            .iter()
            .map(|(part, at)| sizes[*part](self.weights[*part][*at]).0);
        let stride = bytes.fold(0, u64::saturating_add).div_ceil(MEASURED_BYTES).max(1);
        let sample: Vec<_> = unknown.into_iter().step_by(stride as usize).collect();
        self.measure(
            &sample,
            if self.tables_at_once > 0 {
                Goal::SizeOnly
            } else {
                Goal::Blobs
            },
            cancel,
        )?;

        let others = self.held_by_others();
        let need = self.need();
        if need.saturating_add(others) <= limit {
            return Ok(());
        }
        let is_exact = self.weights.iter().flatten().all(|weight| self.knows(*weight));
        let enough = need
            .saturating_add(need / if is_exact { 50 } else { 4 })
            .saturating_add(others);
        let mut what = match self.purpose {
            Purpose::Rank { .. } => format!("the {} tables that this Loader needs at once", self.tables_at_once),
            Purpose::Command(_) => "these files".to_owned(),
        };
        if others > 0 {
            what += " beside the tables in use";
        }
        let mut error = too_small(limit, enough, &what);
        if !is_exact {
            error.message += ", by an estimate that errs upwards";
        }
        Err(error)
    }

    fn shards(&self) -> usize {
        self.weights.iter().map(Vec::len).sum()
    }

    fn knows(&self, weight: Weight) -> bool {
        if self.tables_at_once > 0 {
            weight.table.is_some()
        } else {
            weight.files.is_some()
        }
    }

    fn held_by_others(&self) -> u64 {
        match self.purpose {
            Purpose::Command(_) => self.context.space.leased_except(&self.names),
            Purpose::Rank { .. } => 0,
        }
    }

    /// Takes in what earlier work found out.
    fn recall(&mut self, places: &[(usize, usize)], cancel: &Cancel) -> Result<()> {
        let found = map_all(places, self.context.pool.threads(), cancel, |(part, at), cancel| {
            let Part { preparer, shards, .. } = &self.parts[*part];
            if self.tables_at_once > 0 {
                return preparer.measured(shards[*at], cancel);
            }
            let blobs: Option<Vec<_>> = shards[*at]
                .files()
                .map(|file| preparer.context.fetcher.pinned(file))
                .collect();
            Ok(blobs.map(ShardInfo::of_blobs))
        })?;
        self.learn(places, found);
        Ok(())
    }

    fn measure(&mut self, places: &[(usize, usize)], goal: Goal, cancel: &Cancel) -> Result<()> {
        let found = map_all(places, self.context.pool.threads(), cancel, |(part, at), cancel| {
            let Part { preparer, shards, .. } = &self.parts[*part];
            match preparer.run(shards[*at], ShardTask::new(goal), cancel) {
                // Not even its file fits, so its table stays a guess.
                Err(error) if error.kind == Kind::NoSpace => Ok(None),
                outcome => outcome.map(|outcome| Some(outcome.info)),
            }
        })?;
        self.learn(places, found);
        Ok(())
    }

    fn learn(&mut self, places: &[(usize, usize)], found: Vec<Option<ShardInfo>>) {
        for ((part, at), info) in places.iter().zip(found) {
            let Some(info) = info else { continue };
            let weight = &mut self.weights[*part][*at];
            weight.files = Some(info.blobs.iter().map(|(_, size)| size).sum());
            weight.table = info.table_bytes;
            self.names
                .extend(info.blobs.iter().map(|(digest, _)| *digest).chain(info.key));
        }
    }

    /// The sizes of a shard's files and of its table. What is not known is taken to be like the part's other shards.
    fn sizes(&self, part: usize) -> impl Fn(Weight) -> (u64, u64) + use<> {
        let weights = &self.weights[part];
        let largest = weights.iter().filter_map(|weight| weight.files).max().unwrap_or(0);
        let measured = weights.iter().filter_map(|weight| weight.files.zip(weight.table));
        let totals = measured.reduce(|sum, sizes| (sum.0 + sizes.0, sum.1 + sizes.1));
        let growth = totals.map_or(GREAT_GROWTH, |(files, tables)| tables as f64 / files.max(1) as f64);
        move |weight| {
            let files = weight.files.unwrap_or(largest);
            (
                files,
                weight
                    .table
                    .unwrap_or(SMALLEST_TABLE.max((files as f64 * growth) as u64)),
            )
        }
    }

    fn need(&self) -> u64 {
        let mut downloads = Vec::new();
        let mut tables = Vec::new();
        // A command's records must stay, for they let the job find its files offline.
        let records = RECORD_BYTES
            * if matches!(self.purpose, Purpose::Command(_)) {
                3
            } else {
                1
            };
        for (part, weights) in self.weights.iter().enumerate() {
            let sizes = self.sizes(part);
            let mut own = Vec::new();
            for weight in weights {
                let (files, table) = sizes(*weight);
                downloads.extend(weight.is_download.then_some(files.saturating_add(4 * RECORD_BYTES)));
                own.push(table.saturating_add(records));
            }
            tables.extend(largest(own, self.parts[part].at_once.unwrap_or(usize::MAX)));
        }
        let keeps_blobs = matches!(self.purpose, Purpose::Command(goal) if goal.needs_blobs());
        let blobs = sum_of_largest(downloads, if keeps_blobs { usize::MAX } else { 1 });
        let tables = sum_of_largest(tables, self.tables_at_once);
        let folder = if self.context.space.is_shared() {
            blobs.saturating_add(tables)
        } else {
            blobs.max(tables)
        };
        if folder == 0 { 0 } else { folder.saturating_add(SLACK) }
    }
}

fn largest(mut sizes: Vec<u64>, count: usize) -> impl Iterator<Item = u64> {
    sizes.sort_unstable();
    sizes.into_iter().rev().take(count)
}

fn sum_of_largest(sizes: Vec<u64>, count: usize) -> u64 {
    largest(sizes, count).fold(0, u64::saturating_add)
}
