//! What the stages share.

use std::path::Path;

use shardfeed_prepare::{DatasetSpec, Engine, Goal, Options, Settings};
use tempfile::{TempDir, tempdir};

pub(crate) type Keywords<'a> = &'a [(&'a str, &'a str)];

pub(crate) fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub(crate) fn empty_cache() -> TempDir {
    tempdir().unwrap()
}

pub(crate) fn options(cache: &TempDir, keywords: Keywords) -> Options {
    let all = keywords.iter().copied().chain([("cache_dir", text(cache.path()))]);
    Options::from_keywords(
        all.map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect::<Vec<_>>(),
    )
    .unwrap()
}

pub(crate) fn prefetch(sources: &[String], cache: &TempDir, keywords: Keywords, goal: Goal) {
    let options = options(cache, keywords);
    let engine = Engine::new(Settings::parse(&options).unwrap()).unwrap();
    let spec = DatasetSpec::parse(sources.to_vec(), &options).unwrap();
    engine.dataset(spec).prepare(goal).unwrap();
}
