//! Turns a blob into a table: file formats, schemas and tokenising. Nothing here touches the network.
//!
//! The calling thread decompresses a shard and cuts it into chunks at row boundaries. The pool parses, tokenises and
//! writes the chunks, a bounded number at a time, so one shard uses every core and memory does not grow with it.

mod arrow;
mod charset;
mod chunks;
mod csv;
mod detect;
mod findings;
mod idx;
mod images;
mod input;
mod job;
mod json;
mod limits;
mod parquet;
mod parquet_footer;
mod pool;
mod stages;
mod stream;
mod tar;
mod text;
mod tokens;
mod webdataset;

use std::sync::atomic::AtomicU64;

use shardfeed_error::{Cancel, Error, Result, catch_panic};
use shardfeed_manifest::{Counts, FileFormat, Recipe, Rules, ShardRecipe};
use shardfeed_table::{Block, TableWriter};

pub use crate::charset::encoding_named;
use crate::findings::Findings;
pub use crate::input::Input;
use crate::input::{Meter, Seekable};
use crate::job::{Job, Part};
pub use crate::pool::Pool;
use crate::stages::Pixels;
use crate::stream::Stream;
use crate::tokens::Tokens;
pub use crate::tokens::eos_id;

/// The files of one table.
pub struct Shard<'a> {
    pub name: &'a str,
    pub data: &'a mut dyn Input,
    /// The name and bytes of an IDX file's labels.
    pub labels: Option<(&'a str, &'a mut dyn Input)>,
    pub recipe: &'a ShardRecipe,
}

#[derive(Debug)]
pub struct Decoded {
    /// In row order.
    pub blocks: Vec<Block>,
    /// The schema is empty where there are no rows.
    pub counts: Counts,
}

/// Decodes shards by one recipe, several at once if need be.
pub struct Decoder {
    recipe: Recipe,
    tokens: Option<Tokens>,
    pixels: Option<Pixels>,
    pool: Pool,
}

impl Decoder {
    pub fn new(recipe: &Recipe, tokenizer_json: Option<&[u8]>, pool: Pool) -> Result<Self> {
        let tokens = recipe.tokenizer.as_ref().map(|tokenizer| {
            let json = tokenizer_json.ok_or_else(|| Error::usage("the tokenizer has no tokenizer.json"))?;
            Tokens::new(tokenizer, json, pool.threads())
        });
        Ok(Self { recipe: recipe.clone(), tokens: tokens.transpose()?, pixels: Pixels::new(recipe), pool })
    }

    /// With no `writer`, only counts. `progress` grows by the bytes of the shard's files as they are decoded.
    pub fn decode(
        &self,
        shard: Shard,
        writer: Option<&TableWriter>,
        progress: &AtomicU64,
        cancel: &Cancel,
    ) -> Result<Decoded> {
        let tokens = self.tokens.as_ref();
        let (findings, meter) = (Findings::default(), Meter::new(shard.name, progress, cancel));
        let job = Job {
            name: shard.name,
            recipe: &self.recipe,
            shard: shard.recipe,
            tokens,
            pixels: self.pixels.as_ref(),
            pool: &self.pool,
            writer,
            meter: &meter,
            findings: &findings,
            cancel,
        };
        let part = catch_panic(&format!("decoding `{}`", shard.name), || {
            let mut stream = Stream::open(&mut *shard.data, &meter)?;
            let format = detect::format(shard.name, self.recipe.file_format, &mut stream)?
                .ok_or_else(|| detect::unknown(shard.name))?;
            if format == FileFormat::Idx {
                return idx::read(&job, stream, shard.labels, progress);
            }
            match read_in_one_pass(&job, format, stream)? {
                Some(part) => Ok(part),
                None => read_whole(&job, format, &Seekable::new(shard.data, &meter)?, Depth::Facts),
            }
        })?;
        let counts = Counts {
            rows: part.rows,
            tokens: tokens.map(|_| part.tokens),
            skipped_rows: self.recipe.skips_bad_rows().then_some(part.skipped),
            schema: part.schema,
            rules: match (shard.recipe.by_first_rules, findings.is_revised()) {
                (true, _) => Rules::First,
                (false, false) => Rules::Either,
                (false, true) => Rules::Revised,
            },
            guesses: findings.into_guesses(),
        };
        Ok(Decoded { blocks: part.blocks, counts })
    }
}

/// How much of a file to read when nothing is stored.
#[derive(Clone, Copy, PartialEq)]
enum Depth {
    /// Enough for its counts and schema.
    Facts,
    Everything,
}

/// Returns `None` for a file that must be read out of order or twice.
fn read_in_one_pass(job: &Job, format: FileFormat, mut stream: Stream) -> Result<Option<Part>> {
    Ok(Some(match format {
        FileFormat::Json => json::read(job, stream)?,
        FileFormat::Tar => webdataset::read(job, stream)?,
        FileFormat::Images => images::read(job, stream)?,
        FileFormat::Text => text::read(job, stream)?,
        FileFormat::Arrow if !stream.head()?.starts_with(arrow::FILE_MAGIC) => arrow::read_stream(job, stream)?,
        _ => return Ok(None),
    }))
}

fn read_whole(job: &Job, format: FileFormat, file: &Seekable, depth: Depth) -> Result<Part> {
    let part = match format {
        FileFormat::Parquet => parquet::read(job, file, depth),
        FileFormat::Arrow => arrow::read_file(job, file),
        _ => csv::read(job, file, format),
    }?;
    file.finish();
    Ok(part)
}

/// Looks for damage in a file that has no digest, by decoding all of it. A format that is not known passes.
pub fn check(name: &str, recipe: &Recipe, data: &mut dyn Input, pool: &Pool, cancel: &Cancel) -> Result<()> {
    let (format, progress) = (recipe.file_format, AtomicU64::new(0));
    let meter = Meter::new(name, &progress, cancel);
    let job = Job {
        name,
        recipe: &Recipe { on_bad_row: recipe.on_bad_row, reading: recipe.reading.clone(), ..Recipe::default() },
        shard: &ShardRecipe::default(),
        tokens: None,
        pixels: None,
        pool,
        writer: None,
        meter: &meter,
        findings: &Findings::default(),
        cancel,
    };
    catch_panic(&format!("checking `{name}`"), || {
        let mut stream = Stream::open(&mut *data, &meter)?;
        let Some(format) = detect::format(name, format, &mut stream)? else { return stream.drain() };
        if format == FileFormat::Idx {
            return idx::read(&job, stream, None, &progress).map(drop);
        }
        // A checksum vouches for compressed text, and a bad row in it is then the publisher's, not damage.
        let is_text = !matches!(format, FileFormat::Parquet | FileFormat::Arrow);
        if is_text && stream.has_checksum() {
            return stream.drain();
        }
        match read_in_one_pass(&job, format, stream)? {
            Some(_) => Ok(()),
            None => read_whole(&job, format, &Seekable::new(data, &meter)?, Depth::Everything).map(drop),
        }
    })
}

/// Whether today's rules could read otherwise a file of which release 1's found `counts`.
pub fn may_be_revised(format: Option<FileFormat>, counts: &Counts) -> bool {
    let has = |is: fn(&shardfeed_manifest::Column) -> bool| counts.schema.iter().any(is);
    match format {
        Some(FileFormat::Csv | FileFormat::Tsv) => true,
        Some(FileFormat::Json) => counts.skipped_rows > Some(0),
        Some(FileFormat::Parquet) => has(|column| column.describe_type().contains("timestamp(ns")),
        Some(FileFormat::Tar) => has(|column| column.nulls),
        _ => false,
    }
}

/// Runs another crate's parser, whose panic means that the file is damaged.
fn catch_damage<T>(name: &str, format: &str, parse: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse))
        .unwrap_or_else(|_| Err(damaged(name, format, "its structure is inconsistent")))
}

fn damaged(name: &str, format: &str, cause: impl std::fmt::Display) -> Error {
    Error::unreadable(format!("`{name}` is cut short or is not valid {format}: {cause}"))
        .with_hint("fetch or write the file again")
}
