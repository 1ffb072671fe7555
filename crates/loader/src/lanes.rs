//! What a streamed Loader learns from its lanes' tables: its columns, and hints that spare a resume from counting again.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Digest, merge_schemas};
use shardfeed_order::{LaneCursor, Mark, Stream, Streamed, tables_of};

use crate::loader::Loader;
use crate::sampler::Sampler;
use crate::shape::Shape;
use crate::sync::lock;

const VERSION: u32 = 1;

/// What `lane_state` returns.
#[derive(Serialize, Deserialize)]
struct LaneState {
    version: u32,
    /// By the digest of all that decides a source's lanes.
    sources: BTreeMap<Digest, SourceHints>,
}

#[derive(Default, Serialize, Deserialize)]
struct SourceHints {
    cursors: Vec<Hint>,
    /// By shard.
    pins: BTreeMap<usize, Digest>,
    /// Those of the first window, so that a resume, which starts in another, has their types too.
    #[serde(default)]
    columns: Vec<Column>,
}

#[derive(Serialize, Deserialize)]
struct Hint {
    lane: u64,
    #[serde(flatten)]
    mark: Mark,
}

impl Loader {
    /// Reads this rank's first window, if no manifest has said what the columns are.
    pub fn learn_columns(&self, rank: u64, world_size: u64) -> Result<()> {
        if self.knows_columns() {
            return Ok(());
        }
        let supply = &self.course.supply;
        let sampler = Sampler::new(self.course.clone(), self.steps_of(rank, world_size)?);
        let step = sampler
            .step(self.next_position())
            .or_else(|| sampler.step(Default::default()));
        let step = step.ok_or_else(|| Error::usage("max_passes leaves this stream no step"))?;
        supply.plan_for(self.course.order.tables_at_once(sampler.steps, rank..rank + 1));
        sampler.start_at(&step);
        let picks = sampler.picks(&step)?;
        // The whole window, so that the batch's size has no say in the columns.
        let mut tables = self.course.order.demand(&step).now;
        tables.retain(|id| supply.held(*id).is_some());
        tables.extend(tables_of(&picks));
        let mut seen = lock(&self.first_columns).clone();
        for id in tables {
            let table = supply.open(id, None)?;
            let mut schema = table.table.counts().schema.clone();
            let name = supply.splits[id.source].shard_name(id.shard);
            schema.iter_mut().for_each(|column| column.set_file(name));
            if table.samples > 0 {
                let earlier = seen
                    .entry(id.source)
                    .and_modify(|earlier| merge_schemas(earlier, &schema));
                earlier.or_insert(schema);
            }
        }
        let schema_of = |source| seen.get(&source).or(seen.values().next()).cloned().unwrap_or_default();
        let shape = Shape::of_first_tables(&self.sources, schema_of, &self.config, &*self.packing)?;
        shape.check_batch(self.config.batch_size)?;
        self.shape.get_or_init(|| shape);
        *lock(&self.first_columns) = seen;
        Ok(())
    }

    fn streamed(&self) -> Result<&Streamed> {
        let streamed = self.course.streamed.as_deref();
        streamed.ok_or_else(|| Error::usage("only a Loader with shuffle=Streamed(…) has lanes to save or load"))
    }

    /// For each source. No weight has a part in them, so hints outlast a change of weights.
    fn lane_keys(&self) -> Vec<Digest> {
        let Stream {
            seed,
            seq_len,
            window_shards,
            lanes,
            packing,
            ..
        } = self.stream();
        let key = |(source, fingerprint): (usize, &String)| {
            Digest::of(format!("{source} {fingerprint} {seed} {seq_len} {window_shards} {lanes} {packing}").as_bytes())
        };
        self.fingerprints.each.iter().enumerate().map(key).collect()
    }

    /// As JSON: where this rank's lanes stand, and the bytes of the shards that they are reading.
    pub fn lane_state(&self, rank: u64, world_size: u64) -> Result<String> {
        let keys = self.lane_keys();
        let cursors = self
            .streamed()?
            .cursors(self.state().position, self.steps_of(rank, world_size)?);
        let mut sources: BTreeMap<Digest, SourceHints> = BTreeMap::new();
        for LaneCursor {
            lane,
            source,
            mark,
            shards,
        } in cursors
        {
            let split = &self.course.supply.splits[source];
            // Its manifest has all that a hint would say.
            if split.is_counted() {
                continue;
            }
            let hints = sources.entry(keys[source]).or_default();
            if self.packing.sequence_length().is_none() {
                hints.columns = lock(&self.first_columns).get(&source).cloned().unwrap_or_default();
            }
            hints.cursors.push(Hint { lane, mark });
            hints.pins.extend(
                shards
                    .into_iter()
                    .filter_map(|shard| Some((shard, split.pin_of(shard)?))),
            );
        }
        let version = VERSION;
        Ok(serde_json::json!(LaneState { version, sources }).to_string())
    }

    /// Takes in what `lane_state` gave on any ranks. Nothing is taken unless all of them are sound.
    pub fn take_hints(&self, texts: &[String]) -> Result<()> {
        let streamed = self.streamed()?;
        let splits = &self.course.supply.splits;
        let numbers: HashMap<Digest, usize> = self.lane_keys().into_iter().zip(0..).collect();
        let refuse = |why: &str| {
            Error::usage(format!("lanes holds {why}"))
                .with_hint("pass a list of what `lane_state()` returned in this run")
        };
        let mut all = Vec::new();
        for text in texts {
            let state: LaneState = serde_json::from_str(text)
                .map_err(|cause| refuse(&format!("something that is no lane state: {cause}")))?;
            if state.version != VERSION {
                return Err(refuse(&format!(
                    "a lane state of version {}, which this shardfeed cannot read",
                    state.version
                )));
            }
            if state.sources.is_empty() {
                continue;
            }
            // A source that was to join later may since have been replaced.
            let known = state
                .sources
                .into_iter()
                .filter_map(|(key, hints)| Some((*numbers.get(&key)?, hints)));
            let known: Vec<_> = known.collect();
            if known.is_empty() {
                return Err(refuse("the lanes of another stream"));
            }
            all.extend(known);
        }
        let is_sound = |(source, hints): &(usize, SourceHints)| {
            let has_window = |hint: &Hint| streamed.has_window(hint.lane, *source, hint.mark);
            hints.cursors.iter().all(has_window) && hints.pins.keys().all(|shard| *shard < splits[*source].shards())
        };
        if !all.iter().all(is_sound) {
            return Err(refuse("a lane or a shard that this stream does not have"));
        }
        for (source, hints) in all {
            if !hints.columns.is_empty() {
                let mut known = lock(&self.first_columns);
                let earlier = known
                    .entry(source)
                    .and_modify(|earlier| merge_schemas(earlier, &hints.columns));
                earlier.or_insert(hints.columns);
            }
            for (shard, content) in hints.pins {
                splits[source].pin(shard, content)?;
            }
            for Hint { lane, mark } in hints.cursors {
                streamed.hint(lane, source, mark);
            }
        }
        Ok(())
    }
}
