//! `image_size`: replaces each encoded image with its pixels. The column keeps its type.

use std::sync::Arc;

use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_schema::ArrowError;
use shardfeed_error::{Error, Result};
use shardfeed_image::Renderers;
use shardfeed_manifest::{ImageSizes, Recipe};
use shardfeed_table::{BYTES, cell, holds_files};

use super::stage::{Onward, StageContext, TableStage};
use crate::limits::BLOCK_BYTES;
use crate::rows::{Places, Rows};

pub(crate) struct Pixels {
    sizes: ImageSizes,
    renderers: Renderers,
}

/// A column of a batch, and its cells for the next block.
struct ImageColumn {
    at: usize,
    shorter_side: usize,
    cells: LargeBinaryBuilder,
}

impl TableStage for Pixels {
    /// Pixels are far larger than their files, so the rows go on a block at a time.
    fn apply(&self, cx: &StageContext, rows: Rows, onward: Onward) -> Result<()> {
        if !cx.is_stored || rows.batch.num_rows() == 0 {
            return onward(rows);
        }
        let shard = cx.name;
        let batch = &rows.batch;
        let mut columns = self.columns_of(shard, batch)?;
        let mut pixels = Vec::new();
        let mut first = 0;
        for row in 0..batch.num_rows() {
            cx.cancel.check()?;
            for ImageColumn {
                at,
                shorter_side,
                cells,
            } in &mut columns
            {
                pixels.clear();
                let encoded = cell(batch.column(*at), BYTES, row);
                encoded.inspect(|encoded| self.renderers.store(encoded, *shorter_side, &mut pixels));
                cells.append_option(encoded.map(|_| &pixels));
            }
            let bytes: usize = columns.iter().map(|column| column.cells.values_slice().len()).sum();
            if bytes >= BLOCK_BYTES || row + 1 == batch.num_rows() {
                let block = with_pixels(&batch.slice(first, row + 1 - first), &mut columns);
                let batch = block
                    .map_err(|cause| Error::unreadable(format!("cannot store the pixels of `{shard}`: {cause}")))?;
                onward(Rows {
                    batch,
                    schema: rows.schema.clone(),
                    as_written: Vec::new(),
                    origins: rows.origins[first..=row].to_vec(),
                    places: Places {
                        numbers: rows.places.numbers.get(first..=row).unwrap_or_default().to_vec(),
                        ..rows.places
                    },
                    ..rows
                })?;
                first = row + 1;
            }
        }
        Ok(())
    }
}

impl Pixels {
    pub(super) fn new(recipe: &Recipe) -> Self {
        Self {
            sizes: recipe.image_size.clone(),
            renderers: Renderers::default(),
        }
    }

    fn columns_of(&self, shard: &str, batch: &RecordBatch) -> Result<Vec<ImageColumn>> {
        let mut columns = Vec::new();
        for (name, side) in &self.sizes {
            match batch
                .schema_ref()
                .column_with_name(name)
                .map(|(at, field)| (at, field.data_type()))
            {
                Some((at, kind)) if holds_files(kind) => {
                    columns.push(ImageColumn {
                        at,
                        shorter_side: side.get().into(),
                        cells: LargeBinaryBuilder::new(),
                    });
                }
                Some((_, kind)) if !kind.is_null() => {
                    return Err(Error::usage(format!(
                        "image_size takes encoded images, and `{name}` of `{shard}` holds {kind}"
                    ))
                    .with_hint("name a column of JPEG, PNG or WebP bytes"));
                }
                _ => {}
            }
        }
        Ok(columns)
    }
}

fn with_pixels(rows: &RecordBatch, columns: &mut [ImageColumn]) -> Result<RecordBatch, ArrowError> {
    let mut arrays = rows.columns().to_vec();
    for ImageColumn { at, cells, .. } in columns {
        arrays[*at] = with_files(&arrays[*at], Arc::new(cells.finish()))?;
    }
    let options = arrow_array::RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(rows.schema(), arrays, &options)
}

fn with_files(array: &ArrayRef, files: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let Some(array) = array.as_struct_opt() else {
        return arrow_cast::cast(&files, array.data_type());
    };
    let (fields, mut members, nulls) = array.clone().into_parts();
    if let Some((at, _)) = fields.find(BYTES) {
        members[at] = with_files(&members[at], files)?;
    }
    Ok(Arc::new(StructArray::try_new(fields, members, nulls)?))
}
