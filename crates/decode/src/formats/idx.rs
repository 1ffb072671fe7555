//! IDX, the format of MNIST: an `image` tensor from one file and a `label` from another.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, FixedSizeListArray, Float32Array, Float64Array, Int8Array, Int16Array, Int32Array, UInt8Array,
};
use arrow_schema::{ArrowError, DataType, Field};
use shardfeed_error::{Error, Result};
use shardfeed_table::tensor_metadata;

use super::format::Format;
use crate::damage::damaged;
use crate::job::Job;
use crate::limits::{BLOCK_BYTES, MAX_ROW_BYTES};
use crate::rows::{Part, batch_of};
use crate::shard_file::ShardFile;
use crate::stream::Stream;

fn has_magic(head: &[u8]) -> bool {
    matches!(head, [0, 0, 0x08 | 0x09 | 0x0b..=0x0e, 1..=8, ..])
}

/// What each row of a file is.
#[derive(Clone)]
struct Layout {
    /// The code of the element type.
    code: u8,
    /// Empty for labels.
    shape: Vec<usize>,
}

impl Layout {
    fn row_bytes(&self) -> Option<usize> {
        let width = match self.code {
            0x0b => 2,
            0x0c | 0x0d => 4,
            0x0e => 8,
            _ => 1,
        };
        self.shape
            .iter()
            .try_fold(width, |size: usize, len| size.checked_mul(*len))
    }

    fn column(&self, bytes: Vec<u8>) -> Result<(Field, ArrayRef), ArrowError> {
        macro_rules! big_endian {
            ($array:ident, $number:ident) => {
                Arc::new($array::from_iter_values(
                    bytes.as_chunks().0.iter().map(|one| $number::from_be_bytes(*one)),
                ))
            };
        }
        let values: ArrayRef = match self.code {
            0x08 => Arc::new(UInt8Array::from(bytes)),
            0x09 => big_endian!(Int8Array, i8),
            0x0b => big_endian!(Int16Array, i16),
            0x0c => big_endian!(Int32Array, i32),
            0x0d => big_endian!(Float32Array, f32),
            _ => big_endian!(Float64Array, f64),
        };
        let kind = values.data_type().clone();
        if self.shape.is_empty() {
            let kind = if kind.is_integer() { DataType::Int64 } else { kind };
            return Ok((
                Field::new("label", kind.clone(), false),
                arrow_cast::cast(&values, &kind)?,
            ));
        }
        let item = Arc::new(Field::new_list_field(kind, true));
        let len = self.shape.iter().product::<usize>() as i32;
        let field = Field::new("image", DataType::FixedSizeList(item.clone(), len), false)
            .with_metadata(tensor_metadata(&self.shape).into_iter().collect::<HashMap<_, _>>());
        Ok((field, Arc::new(FixedSizeListArray::try_new(item, len, values, None)?)))
    }
}

struct IdxFile<'a> {
    stream: Stream<'a>,
    layout: Layout,
    rows: usize,
    row_bytes: usize,
}

impl<'a> IdxFile<'a> {
    fn open(mut stream: Stream<'a>) -> Result<Self> {
        let name = stream.name();
        let head = stream.head()?;
        let sizes = has_magic(head)
            .then(|| head.get(4..4 + 4 * usize::from(head[3])))
            .flatten();
        let sizes = sizes.ok_or_else(|| damaged(name, "IDX", "it does not open with an IDX header"))?;
        let mut shape: Vec<usize> = sizes
            .as_chunks()
            .0
            .iter()
            .map(|len| u32::from_be_bytes(*len) as usize)
            .collect();
        let header_bytes = 4 + sizes.len();
        let rows = shape.remove(0);
        if shape.len() == 2 {
            // A grey image has one channel.
            shape.insert(0, 1);
        }
        let layout = Layout { code: head[2], shape };
        let Some(row_bytes) = layout.row_bytes().filter(|len| (1..=MAX_ROW_BYTES).contains(len)) else {
            let cause = format!(
                "a row of shape {:?} is empty or past the limit of {} MiB",
                layout.shape,
                MAX_ROW_BYTES >> 20
            );
            return Err(damaged(name, "IDX", cause));
        };
        stream.consume(header_bytes);
        Ok(Self {
            stream,
            layout,
            rows,
            row_bytes,
        })
    }

    fn take(&mut self, rows: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let len = rows * self.row_bytes;
        if self.stream.append(&mut bytes, len)? < len {
            return Err(self.wrong_length("fewer"));
        }
        Ok(bytes)
    }

    fn finish(&mut self) -> Result<()> {
        if self.stream.head()?.is_empty() {
            Ok(())
        } else {
            Err(self.wrong_length("more"))
        }
    }

    fn wrong_length(&self, how: &str) -> Error {
        damaged(
            self.stream.name(),
            "IDX",
            format_args!("its header promises {} rows, and it holds {how}", self.rows),
        )
    }
}

pub(super) struct Idx;

impl Format for Idx {
    fn sniff(&self, head: &[u8]) -> bool {
        has_magic(head)
    }

    fn read(&self, job: &Job, data: ShardFile, mut companions: Vec<ShardFile>) -> Result<Part> {
        read(job, data.stream, companions.pop().map(|labels| labels.stream))
    }

    fn trusts_checksum(&self) -> bool {
        false
    }
}

fn read(job: &Job, images: Stream, labels: Option<Stream>) -> Result<Part> {
    let images = IdxFile::open(images)?;
    let Some(labels) = labels else {
        return read_files(job, &mut [&mut { images }]);
    };
    let name = labels.name();
    let labels = IdxFile::open(labels)?;
    if labels.rows != images.rows || !labels.layout.shape.is_empty() || images.layout.shape.is_empty() {
        let found = format!("{} rows of shape {:?}", labels.rows, labels.layout.shape);
        let message = format!(
            "`{name}` holds {found}, not one label for each of the {} images in `{}`",
            images.rows, job.name
        );
        return Err(Error::unreadable(message).with_hint("check that the two files belong together"));
    }
    read_files(job, &mut [&mut { images }, &mut { labels }])
}

fn read_files(job: &Job, files: &mut [&mut IdxFile]) -> Result<Part> {
    let layouts: Vec<Layout> = files.iter().map(|file| file.layout.clone()).collect();
    let all = files[0].rows;
    let step = (BLOCK_BYTES / files[0].row_bytes).max(1);
    let mut done = 0;
    let next = || {
        let rows = step.min(all - done);
        if rows == 0 {
            return files.iter_mut().try_for_each(|file| file.finish()).map(|()| None);
        }
        done += rows;
        let bytes = files
            .iter_mut()
            .map(|file| file.take(rows))
            .collect::<Result<Vec<_>>>()?;
        Ok(Some(((bytes, rows), rows * files[0].row_bytes)))
    };
    job.run(next, |(bytes, rows)| {
        let columns = layouts.iter().zip(bytes).map(|(layout, bytes)| layout.column(bytes));
        let batch = columns
            .collect::<Result<_, _>>()
            .and_then(|(fields, arrays)| batch_of(fields, arrays, rows));
        job.store_typed(&batch.map_err(|cause| job.unfit(cause))?, 0)
    })
}
