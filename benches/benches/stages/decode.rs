//! Local files into the tables of an empty cache, with each stage that may come between.

use criterion::{BatchSize, Criterion, SamplingMode, Throughput};
use shardfeed_prepare::Goal;
use tempfile::TempDir;

use crate::inputs::{self, FILES, ROWS, SMALL_IMAGES, TEMPLATE, TOKENIZER, TOKENS};
use crate::setup::{Keywords, empty_cache, prefetch, text};

pub(crate) fn run(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    let mut measure = |name: &str, folder: &TempDir, elements: u64, keywords: Keywords| {
        let sources = [text(folder.path()).to_owned()];
        let into_tables = |cache: &mut TempDir| prefetch(&sources, cache, keywords, Goal::Tables);
        group
            .throughput(Throughput::Elements(elements))
            .sampling_mode(SamplingMode::Flat);
        group.bench_function(name, |bench| {
            bench.iter_batched_ref(empty_cache, into_tables, BatchSize::PerIteration)
        });
    };
    let c4 = inputs::c4();
    measure("json.gz", &c4, ROWS, &[]);
    measure("json.gz, where", &c4, ROWS, &[("where", "length(text) > 500")]);
    measure("json.gz, holdout", &c4, ROWS, &[("holdout", "validation=0.05")]);
    measure("json.gz, tokens", &c4, ROWS, &[("tokenizer", TOKENIZER)]);
    let tuned = [("tokenizer", TOKENIZER), ("task", "sft"), ("chat_template", TEMPLATE)];
    measure("chats", &inputs::chats(), ROWS, &tuned);
    measure("csv", &inputs::table(), ROWS, &[]);
    measure("idx", &inputs::idx(), SMALL_IMAGES.into(), &[]);
    measure(
        "token file",
        &inputs::token_file(),
        TOKENS,
        &[("token_dtype", "uint16")],
    );
    let pngs = inputs::pngs();
    measure("image folder", &pngs, FILES, &[]);
    measure(
        "image folder, stored pixels",
        &pngs,
        FILES,
        &[("image_size", "image=128")],
    );
    group.finish();
}
