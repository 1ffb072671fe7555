//! Downloads, beside plain ones.

use std::io::Write;
use std::path::PathBuf;

use criterion::{BatchSize, Criterion, SamplingMode, Throughput};
use shardfeed_prepare::Goal;
use shardfeed_testkit::{Origin, fixtures};
use tempfile::{TempDir, tempdir};

use crate::setup::{empty_cache, prefetch, text};

const RANKS: usize = 8;
const FILE_BYTES: u64 = 16 << 20;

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

pub(crate) fn run(criterion: &mut Criterion) {
    #[allow(deprecated, reason = "the client needs a provider, and never uses TLS")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let folder = tempdir().unwrap();
    let files: Vec<PathBuf> = (0..4).map(|at| folder.path().join(format!("{at}.bin"))).collect();
    (0..)
        .zip(&files)
        .for_each(|(seed, file)| fixtures::random_file(file, FILE_BYTES, seed).unwrap());
    let sums = folder.path().join("sums");
    let origin = Origin::start(folder.path()).unwrap();
    std::fs::write(&sums, fixtures::sha256sums(folder.path(), &files).unwrap()).unwrap();
    let urls: Vec<String> = (0..files.len())
        .map(|at| format!("{}/{at}.bin", origin.url()))
        .collect();
    let verified = |cache: &TempDir| prefetch(&urls, cache, &[("checksums", text(&sums))], Goal::Blobs);

    let mut group = criterion.benchmark_group("fetch");
    group
        .throughput(Throughput::Bytes(FILE_BYTES * files.len() as u64))
        .sampling_mode(SamplingMode::Flat);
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
