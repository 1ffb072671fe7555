//! Fills a batch's image column: each row goes through its steps, straight into the batch.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use bytemuck::cast_slice_mut;
use shardfeed_error::{Error, Result};
use shardfeed_image::{Decode, Renderer, Size, Source, Step};
use shardfeed_order::Dice;

use crate::block::Block;
use crate::gather::Selection;
use crate::pool::Pool;
use crate::{Convert, Tensor, kernels, lock};

/// The Hub stores an image as a struct of these two.
pub(crate) const BYTES: &str = "bytes";
const PATH: &str = "path";
const MOST_WARNINGS: u64 = 10;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Stored {
    Encoded(Decode),
    Raw(Size),
}

#[derive(Debug)]
pub(crate) struct Images {
    pub stored: Stored,
    pub steps: Vec<Step>,
    pub channels: usize,
    /// `None` if each batch has the size of its own images.
    pub size: Option<Size>,
    pub seed: u64,
    pub replaced: AtomicU64,
    /// Those that no thread is using, kept for their buffers.
    pub renderers: Mutex<Vec<Renderer>>,
}

impl Images {
    pub(crate) fn replaces(&self) -> bool {
        matches!(self.stored, Stored::Encoded(decode) if decode.replace)
    }

    /// Also returns which rows were broken, and are black.
    pub(crate) fn gather(
        &self,
        input: usize,
        convert: &Convert,
        pool: &Arc<Pool>,
        of: &Selection,
    ) -> Result<(Tensor, Vec<bool>)> {
        let row_bytes = |size: Size| self.channels * size.pixels() * if *convert == Convert::Copy { 1 } else { 4 };
        let allocate = |size: Size| (size, pool.take(row_bytes(size) * of.picks.len()));
        let (mut batch, mut broken) = (self.size.map(allocate), Vec::new());
        let (mut renderer, mut narrow) = (lock(&self.renderers).pop().unwrap_or_default(), Vec::new());
        let mut put = |out: &mut [u8], write: &dyn Fn(&mut [u8])| {
            let Convert::Normalize(by) = convert else { return write(out) };
            narrow.resize(out.len() / 4, 0);
            write(&mut narrow);
            kernels::normalize(&[&narrow], narrow.len(), by, cast_slice_mut(out));
        };
        let rows = of.spans.iter().flat_map(|span| (span.start..span.start + span.len).map(|row| (span.block, row)));
        for (at, (pick, (block, row))) in of.picks.iter().zip(rows).enumerate() {
            let name = || {
                let key = key_of(block, input, row).map(|key| format!("`{:.200}`", key.escape_debug().to_string()));
                let shard = of.datasets[pick.source].shard_name(pick.shard);
                format!("the image {} of `{shard}`", key.unwrap_or_else(|| format!("in row {}", pick.row)))
            };
            let mut dice = Dice::new(self.seed, of.epoch, pick.source, pick.sample);
            let source = self.source(block, input, row).ok_or_else(|| "is missing".to_owned());
            let rendered = source.and_then(|source| renderer.render(source, &self.steps, &mut || dice.roll()));
            broken.push(rendered.is_err());
            match rendered {
                Ok(size) => {
                    let (expected, memory) = batch.get_or_insert_with(|| allocate(size));
                    if size != *expected {
                        let message = format!("{} is {size}, and others of its batch are {expected}", name());
                        return Err(Error::usage(message)
                            .with_hint("end the steps with one size, such as Resize((224, 224)) or CenterCrop(224)"));
                    }
                    put(&mut memory.as_mut()[at * row_bytes(size)..][..row_bytes(size)], &|out| renderer.write(out));
                }
                Err(flaw) => self.replace(format!("{} {flaw}", name()))?,
            }
        }
        lock(&self.renderers).push(renderer);
        let (size, mut memory) = batch.unwrap_or_else(|| allocate(Size { height: 1, width: 1 }));
        for (out, _) in memory.as_mut().chunks_exact_mut(row_bytes(size)).zip(&broken).filter(|(_, broken)| **broken) {
            put(out, &|out| out.fill(0));
        }
        let shape = self.size.is_none().then(|| vec![self.channels, size.height, size.width]);
        Ok((Tensor { memory, shape }, broken))
    }

    fn source<'a>(&self, block: &'a Block, input: usize, row: usize) -> Option<Source<'a>> {
        let view = &block.views[input];
        Some(match self.stored {
            Stored::Encoded(decode) => Source::Encoded(cell(&view.array, BYTES, row)?, decode),
            Stored::Raw(size) => Source::Raw(view.memory.chunks_exact(self.channels * size.pixels()).nth(row)?, size),
        })
    }

    fn replace(&self, what: String) -> Result<()> {
        if !self.replaces() {
            return Err(Error::unreadable(what).with_hint(match self.stored {
                Stored::Encoded(_) => "remove it, or go on without it with DecodeImage(on_error=\"replace\")",
                Stored::Raw(_) => "pass padding=, or pad_if_needed=True",
            }));
        }
        match self.replaced.fetch_add(1, Relaxed) {
            ..MOST_WARNINGS => tracing::warn!("{what}; a black image takes its place"),
            MOST_WARNINGS => tracing::warn!("more images are broken; each batch says which"),
            _ => {}
        }
        Ok(())
    }
}

fn key_of(block: &Block, input: usize, row: usize) -> Option<String> {
    let array = &block.views[input].array;
    let key = block.keys.as_ref().or(array.as_struct_opt().map(|_| array)).and_then(|keys| cell(keys, PATH, row));
    key.map(|key| String::from_utf8_lossy(key).into_owned())
}

/// A row's bytes or text. Of a struct, those of its `member`.
fn cell<'a>(array: &'a ArrayRef, member: &str, row: usize) -> Option<&'a [u8]> {
    Some(match array.data_type() {
        _ if array.is_null(row) => return None,
        DataType::Struct(_) => return cell(array.as_struct().column_by_name(member)?, member, row),
        DataType::Binary => array.as_binary::<i32>().value(row),
        DataType::LargeBinary => array.as_binary::<i64>().value(row),
        DataType::BinaryView => array.as_binary_view().value(row),
        DataType::Utf8 => array.as_string::<i32>().value(row).as_bytes(),
        DataType::LargeUtf8 => array.as_string::<i64>().value(row).as_bytes(),
        _ => return None,
    })
}
