//! The configs that a dataset declares, in its card's YAML front matter or in a YAML file of their own.

use serde::Deserialize;
use serde_yaml_ng::{Mapping, Value};
use shardfeed_error::{Error, Result};

use crate::resolve::card_features::features;
use crate::resolve::card_options::{CardOptions, is_true, text_of, texts_of};
use crate::resolve::decisions::Decisions;
use crate::resolve::listing::Layout;

const CARD: &str = "README.md";
/// The first that declares configs counts.
pub(super) const CARD_FILES: [&str; 2] = [".huggingface.yaml", CARD];
pub(super) const MAX_CARD_BYTES: u64 = 32 << 20;

#[derive(Default)]
pub(super) struct Chosen {
    pub name: String,
    /// Empty for the top of the repository.
    pub folder: String,
    /// Absent where the names of the folder's files decide.
    pub layout: Option<Layout>,
    pub options: CardOptions,
}

/// The config that is wanted, or else the default one. `None` if `file`, one of `CARD_FILES`, declares no configs.
pub(super) fn choose_config(
    file: &str,
    text: &str,
    wanted: Option<&str>,
    decisions: &Decisions,
) -> Result<Option<Chosen>> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::unreadable(format!("cannot read the configs in `{file}`: {cause}"))
            .with_hint("name the files with a glob after the source, as in SOURCE/data/*.parquet")
    };
    let text = text.trim_start_matches('\u{feff}');
    let yaml = if file == CARD {
        front_matter(text)
    } else {
        text.to_owned()
    };
    let (mut configs, info) = configs_in(&yaml).map_err(|cause| unreadable(&cause))?;
    if configs.is_empty() {
        return Ok(None);
    }
    let name_of = |config: &Mapping| {
        config
            .get("config_name")
            .and_then(text_of)
            .unwrap_or_else(|| "default".into())
    };
    let is_default = |config: &Mapping| config.get("default").is_some_and(is_true) || name_of(config) == "default";
    let at = match wanted {
        Some(wanted) => configs.iter().position(|config| name_of(config) == wanted),
        None => configs
            .iter()
            .position(|config| configs.len() == 1 || is_default(config)),
    };
    let Some(config) = at.map(|at| configs.swap_remove(at)) else {
        let mut names = configs.iter().take(30).map(name_of).collect::<Vec<_>>().join(", ");
        names += if configs.len() > 30 { ", …" } else { "" };
        let missing = wanted.map_or_else(
            || "no default config".to_owned(),
            |wanted| format!("no config `{wanted}`"),
        );
        return Err(
            Error::usage(format!("the dataset has {missing}; it has: {names}")).with_hint("choose one with --config")
        );
    };
    let name = name_of(&config);
    decisions.mention(format!("reading the config `{name}` of `{file}`"));
    let folder = config.get("data_dir").and_then(text_of).unwrap_or_default();
    let folder = folder.trim_start_matches("./").trim_matches('/');
    let folder = if folder == "." {
        String::new()
    } else {
        folder.to_owned()
    };
    let files = config.get("data_files").filter(|files| !files.is_null());
    let misshapen = || unreadable(&"`data_files` is not a path, a list of paths, or a list of splits with their paths");
    let layout = files
        .map(|files| layout_of(files, &folder).ok_or_else(misshapen))
        .transpose()?;
    let options = CardOptions {
        features: features(&info, &name),
        ..CardOptions::of(&config, decisions)
    };
    Ok(Some(Chosen {
        name,
        folder,
        layout,
        options,
    }))
}

fn front_matter(card: &str) -> String {
    let mut lines = card.trim_start().lines();
    if lines.next().map(str::trim_end) != Some("---") {
        return String::new();
    }
    lines
        .take_while(|line| line.trim_end() != "---")
        .collect::<Vec<_>>()
        .join("\n")
}

/// With the card's `dataset_info`.
fn configs_in(yaml: &str) -> Result<(Vec<Mapping>, Value), serde_yaml_ng::Error> {
    #[derive(Deserialize)]
    struct Declared {
        #[serde(default)]
        configs: Value,
        #[serde(default)]
        dataset_info: Value,
    }
    // A card that declares none need not even be valid.
    if !yaml
        .lines()
        .any(|line| line.trim_start_matches(['{', '"', '\'', ' ']).starts_with("configs"))
    {
        return Ok(Default::default());
    }
    let Declared {
        mut configs,
        dataset_info,
    } = serde_yaml_ng::from_str(yaml)?;
    configs.apply_merge()?;
    Ok((
        serde_yaml_ng::from_value::<Option<_>>(configs)?.unwrap_or_default(),
        dataset_info,
    ))
}

fn layout_of(files: &Value, folder: &str) -> Option<Layout> {
    let under = |glob: String| {
        format!("{folder}/{}", glob.trim_start_matches("./"))
            .trim_start_matches('/')
            .to_owned()
    };
    let globs = |paths: &Value| Some(texts_of(paths)?.into_iter().map(under).collect());
    let split = |entry: &Value| Some((text_of(entry.get("split")?)?, globs(entry.get("path")?)?));
    match globs(files) {
        Some(globs) => Some(vec![("train".to_owned(), globs)]),
        None => files.as_sequence()?.iter().map(split).collect(),
    }
}
