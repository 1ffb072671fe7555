//! Fills a batch's audio column. Each row is decoded into a buffer of its own, and then padded into the batch.

mod complaints;
mod wanted;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow_array::LargeListArray;
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use bytemuck::cast_slice_mut;
use shardfeed_audio::{Audio, Decoder, Flaw, Part, Sound};
use shardfeed_error::{Error, Result};
use shardfeed_table::{BYTES, cell};

use self::complaints::{Complaints, unlike};
pub(crate) use self::wanted::Wanted;
use super::files;
use super::keys::{Keys, of_view};
use super::op::{ColumnOp, too_large};
use crate::batch::{Dtype, Tensor, Values};
use crate::block::Block;
use crate::config::{Form, LoaderConfig};
use crate::output::Output;
use crate::picked::Picked;
use crate::pool::Pool;
use crate::staffing::Effort;
use crate::stats::Notices;
use crate::sync::lock;

/// 32 GiB.
const MAX_BATCH_SAMPLES: usize = 8 << 30;
/// A longer buffer is not kept for a later row.
const MAX_KEPT_SAMPLES: usize = 1 << 21;
/// Of the silence that stands for a broken file, where nothing else gives it one.
const STAND_IN_RATE: u32 = 16_000;

pub(crate) struct Sounds {
    wanted: Wanted,
    outputs: Vec<Output>,
    keys: Keys,
    form: Form,
    random_access: bool,
    complaints: Complaints,
    idle_decoders: Mutex<Vec<Decoder>>,
    idle_sounds: Mutex<Vec<Sound>>,
}

struct Decoded {
    part: Part,
    sound: Sound,
}

/// `None` for a broken file.
type Row = Option<Decoded>;

impl ColumnOp for Sounds {
    fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    fn effort(&self) -> Effort {
        Effort::Decoding
    }

    fn fill(&self, picked: &Picked, pools: &[Arc<Pool>], out: &mut Vec<Values>) -> Result<()> {
        let rows = self.decode_all(picked)?;
        self.check_alike(&rows, picked)?;
        if self.wanted.is_ragged && !self.wanted.has_one_shape() {
            let apart = rows.chunks(1).map(|row| self.pad(row, picked, &pools[0]));
            out.push(Values::Apart(apart.collect::<Result<_>>()?));
        } else {
            out.push(self.as_output(self.pad(&rows, picked, &pools[0])?, rows.len())?);
        }
        let mut lengths = pools[1].take(rows.len() * Dtype::I64.bytes);
        for (length, row) in cast_slice_mut::<_, i64>(lengths.as_mut()).iter_mut().zip(&rows) {
            *length = row.as_ref().map_or(0, |row| row.part.frames() as i64);
        }
        out.push(Values::Tensor(Tensor::new(lengths)));
        if self.wanted.decode.replace {
            out.push(files::flags(rows.iter().map(Option::is_none), self.form, &pools[2]));
        }
        let sounds = rows.into_iter().flatten().map(|row| row.sound);
        let is_small = |sound: &Sound| sound.iter().map(Vec::capacity).sum::<usize>() <= MAX_KEPT_SAMPLES;
        lock(&self.idle_sounds).extend(sounds.filter(is_small));
        Ok(())
    }
}

impl Sounds {
    pub(crate) fn new(wanted: Wanted, config: &LoaderConfig, notices: &Notices) -> Result<Self> {
        Ok(Self {
            outputs: wanted.outputs(config.form)?,
            wanted,
            keys: Keys::new(config),
            form: config.form,
            random_access: config.random_access,
            complaints: Complaints::new(notices.clone()),
            idle_decoders: Mutex::default(),
            idle_sounds: Mutex::default(),
        })
    }

    fn decode_all(&self, picked: &Picked) -> Result<Vec<Row>> {
        let samples = AtomicUsize::new(0);
        let files = picked.rows().enumerate().collect();
        let outcomes = picked
            .crew
            .map(files, |(at, row)| self.decode(picked, at, row, &samples));
        self.check_size(samples.into_inner())?;
        let mut rows = Vec::with_capacity(outcomes.len());
        for (at, outcome) in outcomes.into_iter().enumerate() {
            if let Err(flaw) = &outcome {
                let what = format!("{} {flaw}", self.name(picked, at));
                self.complaints.broken(&self.wanted.decode, what)?;
            }
            rows.push(outcome.ok());
        }
        Ok(rows)
    }

    /// `samples` adds up what the batch's headers state.
    fn decode(
        &self,
        picked: &Picked,
        at: usize,
        (block, row): (&Block, usize),
        samples: &AtomicUsize,
    ) -> Result<Decoded, Flaw> {
        let wanted = &self.wanted;
        let audio = Audio::open(cell(&block.views[wanted.input].array, BYTES, row).ok_or("is missing")?)?;
        let of_sample = self.keys.rng(picked.occasion.epoch, (&picked.picks[at]).into());
        let roll = of_view(&of_sample, wanted.is_view.then_some(&wanted.name)).roll();
        let part = Part::of(&audio, &wanted.decode, wanted.clip, roll)?;
        let own = part.frames() * part.channels;
        if samples.fetch_add(own, Relaxed) + own > MAX_BATCH_SAMPLES {
            return Err("does not fit its batch".into());
        }
        let mut decoder = lock(&self.idle_decoders).pop().unwrap_or_default();
        let mut sound = lock(&self.idle_sounds).pop().unwrap_or_default();
        decoder.decode(audio, &part, &mut sound)?;
        lock(&self.idle_decoders).push(decoder);
        Ok(Decoded { part, sound })
    }

    fn check_size(&self, samples: usize) -> Result<()> {
        if samples <= MAX_BATCH_SAMPLES {
            return Ok(());
        }
        let limit = (MAX_BATCH_SAMPLES * Dtype::F32.bytes) >> 30;
        let message = format!("a batch of `{}` would take more than {limit} GiB", self.wanted.name);
        Err(Error::usage(message).with_hint("lower batch_size, or take a part of each file with Clip"))
    }

    fn check_alike(&self, rows: &[Row], picked: &Picked) -> Result<()> {
        let parts = rows
            .iter()
            .enumerate()
            .filter_map(|(at, row)| Some((at, &row.as_ref()?.part)));
        let Some((first_at, first)) = parts.clone().next() else {
            return Ok(());
        };
        for (at, part) in parts.clone() {
            let mixes_rates = part.rate != first.rate && !self.random_access;
            if mixes_rates || part.channels != first.channels && !self.wanted.is_ragged {
                return Err(unlike(
                    (&self.name(picked, at), part),
                    (&self.name(picked, first_at), first),
                ));
            }
        }
        for (at, part) in parts {
            self.complaints.watch_rate(part.rate, || self.name(picked, at));
        }
        Ok(())
    }

    /// The rows have one rate, and as many channels.
    fn pad(&self, rows: &[Row], picked: &Picked, pool: &Arc<Pool>) -> Result<Tensor> {
        let parts = || rows.iter().flatten().map(|row| &row.part);
        let rate = parts().next().map(|part| part.rate).or(self.wanted.decode.sample_rate);
        let rate = rate.unwrap_or(STAND_IN_RATE);
        let channels = parts().next().map_or(1, |part| part.channels);
        let frames = match self.wanted.clip {
            Some(clip) => clip.frames(rate),
            None => parts().map(Part::frames).max().unwrap_or(rate as usize),
        };
        let samples = (rows.len() * channels).saturating_mul(frames);
        self.check_size(samples)?;
        let mut memory = pool.take(samples * Dtype::F32.bytes);
        let planes = cast_slice_mut::<_, f32>(memory.as_mut()).chunks_exact_mut(frames.max(1));
        picked.crew.map(planes.enumerate().collect(), |(at, out)| {
            let own = rows[at / channels]
                .as_ref()
                .map_or(&[][..], |row| &row.sound[at % channels]);
            out[..own.len()].copy_from_slice(own);
            out[own.len()..].fill(0.0);
        });
        let shape = if self.wanted.decode.mono {
            vec![rows.len(), frames]
        } else {
            vec![rows.len(), channels, frames]
        };
        Ok(Tensor {
            memory,
            shape: Some(shape),
        })
    }

    /// In Arrow, rows whose length differs from batch to batch are lists.
    fn as_output(&self, padded: Tensor, rows: usize) -> Result<Values> {
        let output = &self.outputs[0];
        if output.tensor.is_some() {
            return Ok(Values::Tensor(padded));
        }
        let items = padded.into_array(&DataType::Float32, rows);
        let items = items.map_err(|cause| too_large(output, &cause))?;
        let offsets = OffsetBuffer::from_repeated_length(items.len() / rows.max(1), rows);
        let item = Arc::new(Field::new_list_field(DataType::Float32, true));
        Ok(Values::Array(Arc::new(LargeListArray::new(item, offsets, items, None))))
    }

    fn name(&self, picked: &Picked, at: usize) -> String {
        let row = picked.rows().nth(at);
        let file = row.map(|row| files::describe(picked, at, row, self.wanted.input));
        format!("the audio {}", file.unwrap_or_default())
    }
}
