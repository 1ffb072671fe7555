//! An image folder's pack: a row for each file, with its encoded bytes and its class.

use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, Int64Array, StringArray};
use shardfeed_error::Result;
use shardfeed_manifest::{Column, IMAGE_PACK_MAGIC, PackedImage};
use shardfeed_table::KEY;

use super::format::Format;
use crate::damage::damaged;
use crate::job::Job;
use crate::limits::BLOCK_BYTES;
use crate::rows::{Part, Rows, Skipped};
use crate::shard_file::ShardFile;
use crate::stream::Stream;

struct Image {
    name: String,
    label: Option<i64>,
    bytes: Vec<u8>,
}

pub(super) struct Images;

impl Format for Images {
    fn sniff(&self, head: &[u8]) -> bool {
        head.starts_with(IMAGE_PACK_MAGIC)
    }

    fn read(&self, job: &Job, data: ShardFile, _: Vec<ShardFile>) -> Result<Part> {
        read(job, data.stream)
    }
}

fn read(job: &Job, mut stream: Stream) -> Result<Part> {
    job.require_text(std::iter::empty())?;
    let broken = |cause| damaged(job.name, "as a pack of images", cause);
    let mut take = |len: usize| {
        let mut bytes = Vec::new();
        match stream.append(&mut bytes, len)? {
            read if read == len => Ok(Some(bytes)),
            0 => Ok(None),
            _ => Err(broken("it ends inside an image")),
        }
    };
    if take(IMAGE_PACK_MAGIC.len())?.as_deref() != Some(IMAGE_PACK_MAGIC) {
        return Err(broken("it has another beginning").with_hint("name the folder that holds the images"));
    }
    let next = || {
        let mut images = Vec::new();
        let mut size = 0;
        while size < BLOCK_BYTES
            && let Some(head) = take(PackedImage::BYTES)?
        {
            let head = PackedImage::parse(&head).ok_or_else(|| broken("an image is too large"))?;
            let mut part = |len: u32| take(len as usize)?.ok_or_else(|| broken("it ends inside an image"));
            let name = part(head.name_len)?;
            let bytes = part(head.size)?;
            size += PackedImage::BYTES + name.len() + bytes.len();
            images.push(Image {
                name: String::from_utf8_lossy(&name).into(),
                label: head.label.map(i64::from),
                bytes,
            });
        }
        Ok((!images.is_empty()).then_some((images, size)))
    };
    job.run(next, |images| job.store(rows(job, &images)?))
}

fn rows(job: &Job, images: &[Image]) -> Result<Rows> {
    let mut columns: Vec<(Column, ArrayRef)> = Vec::new();
    if job.wants("image") {
        let bytes = BinaryArray::from_iter_values(images.iter().map(|image| &image.bytes));
        columns.push((Column::new("image", "binary"), Arc::new(bytes)));
    }
    if job.wants("label") && images.iter().any(|image| image.label.is_some()) {
        let labels = Int64Array::from_iter(images.iter().map(|image| image.label));
        columns.push((Column::new("label", "int64"), Arc::new(labels)));
    }
    let names = StringArray::from_iter_values(images.iter().map(|image| &image.name));
    columns.push((Column::new(KEY, "string"), Arc::new(names)));
    let mut rows = Rows::new(columns, images.len(), &Skipped::default()).map_err(|cause| job.unfit(cause))?;
    // The names are stored for messages, and are no column of the dataset.
    rows.schema.pop();
    Ok(rows)
}
