//! Fills a batch's image columns. Each row is decoded once, and goes through each view's steps straight into the batch.

mod complaints;
mod device;
mod draws;
mod finish;
mod later;
mod reader;
mod view;
mod wanted;

use std::sync::Arc;

use bytemuck::cast_slice_mut;
use shardfeed_error::{Error, Result};
use shardfeed_image::{Flaw, Quirk, Renderers, Size};
use shardfeed_order::SampleRng;

use self::complaints::Complaints;
pub use self::later::LaterSteps;
use self::reader::{Reader, Storage};
use self::view::View;
pub(crate) use self::wanted::Wanted;
use super::files;
use super::keys::Keys;
use super::op::ColumnOp;
use crate::batch::{Tensor, Values};
use crate::block::Block;
use crate::config::{Form, LoaderConfig};
use crate::output::Output;
use crate::picked::Picked;
use crate::pool::{Pool, Pooled};
use crate::staffing::Effort;
use crate::stats::Notices;

/// Steps on raw pixels take about as long as copying them so many times.
const COPIES_A_STEP: usize = 8;
/// Of the black image that stands for a broken one, where nothing else gives it a size.
const STAND_IN: Size = Size {
    height: 256,
    width: 256,
};

pub(crate) struct Images {
    reader: Reader,
    /// Each with the place of its first output.
    views: Vec<(View, usize)>,
    outputs: Vec<Output>,
    keys: Keys,
    form: Form,
    renderers: Arc<Renderers>,
    complaints: Complaints,
}

/// One op for each way in which a stored column is read.
pub(crate) fn ops(all: &[Wanted], config: &LoaderConfig, notices: &Notices) -> Result<Vec<Images>> {
    let renderers = Arc::new(Renderers::default());
    let mut ops: Vec<Images> = Vec::new();
    for wanted in all {
        let at = ops
            .iter()
            .position(|op| op.reader == wanted.reader)
            .unwrap_or(ops.len());
        if at == ops.len() {
            ops.push(Images {
                reader: wanted.reader,
                views: Vec::new(),
                outputs: Vec::new(),
                keys: Keys::new(config),
                form: config.form,
                renderers: renderers.clone(),
                complaints: Complaints::new(notices.clone()),
            });
        }
        let op = &mut ops[at];
        let (view, outputs) = View::new(wanted, all, config)?;
        op.views.push((view, op.outputs.len()));
        op.outputs.extend(outputs);
    }
    for op in ops.iter_mut().filter(|op| op.reader.decode.on_device) {
        let images = op
            .outputs
            .iter_mut()
            .enumerate()
            .filter(|(at, _)| op.views.iter().any(|(_, first)| first == at));
        let served = device::defer(images.map(|(_, output)| output).collect());
        op.outputs.extend(served);
    }
    Ok(ops)
}

/// A sample on its way into the batch.
struct Row<'a> {
    at: usize,
    block: &'a Block,
    in_block: usize,
    rng: SampleRng,
    quirk: Option<Quirk>,
    flaw: Option<Flaw>,
    for_device: Option<device::Job<'a>>,
    /// For each view whose place in the batch is not known beforehand.
    apart: Vec<Option<(Size, Vec<u64>)>>,
}

impl ColumnOp for Images {
    fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    fn effort(&self) -> Effort {
        let Storage::Raw(_) = self.reader.storage else {
            return Effort::Decoding;
        };
        Effort::Bytes(
            self.outputs
                .iter()
                .map(Output::row_bytes)
                .sum::<usize>()
                .saturating_mul(COPIES_A_STEP),
        )
    }

    fn fill(&self, picked: &Picked, pools: &[Arc<Pool>], out: &mut Vec<Values>) -> Result<()> {
        let allocate = |(view, first): &(View, usize)| {
            let is_placed = view.size.is_some() && !self.reader.decode.on_device;
            is_placed.then(|| pools[*first].take(self.outputs[*first].row_bytes() * picked.len()))
        };
        let mut placed: Vec<Option<Pooled>> = self.views.iter().map(allocate).collect();
        let rows = self.render_all(picked, &mut placed);
        for row in &rows {
            if let Some(flaw) = &row.flaw {
                self.complaints
                    .broken(&self.reader, format!("{} {flaw}", self.name(row, picked)))?;
            } else if let Some(quirk) = row.quirk {
                self.complaints.quirk(quirk, || self.name(row, picked));
            }
        }
        for (number, ((view, first), placed)) in self.views.iter().zip(placed).enumerate() {
            let (size, values) = if view.is_ragged {
                (
                    Size::default(),
                    Values::Apart(
                        rows.iter()
                            .map(|row| alone(view, number, row, &pools[*first]))
                            .collect(),
                    ),
                )
            } else {
                let (size, tensor) = self.collect(number, &rows, placed, &pools[*first], picked)?;
                (size, Values::Tensor(tensor))
            };
            out.push(values);
            let mut next = first + 1;
            if view.finish.defers_erasing() {
                out.push(boxes(
                    view,
                    size,
                    &rows,
                    pools[next].take(self.outputs[next].row_bytes() * rows.len()),
                ));
                next += 1;
            }
            if self.reader.decode.replace {
                let broken = rows.iter().map(|row| row.flaw.is_some());
                out.push(files::flags(broken, self.form, &pools[next]));
            }
        }
        if self.reader.decode.on_device {
            let jobs: Vec<_> = rows.iter().map(|row| row.for_device.as_ref()).collect();
            out.extend(device::values(&jobs, self.views.len(), &pools[pools.len() - 2..]));
        }
        Ok(())
    }
}

impl Images {
    /// `placed` has the batch's memory for each view that is written straight into it.
    fn render_all<'a>(&self, picked: &'a Picked, placed: &mut [Option<Pooled>]) -> Vec<Row<'a>> {
        let mut slots: Vec<_> = (placed.iter_mut().map(|memory| memory.as_mut().map(AsMut::as_mut)))
            .map(|memory| memory.map(|memory| memory.chunks_exact_mut(memory.len() / picked.len())))
            .collect();
        let rows = picked
            .picks
            .iter()
            .zip(picked.rows())
            .enumerate()
            .map(|(at, (pick, (block, in_block)))| {
                let rng = self.keys.rng(picked.occasion.epoch, pick.into());
                let row = Row {
                    at,
                    block,
                    in_block,
                    rng,
                    quirk: None,
                    flaw: None,
                    for_device: None,
                    apart: Vec::new(),
                };
                (
                    row,
                    slots.iter_mut().map(|slots| slots.as_mut()?.next()).collect::<Vec<_>>(),
                )
            });
        picked.crew.map(rows.collect(), |(mut row, mut slots)| {
            row.flaw = self.render(&mut row, &mut slots, picked).err();
            row
        })
    }

    fn render(&self, row: &mut Row, slots: &mut [Option<&mut [u8]>], picked: &Picked) -> Result<(), Flaw> {
        let image = self.reader.open(row.block, row.in_block)?;
        row.quirk = image.quirk();
        let programs = self
            .views
            .iter()
            .map(|(view, _)| view.settle(&image, row.block, row.in_block, &row.rng));
        let programs = programs.collect::<Result<Vec<_>, _>>()?;
        if self.reader.decode.on_device && !picked.occasion.on_cpu.contains(&row.at) {
            let file = self.reader.file(row.block, row.in_block);
            row.for_device = file.and_then(|file| device::Job::new(file, &image, &programs));
            if row.for_device.is_some() {
                return Ok(());
            }
        }
        self.renderers.render(image, &programs, |number, canvas| {
            let view = &self.views[number].0;
            let size = canvas.size();
            let planes = [0, 1, 2].map(|channel| canvas.plane(channel));
            let write = |out: &mut [u8]| view.finish.write(planes, size, Some(&view.rng(&row.rng)), out);
            if let Some(slot) = &mut slots[number] {
                return write(slot);
            }
            // Words, so that it is aligned for any type.
            let bytes = size.pixels() * view.finish.pixel_bytes;
            let mut words = vec![0; bytes.div_ceil(size_of::<u64>())];
            write(&mut cast_slice_mut(&mut words)[..bytes]);
            row.apart.resize(slots.len(), None);
            row.apart[number] = Some((size, words));
        })
    }

    /// A view's tensor, with black for the broken rows and nothing for those that a device decodes.
    fn collect(
        &self,
        number: usize,
        rows: &[Row],
        placed: Option<Pooled>,
        pool: &Arc<Pool>,
        picked: &Picked,
    ) -> Result<(Size, Tensor)> {
        let view = &self.views[number].0;
        let first_size = || rows.iter().find_map(|row| Some(row.apart.get(number)?.as_ref()?.0));
        let size = view.size.or_else(first_size).unwrap_or(Size { height: 1, width: 1 });
        let row_bytes = size.pixels() * view.finish.pixel_bytes;
        let rows = || rows.iter().filter(|row| row.for_device.is_none());
        let shape = placed
            .is_none()
            .then(|| vec![rows().count(), view.finish.channels(), size.height, size.width]);
        let mut memory = placed.unwrap_or_else(|| pool.take(rows().count() * row_bytes));
        for (row, out) in rows().zip(memory.as_mut().chunks_exact_mut(row_bytes)) {
            match row.apart.get(number) {
                _ if row.flaw.is_some() => {
                    view.finish
                        .write([&vec![0; size.pixels()]; 3].map(Vec::as_slice), size, None, out)
                }
                Some(Some((own, _))) if *own != size => {
                    let message = format!(
                        "{} is {own}, and others of its batch are {size}",
                        self.name(row, picked)
                    );
                    return Err(Error::usage(message)
                        .with_hint("end the steps with one size, such as Resize((224, 224)) or CenterCrop(224)"));
                }
                Some(Some((_, words))) => out.copy_from_slice(&bytemuck::cast_slice(words)[..row_bytes]),
                _ => {}
            }
        }
        Ok((size, Tensor { memory, shape }))
    }

    fn name(&self, row: &Row, picked: &Picked) -> String {
        let file = files::describe(picked, row.at, (row.block, row.in_block), self.reader.input);
        format!("the image {file}")
    }
}

fn alone(view: &View, number: usize, row: &Row, pool: &Arc<Pool>) -> Tensor {
    let made = row
        .apart
        .get(number)
        .and_then(Option::as_ref)
        .filter(|_| row.flaw.is_none());
    let size = made.map_or(STAND_IN, |(size, _)| *size);
    let bytes = size.pixels() * view.finish.pixel_bytes;
    let mut memory = pool.take(bytes);
    match made {
        Some((_, words)) => memory.as_mut().copy_from_slice(&bytemuck::cast_slice(words)[..bytes]),
        None => view.finish.write(
            [&vec![0; size.pixels()]; 3].map(Vec::as_slice),
            size,
            None,
            memory.as_mut(),
        ),
    }
    Tensor {
        memory,
        shape: Some(vec![1, view.finish.channels(), size.height, size.width]),
    }
}

fn boxes(view: &View, size: Size, rows: &[Row], mut memory: Pooled) -> Values {
    let numbers: &mut [i64] = cast_slice_mut(memory.as_mut());
    numbers.fill(0);
    for (row, out) in rows.iter().zip(numbers.chunks_exact_mut(numbers.len() / rows.len())) {
        if row.flaw.is_none() {
            out.iter_mut()
                .zip(view.finish.boxes(size, &view.rng(&row.rng)))
                .for_each(|(out, number)| *out = number);
        }
    }
    Values::Tensor(Tensor::new(memory))
}
