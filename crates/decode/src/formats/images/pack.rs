//! Reads a pack, and its companion if it has one.

use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray};
use shardfeed_error::Result;
use shardfeed_manifest::{Column, IMAGE_PACK_MAGIC, MediaKind, PATH_COLUMN, PackedImage};
use shardfeed_table::{KEY, describe};

use super::joined::Joined;
use crate::damage::damaged;
use crate::formats::format::Format;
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

pub(crate) struct Images;

impl Format for Images {
    fn sniff(&self, head: &[u8]) -> bool {
        head.starts_with(IMAGE_PACK_MAGIC)
    }

    fn read(&self, job: &Job, data: ShardFile, companions: Vec<ShardFile>) -> Result<Part> {
        let joined = companions.into_iter().next().map(|file| read_joined(file.stream));
        read(job, data.stream, joined.transpose()?.as_ref())
    }
}

fn read_joined(mut stream: Stream) -> Result<Joined> {
    let mut bytes = Vec::new();
    while stream.append(&mut bytes, BLOCK_BYTES)? > 0 {}
    Joined::parse(bytes).map_err(|cause| damaged(stream.name(), "as a pack's metadata", cause))
}

fn read(job: &Job, mut stream: Stream, joined: Option<&Joined>) -> Result<Part> {
    let width = joined.map_or(1, |joined| joined.files.len());
    let fields = joined.iter().flat_map(|joined| joined.batch.schema_ref().fields());
    job.require_text(fields.map(|field| field.name().as_str()))?;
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
    let mut done = 0;
    let next = || {
        let mut images = Vec::new();
        let mut size = 0;
        while (size < BLOCK_BYTES || images.len() % width != 0)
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
        let start = done;
        done += images.len() / width;
        let is_uneven = |joined: &Joined| {
            let all = joined.batch.num_rows();
            images.len() % width != 0 || done > all || images.is_empty() && done < all
        };
        if joined.is_some_and(is_uneven) {
            return Err(broken("its metadata has another number of rows"));
        }
        Ok((!images.is_empty()).then_some(((start, images), size)))
    };
    job.run(next, |(start, images)| match joined {
        Some(Joined { files, batch }) => {
            let own = batch.slice(start, images.len() / width);
            store(job, &images, files, Some(&own))
        }
        None => store(job, &images, &[MediaKind::of(&images[0].name).column().into()], None),
    })
}

/// Most users have no use for the names, and a batch of tensors no place.
fn wants_path(job: &Job) -> bool {
    let recipe = job.recipe;
    let tested = job.condition().into_iter().flat_map(|condition| condition.columns());
    let named = recipe.columns.iter().flatten().chain(&recipe.choice.holdout_key);
    named
        .chain(tested.map(|column| &column.path))
        .any(|name| name == PATH_COLUMN)
}

/// Each sample has one of `images` for each of the columns `files`.
fn store(job: &Job, images: &[Image], files: &[String], metadata: Option<&RecordBatch>) -> Result<Part> {
    let samples = || images.chunks(files.len());
    let mut columns: Vec<(Column, ArrayRef)> = Vec::new();
    for (at, name) in files.iter().enumerate().filter(|(_, name)| job.wants(name)) {
        let present = samples().map(|sample| Some(&sample[at]).filter(|file| !file.name.is_empty()));
        let bytes = BinaryArray::from_iter(present.map(|file| Some(&file?.bytes)));
        columns.push((Column::new(name, "binary"), Arc::new(bytes)));
    }
    if job.wants("label") && images.iter().any(|image| image.label.is_some()) {
        let labels = Int64Array::from_iter(samples().map(|sample| sample[0].label));
        columns.push((Column::new("label", "int64"), Arc::new(labels)));
    }
    if let Some(batch) = metadata {
        let all = describe(batch).into_iter().zip(batch.columns().iter().cloned());
        columns.extend(all.filter(|(column, _)| job.wants(&column.name)));
    }
    let names: ArrayRef = Arc::new(StringArray::from_iter_values(samples().map(|sample| &sample[0].name)));
    if wants_path(job) && !columns.iter().any(|(column, _)| column.name == PATH_COLUMN) {
        columns.push((Column::new(PATH_COLUMN, "string"), names.clone()));
    }
    columns.push((Column::new(KEY, "string"), names));
    let mut rows = Rows::new(columns, samples().len(), &Skipped::default()).map_err(|cause| job.unfit(cause))?;
    // The names are stored for messages, and are no column of the dataset.
    rows.schema.pop();
    job.store(rows)
}
