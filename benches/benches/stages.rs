//! Each stage by itself, with no Python: fetching, decoding and gathering.

#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use criterion::{BatchSize, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use shardfeed_feed::{Feed, Scope};
use shardfeed_loader::{Float, Loader, LoaderConfig, Normalize, RankInfo, Transform};
use shardfeed_order::OrderConfig;
use shardfeed_prepare::{Access, DatasetSpec, Engine, Goal, Options, Request, Settings};
use shardfeed_testkit::{Origin, fixtures};
use tempfile::{TempDir, tempdir};

const RANKS: usize = 8;

fn keywords(pairs: &[(&str, &Path)]) -> Vec<(String, String)> {
    pairs
        .iter()
        .map(|(name, path)| ((*name).to_owned(), path.display().to_string()))
        .collect()
}

fn prefetch(sources: &[String], options: &[(&str, &Path)], goal: Goal) {
    let options = Options::from_keywords(keywords(options)).unwrap();
    let engine = Engine::new(Settings::parse(&options).unwrap()).unwrap();
    engine
        .dataset(DatasetSpec::parse(sources.to_vec(), &options).unwrap())
        .prepare(goal)
        .unwrap();
}

/// One file after another, neither checked nor synced.
fn download_directly(urls: &[String]) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        for url in urls {
            let mut reply = client.get(url).send().await.unwrap();
            let mut file = tempfile::tempfile().unwrap();
            while let Some(chunk) = reply.chunk().await.unwrap() {
                file.write_all(&chunk).unwrap();
            }
        }
    });
}

fn on_each_rank(work: impl Fn() + Sync) {
    std::thread::scope(|scope| (0..RANKS).for_each(|_| drop(scope.spawn(&work))));
}

fn empty_cache() -> TempDir {
    tempdir().unwrap()
}

fn total_size(files: &[PathBuf]) -> Throughput {
    Throughput::Bytes(files.iter().map(|file| file.metadata().unwrap().len()).sum())
}

fn fetch(criterion: &mut Criterion) {
    #[allow(deprecated, reason = "the client needs a provider, and never uses TLS")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let folder = tempdir().unwrap();
    let files: Vec<PathBuf> = (0..4).map(|at| folder.path().join(format!("{at}.bin"))).collect();
    (0..)
        .zip(&files)
        .for_each(|(seed, file)| fixtures::random_file(file, 16 << 20, seed).unwrap());
    let sums = folder.path().join("sums");
    let origin = Origin::start(folder.path()).unwrap();
    std::fs::write(&sums, fixtures::sha256sums(folder.path(), &files).unwrap()).unwrap();
    let urls: Vec<String> = (0..files.len())
        .map(|at| format!("{}/{at}.bin", origin.url()))
        .collect();
    let verified = |cache: &TempDir| prefetch(&urls, &[("cache_dir", cache.path()), ("checksums", &sums)], Goal::Blobs);

    let mut group = criterion.benchmark_group("fetch");
    group.throughput(total_size(&files)).sampling_mode(SamplingMode::Flat);
    for (name, rate) in [("50 MB/s a connection", 50_000_000), ("unthrottled", 0)] {
        origin.set_rate(rate);
        group.bench_function(format!("cold verified prefetch, {name}"), |bench| {
            bench.iter_batched_ref(empty_cache, |cache| verified(cache), BatchSize::PerIteration);
        });
        group.bench_function(format!("direct download, {name}"), |bench| {
            bench.iter(|| download_directly(&urls))
        });
    }
    let warm = empty_cache();
    group.bench_function("warm prefetch", |bench| bench.iter(|| verified(&warm)));
    group.bench_function("eight ranks share one prefetch", |bench| {
        bench.iter_batched_ref(
            empty_cache,
            |cache| on_each_rank(|| verified(cache)),
            BatchSize::PerIteration,
        );
    });
    group.bench_function("eight direct downloads", |bench| {
        bench.iter(|| on_each_rank(|| download_directly(&urls)))
    });
    group.finish();
}

fn decode(criterion: &mut Criterion) {
    let folder = tempdir().unwrap();
    let json = fixtures::c4_shards(folder.path(), 1, 20_000, 0).unwrap();
    let idx = fixtures::idx_pair(folder.path(), "train", 60_000, 0).unwrap();
    let mut group = criterion.benchmark_group("decode");
    for (name, files) in [("json.gz", &json[..]), ("idx", &idx)] {
        let sources: Vec<String> = files.iter().map(|file| file.display().to_string()).collect();
        let into_table = |cache: &mut TempDir| prefetch(&sources, &[("cache_dir", cache.path())], Goal::Tables);
        group.throughput(total_size(files)).sampling_mode(SamplingMode::Flat);
        group.bench_function(name, |bench| {
            bench.iter_batched_ref(empty_cache, into_table, BatchSize::PerIteration)
        });
    }
    group.finish();
}

fn read_epoch(loader: &Loader) {
    let pass = loader.new_pass().unwrap();
    while let Some(step) = loader.wanted(pass).unwrap() {
        while loader.ready(&step).unwrap().is_none() {
            loader.attend(Duration::from_secs(1)).unwrap();
        }
        loader.delivered(pass, &step).unwrap();
    }
}

fn gather(criterion: &mut Criterion) {
    let folder = tempdir().unwrap();
    let cache = empty_cache();
    fixtures::idx_pair(folder.path(), "train", 60_000, 0).unwrap();
    let sources = vec![folder.path().display().to_string()];
    let options = Options::from_keywords(keywords(&[("cache_dir", cache.path())])).unwrap();
    let request = Request {
        sources,
        options,
        split: "train".into(),
        ..Request::default()
    }
    .settle()
    .unwrap();
    let engine = Engine::new(request.settings().unwrap()).unwrap();
    let mut group = criterion.benchmark_group("gather");
    group.throughput(Throughput::Elements(60_000));
    for (name, normalize) in [
        ("uint8", None),
        (
            "float32",
            Some(Normalize {
                mean: vec![0.286],
                std: vec![0.353],
                dtype: Float::Float32,
            }),
        ),
    ] {
        let transforms = [(
            "image".into(),
            Transform {
                normalize,
                ..Transform::default()
            },
        )]
        .into();
        let config = LoaderConfig {
            split: "train".into(),
            batch_size: 64,
            order: OrderConfig {
                shuffle: true,
                ..OrderConfig::default()
            },
            transforms,
            ..Default::default()
        };
        let feed = Arc::new(engine.feed(vec![request.clone()], Scope::All, Access::Embedded));
        let loader = Loader::new(feed.clone(), &feed.manifests().unwrap(), config).unwrap();
        let settle = Arc::new(|| ());
        loader
            .start(
                &RankInfo {
                    rank: 0,
                    world_size: 1,
                    neighbours: 1,
                    sharing_cpus: 1,
                    threads: None,
                    group: 1,
                    settle,
                },
                |_, _| Ok(vec![]),
            )
            .unwrap();
        group.bench_function(name, |bench| bench.iter(|| read_epoch(&loader)));
    }
    group.finish();
}

criterion_group! {
    name = stages;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_secs(1));
    targets = fetch, decode, gather
}
criterion_main!(stages);
