//! A Loader on a feed in memory: what it asks for, and what it makes of the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use shardfeed_error::{Error, Kind, Result};
use shardfeed_feed::{Demand, Feed, Lease, Mode, Needs, RankReport, Retain, TableId, WaitCause};
use shardfeed_loader::{Form, Loader, LoaderConfig, RankInfo, Values, lock};
use shardfeed_manifest::{Counts, Digest, FileEntry, Manifest, MixOutline, Recipe, Split};
use shardfeed_order::OrderConfig;
use shardfeed_table::{TableWriter, describe, memory_file};

const SHARDS: usize = 20;
const ROWS: usize = 100;

/// Row `n` of the split holds `n`.
struct MemoryFeed {
    tables: Vec<File>,
    manifest: Arc<Manifest>,
    admission: Result<Retain>,
    demands: Mutex<Vec<Demand>>,
    leases: Mutex<Vec<usize>>,
}

fn key(shard: usize) -> Digest {
    Digest::of(&shard.to_le_bytes())
}

impl MemoryFeed {
    fn new(admission: Result<Retain>) -> Result<Arc<Self>> {
        let mut split = Split::default();
        let mut tables = Vec::new();
        for shard in 0..SHARDS {
            let numbers = Int64Array::from_iter_values((shard * ROWS..(shard + 1) * ROWS).map(|n| n as i64));
            let batch = RecordBatch::try_from_iter([("n", Arc::new(numbers) as ArrayRef)]).expect("it has one column");
            let counts = Counts {
                rows: ROWS as u64,
                schema: describe(&batch),
                ..Counts::default()
            };
            let file = memory_file()?;
            let writer = TableWriter::new(&file, "table")?;
            writer.finish(key(shard), &[writer.write(&batch, 0)?], &counts)?;
            tables.push(file);
            let entry = FileEntry::new(format!("{shard}.jsonl"), 1, key(shard));
            split.files.push(FileEntry {
                rows: Some(counts.rows),
                ..entry
            });
            split.schema = Some(counts.schema);
        }
        split.add_up();
        let manifest = Manifest::new(
            "memory".into(),
            Recipe::default(),
            BTreeMap::from([("train".into(), split)]),
        );
        let manifest = Arc::new(manifest);
        Ok(Arc::new(Self {
            tables,
            manifest,
            admission,
            demands: Mutex::default(),
            leases: Mutex::default(),
        }))
    }
}

impl Feed for MemoryFeed {
    fn mode(&self) -> Mode {
        Mode::Embedded
    }

    fn manifests(&self) -> Result<Vec<Arc<Manifest>>> {
        Ok(vec![self.manifest.clone()])
    }

    fn mix_file(&self) -> Option<MixOutline> {
        None
    }

    fn admit(&self, _needs: &Needs) -> Result<Retain> {
        self.admission.clone()
    }

    fn demand(&self, demand: &Demand) {
        lock(&self.demands).push(demand.clone());
    }

    fn lease(&self, table: TableId, _damage: Option<&Error>) -> Result<Lease> {
        lock(&self.leases).push(table.shard);
        Ok(Lease {
            file: self.tables[table.shard].try_clone().expect("a descriptor"),
            key: key(table.shard),
            content: None,
        })
    }

    fn cause(&self) -> WaitCause {
        WaitCause::Disk
    }

    fn report(&self, _report: &RankReport) {}

    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    fn close(&self) {}
}

fn start(feed: &Arc<MemoryFeed>, order: OrderConfig) -> Result<Loader> {
    let config = LoaderConfig {
        split: "train".into(),
        batch_size: 7,
        order,
        form: Form::Arrow,
        ..Default::default()
    };
    let loader = Loader::new(feed.clone(), &feed.manifests()?, config)?;
    let settle = Arc::new(|| ());
    let alone = RankInfo {
        rank: 0,
        world_size: 1,
        neighbours: 1,
        sharing_cpus: 1,
        threads: None,
        group: 1,
        settle,
    };
    loader.start(&alone, |_, _| Ok(Vec::new()))?;
    Ok(loader)
}

fn epoch(loader: &Loader) -> Result<Vec<i64>> {
    let mut numbers = Vec::new();
    let pass = loader.new_pass()?;
    while let Some(step) = loader.wanted(pass)? {
        let Some(batch) = loader.ready(&step)? else {
            loader.attend(Duration::from_millis(10))?;
            continue;
        };
        let Values::Array(array) = &batch.columns[0] else {
            panic!("an Arrow batch holds arrays")
        };
        numbers.extend(array.as_primitive::<Int64Type>().values());
        loader.delivered(pass, &step)?;
    }
    Ok(numbers)
}

fn all_rows() -> Vec<i64> {
    (0..(SHARDS * ROWS) as i64).collect()
}

#[test]
fn a_rank_that_may_keep_all_leases_each_table_once() -> Result<()> {
    let feed = MemoryFeed::new(Ok(Retain::All))?;
    let loader = start(
        &feed,
        OrderConfig {
            shuffle: true,
            ..OrderConfig::default()
        },
    )?;
    for _ in 0..2 {
        let mut numbers = epoch(&loader)?;
        assert_ne!(numbers, all_rows());
        numbers.sort_unstable();
        assert_eq!(numbers, all_rows());
    }
    assert_eq!(lock(&feed.leases).len(), SHARDS);
    Ok(())
}

#[test]
fn a_rank_that_keeps_a_window_names_few_tables_and_leases_them_again() -> Result<()> {
    let feed = MemoryFeed::new(Ok(Retain::Window))?;
    let loader = start(&feed, OrderConfig::default())?;
    assert_eq!(epoch(&loader)?, all_rows());
    assert_eq!(epoch(&loader)?, all_rows());
    let demands = lock(&feed.demands);
    assert!(demands.iter().all(|demand| demand.tables().count() <= 4));
    let named: BTreeSet<usize> = demands
        .iter()
        .flat_map(Demand::tables)
        .map(|table| table.shard)
        .collect();
    assert_eq!(named.len(), SHARDS);
    assert!(lock(&feed.leases).iter().filter(|shard| **shard == SHARDS / 2).count() >= 2);
    Ok(())
}

#[test]
fn a_refusal_comes_before_any_lease() -> Result<()> {
    let feed = MemoryFeed::new(Err(Error::no_space("too small")))?;
    let outcome = epoch(&start(&feed, OrderConfig::default())?);
    assert_eq!(outcome.map_err(|error| error.kind), Err(Kind::NoSpace));
    assert!(lock(&feed.leases).is_empty());
    Ok(())
}
