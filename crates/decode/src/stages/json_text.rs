//! Applies `json_columns` to formats whose cells are text.

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Column;

use super::stage::{Onward, StageContext, TableStage};
use crate::rows::Rows;

/// Checks that such a column holds JSON, and marks it so. An empty cell is null.
pub(super) struct JsonText;

impl TableStage for JsonText {
    fn apply(&self, cx: &StageContext, mut rows: Rows, onward: Onward) -> Result<()> {
        for name in cx.recipe.reading.json_columns.iter().flatten() {
            cx.findings.revise();
            let Some(at) = rows.schema.iter().position(|column| column.name == *name) else {
                continue;
            };
            if !rows.schema[at].kind.contains("string") {
                continue;
            }
            let texts = arrow_cast::cast(rows.batch.column(at), &DataType::Utf8).map_err(|cause| cx.unfit(cause))?;
            let values = texts
                .as_string::<i32>()
                .iter()
                .map(|text| text.filter(|text| !text.trim().is_empty()));
            let values: arrow_array::StringArray = values.collect();
            for text in values.iter().flatten() {
                let mut json = jiter::Jiter::new(text.as_bytes()).with_allow_inf_nan();
                json.next_skip().and_then(|()| json.finish()).map_err(|cause| {
                    let shown = text.escape_debug().to_string();
                    Error::unreadable(format!(
                        "column `{name}` of `{}` holds `{shown:.60}`: {}",
                        cx.name, cause.error_type
                    ))
                    .with_hint("it is not JSON, so leave it out of --json-columns")
                })?;
            }
            let column = Column::new(name, Column::JSON);
            rows = rows
                .with_column(column, std::sync::Arc::new(values))
                .map_err(|cause| cx.unfit(cause))?;
        }
        onward(rows)
    }
}
