//! The columns that a card declares for a config, with their classes.

use serde_yaml_ng::Value;
use shardfeed_manifest::Column;

use crate::resolve::card_options::{text_of, texts_of};

/// `info` is the card's `dataset_info`. The types are left out, for a CSV or JSON file has its own.
pub(super) fn features(info: &Value, config: &str) -> Option<Vec<Column>> {
    let each = info.as_sequence().map_or(std::slice::from_ref(info), Vec::as_slice);
    let is_for_config = |info: &&Value| {
        info.get("config_name")
            .and_then(text_of)
            .as_deref()
            .unwrap_or("default")
            == config
    };
    let column = |feature: &Value| {
        let classes = classes(feature).unwrap_or_default();
        Some(Column {
            classes,
            ..Column::new(text_of(feature.get("name")?)?, "")
        })
    };
    each.iter()
        .find(is_for_config)?
        .get("features")?
        .as_sequence()?
        .iter()
        .map(column)
        .collect()
}

/// They are a list, or a mapping from each number.
fn classes(feature: &Value) -> Option<Vec<String>> {
    let kind = ["dtype", "sequence", "list"]
        .into_iter()
        .find_map(|key| feature.get(key))?;
    let names = kind.get("class_label")?.get("names")?;
    let Some(by_number) = names.as_mapping() else {
        return texts_of(names);
    };
    (0..by_number.len())
        .map(|at| text_of(names.get(at.to_string()).or(names.get(at))?))
        .collect()
}
