//! The names of classes that the `datasets` library leaves in an Arrow or Parquet schema.

use arrow_schema::Schema;
use serde_json::Value;
use shardfeed_manifest::Column;

pub(super) fn name_classes(declared: &Schema, columns: &mut [Column]) {
    let Some(about) = declared.metadata().get("huggingface") else {
        return;
    };
    let about: Value = serde_json::from_str(about).unwrap_or_default();
    for column in columns {
        let feature = &about["info"]["features"][&column.name];
        // A list of labels has them in its item.
        let names = [feature, &feature["feature"]]
            .into_iter()
            .find(|it| it["_type"] == "ClassLabel");
        column.classes = names
            .and_then(|it| serde_json::from_value(it["names"].clone()).ok())
            .unwrap_or_default();
    }
}
