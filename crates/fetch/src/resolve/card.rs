//! The configs that a dataset card declares in its YAML front matter.

use serde::Deserialize;
use shardfeed_error::{Error, Result};

use crate::resolve::splits::Layout;

pub(super) const CARD: &str = "README.md";
pub(super) const MAX_CARD_BYTES: u64 = 32 << 20;

#[derive(Deserialize)]
struct FrontMatter {
    #[serde(default)]
    configs: Option<Vec<Config>>,
}

#[derive(Deserialize)]
struct Config {
    config_name: Option<String>,
    data_dir: Option<String>,
    data_files: Option<DataFiles>,
    #[serde(default)]
    default: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum DataFiles {
    Train(Globs),
    Splits(Vec<SplitFiles>),
}

#[derive(Deserialize)]
struct SplitFiles {
    split: String,
    path: Globs,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Globs {
    One(String),
    Many(Vec<String>),
}

pub(super) struct Chosen {
    pub name: String,
    /// Empty for the top of the repository.
    pub folder: String,
    /// Absent where the names of the folder's files decide.
    pub layout: Option<Layout>,
}

/// The config that is wanted, or else the default one. `None` if the card declares no configs.
pub(super) fn choose_config(card: &str, wanted: Option<&str>) -> Result<Option<Chosen>> {
    let mut lines = card.trim_start_matches('\u{feff}').trim_start().lines();
    if lines.next().map(str::trim_end) != Some("---") {
        return Ok(None);
    }
    let yaml = lines.take_while(|line| line.trim_end() != "---").collect::<Vec<_>>().join("\n");
    if !yaml.lines().any(|line| line.starts_with("configs")) {
        return Ok(None);
    }
    let matter = serde_yaml_ng::from_str::<FrontMatter>(&yaml).map_err(|cause| {
        Error::unreadable(format!("cannot read the configs in `{CARD}`: {cause}"))
            .with_hint("name the files with a glob after the source, as in SOURCE/data/*.parquet")
    })?;
    let Some(mut configs) = matter.configs.filter(|configs| !configs.is_empty()) else { return Ok(None) };
    let name_of = |config: &Config| config.config_name.clone().unwrap_or_else(|| "default".to_owned());
    let at = match wanted {
        Some(wanted) => configs.iter().position(|config| name_of(config) == wanted),
        None => configs.iter().position(|config| configs.len() == 1 || config.default || name_of(config) == "default"),
    };
    let Some(config) = at.map(|at| configs.swap_remove(at)) else {
        let mut names = configs.iter().take(30).map(name_of).collect::<Vec<_>>().join(", ");
        names += if configs.len() > 30 { ", …" } else { "" };
        let missing = wanted.map_or_else(|| "no default config".to_owned(), |wanted| format!("no config `{wanted}`"));
        return Err(
            Error::usage(format!("the dataset has {missing}; it has: {names}")).with_hint("choose one with --config")
        );
    };
    let (name, folder) = (name_of(&config), config.data_dir.unwrap_or_default());
    let folder = folder.trim_start_matches("./").trim_matches('/').to_owned();
    let under = |globs: Globs| {
        let globs = match globs {
            Globs::One(glob) => vec![glob],
            Globs::Many(globs) => globs,
        };
        globs
            .iter()
            .map(|glob| format!("{folder}/{}", glob.trim_start_matches("./")).trim_start_matches('/').to_owned())
            .collect()
    };
    let layout = config.data_files.map(|files| match files {
        DataFiles::Train(globs) => vec![("train".to_owned(), under(globs))],
        DataFiles::Splits(splits) => splits.into_iter().map(|split| (split.split, under(split.path))).collect(),
    });
    Ok(Some(Chosen { name, folder, layout }))
}
