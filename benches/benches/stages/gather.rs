//! One epoch from a warm cache, with each packing, order and column step.

use std::sync::Arc;
use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput};
use serde_json::{Value, json};
use shardfeed_feed::{Feed, Scope};
use shardfeed_loader::{Loader, LoaderConfig, RankInfo};
use shardfeed_prepare::{Access, Engine, Request};
use tempfile::TempDir;

use crate::inputs::{self, FILES, ROWS, SMALL_IMAGES, TOKENIZER, TOKENS};
use crate::setup::{Keywords, empty_cache, options, text};

/// `config` is as the Python client sends it.
fn open(folder: &TempDir, cache: &TempDir, keywords: Keywords, mut config: Value) -> Loader {
    let request = Request {
        sources: vec![text(folder.path()).to_owned()],
        options: options(cache, keywords),
        split: "train".into(),
        ..Request::default()
    };
    let request = request.settle().unwrap();
    config["split"] = "train".into();
    config["batch_size"] = 64.into();
    config["order"]["shuffle"] = true.into();
    let config: LoaderConfig = serde_json::from_value(config).unwrap();
    let engine = Engine::new(request.settings().unwrap()).unwrap();
    let feed = Arc::new(engine.feed(vec![request], Scope::All, Access::Embedded));
    let loader = Loader::new(feed.clone(), &feed.manifests().unwrap(), config).unwrap();
    let alone = RankInfo {
        rank: 0,
        world_size: 1,
        neighbours: 1,
        sharing_cpus: 1,
        threads: None,
        group: 1,
        settle: Arc::new(|| ()),
    };
    loader.start(&alone, |_, _| Ok(vec![])).unwrap();
    loader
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

fn transform(column: &str, mut steps: Value) -> Value {
    for list in ["steps", "erase"] {
        steps[list] = steps.get(list).cloned().unwrap_or(json!([]));
    }
    json!({"transforms": [[column, steps]]})
}

fn image_steps(steps: &[&Value]) -> Value {
    let decode = json!({
        "mode": "RGB", "max_pixels": 1 << 20, "replace": false, "apply_exif_orientation": false, "on_device": false
    });
    transform("image", json!({"decode": decode, "steps": steps}))
}

pub(crate) fn run(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("gather");
    let cache = empty_cache();
    let mut measure = |name: &str, folder: &TempDir, elements: u64, keywords: Keywords, config: Value| {
        let loader = open(folder, &cache, keywords, config);
        group
            .throughput(Throughput::Elements(elements))
            .sampling_mode(SamplingMode::Flat);
        group.bench_function(name, |bench| bench.iter(|| read_epoch(&loader)));
    };

    let idx = inputs::idx();
    let normalize = json!({"normalize": {"mean": [0.286], "std": [0.353], "dtype": "float32"}});
    measure("uint8", &idx, SMALL_IMAGES.into(), &[], json!({}));
    measure("float32", &idx, SMALL_IMAGES.into(), &[], transform("image", normalize));
    let stack = json!({"stack": {"columns": ["a", "b", "c"], "fill": 0.0, "classes": {}, "leading": {}}});
    measure(
        "stacked columns",
        &inputs::table(),
        ROWS,
        &[],
        transform("features", stack),
    );

    let ids = [("token_dtype", "uint16")];
    measure("packed", &inputs::token_file(), TOKENS, &ids, json!({"seq_len": 2048}));
    let c4 = inputs::c4();
    let words = [("tokenizer", TOKENIZER), ("max_length", "512")];
    let padded = json!({"padding": "longest", "pad_id": 0});
    measure("padded", &c4, ROWS, &words, json!({"text": padded}));
    measure(
        "padding-free",
        &c4,
        ROWS,
        &words,
        json!({"text": {"padding_free": true}}),
    );
    let by_length = json!({"text": padded, "order": {"by_length": {"size": 64, "pool": 50}}});
    measure("padded, by length", &c4, ROWS, &words, by_length);
    let best_fit = json!({"seq_len": 2048, "text": {"best_fit": "truncate", "pad_id": 0}});
    measure("best-fit", &c4, ROWS, &words, best_fit);

    let pngs = inputs::pngs();
    let crop = json!({
        "step": "RandomResizedCrop", "size": {"height": 224, "width": 224}, "scale": [0.08, 1.0],
        "ratio": [0.75, 1.33], "interpolation": "bilinear", "antialias": true
    });
    let augment = json!({
        "step": "RandAugment", "num_ops": 2, "magnitude": 9, "num_magnitude_bins": 31,
        "interpolation": "nearest", "fill": [0, 0, 0]
    });
    measure("PNG, cropped", &pngs, FILES, &[], image_steps(&[&crop]));
    measure("PNG, RandAugment", &pngs, FILES, &[], image_steps(&[&crop, &augment]));
    let audio = json!({"audio": {
        "decode": {"sample_rate": 16_000, "mono": true, "replace": false, "max_seconds": 60.0},
        "clip": {"seconds": 1.0, "is_random": true}
    }});
    measure(
        "WAV, resampled and clipped",
        &inputs::wavs(),
        FILES,
        &[],
        transform("audio", audio),
    );
    group.finish();
}
