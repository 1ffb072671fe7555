//! One column that is made of an image: its steps, its draws, and the outputs that it adds to the batch.

use shardfeed_error::{Error, Result};
use shardfeed_image::{Flaw, Image, ImageStep, Mode, Program, Size, Subject, fixed_size};
use shardfeed_order::SampleRng;

use super::draws::{of_later_run, with_draws};
use super::finish::Finish;
use super::reader::{Reader, Storage};
use super::wanted::Wanted;
use crate::batch::Dtype;
use crate::block::Block;
use crate::columns::keys::of_view;
use crate::companions::broken_flag;
use crate::config::{Form, LoaderConfig};
use crate::output::{Output, TensorType};

pub(super) struct View {
    /// The leader's, which come before its own: up to the leader's first callable, and then each later run.
    inherited: Vec<ImageStep>,
    inherited_later: Vec<Vec<ImageStep>>,
    steps: Vec<ImageStep>,
    subject: Subject,
    /// The name that keys the draws of a `From`. All other columns draw alike.
    draws_as: Option<String>,
    /// The column that `Like` names.
    leader: Option<(String, Reader)>,
    /// `None` if each batch has the size of its own images.
    pub size: Option<Size>,
    /// Each image keeps a size of its own.
    pub is_ragged: bool,
    pub finish: Finish,
}

impl View {
    /// With its outputs: the images, then the boxes to erase if a device does that, then the flag of broken images.
    pub(super) fn new(wanted: &Wanted, all: &[Wanted], config: &LoaderConfig) -> Result<(Self, Vec<Output>)> {
        let Wanted {
            name,
            reader,
            transform,
        } = wanted;
        let leader = transform
            .like
            .as_ref()
            .map(|like| find_leader(name, &like.column, all))
            .transpose()?;
        let inherited = leader.map(|leader| leader.transform.steps.clone()).unwrap_or_default();
        let inherited_later = leader
            .and_then(|leader| leader.transform.later.clone())
            .unwrap_or_default();
        let steps = [inherited.clone(), inherited_later.concat(), transform.steps.clone()].concat();
        let size = fixed_size(
            &steps,
            if let Storage::Raw(size) = reader.storage {
                Some(size)
            } else {
                None
            },
        );
        check_size(wanted, size, config)?;
        let (finish, mut outputs) = Finish::new(wanted, size, config)?;
        outputs[0].varies = size.is_none() || steps.iter().any(ImageStep::is_random) || !transform.erase.is_empty();
        if reader.decode.replace {
            outputs.push(Output::tensor(
                &broken_flag(name),
                TensorType::new(Dtype::BOOL, Vec::new()),
            ));
        }
        let drawer = leader.unwrap_or(wanted);
        let view = Self {
            inherited,
            inherited_later,
            steps: transform.steps.clone(),
            subject: subject(wanted)?,
            draws_as: drawer.transform.input.as_ref().map(|_| drawer.name.clone()),
            leader: leader.map(|leader| (leader.name.clone(), leader.reader)),
            size,
            is_ragged: size.is_none() && config.is_by_sample(name),
            finish,
        };
        Ok((view, outputs))
    }

    pub(super) fn rng(&self, of_sample: &SampleRng) -> SampleRng {
        of_view(of_sample, self.draws_as.as_deref())
    }

    pub(super) fn settle(
        &self,
        image: &Image,
        block: &Block,
        row: usize,
        of_sample: &SampleRng,
    ) -> Result<Program, Flaw> {
        let mut program = image.program(self.subject);
        // A leader that cannot be opened is reported by its own column.
        if let Some((name, reader)) = &self.leader
            && let Ok(leader) = reader.open(block, row)
        {
            if leader.original_size() != image.original_size() {
                let ours = image.original_size();
                let theirs = leader.original_size();
                return Err(format!(
                    "has a mask that is {ours}, and Like needs it to be {theirs}, as `{name}` is"
                ));
            }
            program.shrink(leader.size());
        }
        let rng = self.rng(of_sample);
        with_draws(rng.clone(), |draws| {
            program = program.settle(&self.inherited, draws)?;
            for (run, steps) in self.inherited_later.iter().enumerate() {
                program = with_draws(of_later_run(&rng, run), |draws| program.settle(steps, draws))?;
            }
            program.settle(&self.steps, draws)
        })
    }
}

fn find_leader<'a>(name: &str, column: &str, all: &'a [Wanted]) -> Result<&'a Wanted> {
    all.iter()
        .find(|other| other.name == column && other.transform.like.is_none())
        .ok_or_else(|| {
            Error::usage(format!(
                "`{name}` is to be like `{column}`, which is no image column with steps of its own"
            ))
            .with_hint("name a column of the batch that has DecodeImage or image steps, and no Like")
        })
}

fn subject(
    Wanted {
        name,
        reader,
        transform,
    }: &Wanted,
) -> Result<Subject> {
    let is_label = reader.decode.mode == Mode::Label;
    let fill = match transform.like.as_ref().map(|like| like.fill.to_le_bytes()) {
        None if is_label => None,
        None => return Ok(Subject::Picture),
        Some([low, high]) if is_label => Some([low, high, 0]),
        Some([low, 0]) => Some([low; 3]),
        Some(_) => {
            return Err(Error::usage(format!(
                "Like: `{name}` is uint8, so its fill must be at most 255"
            )));
        }
    };
    Ok(Subject::Mask { fill })
}

fn check_size(Wanted { name, reader, .. }: &Wanted, size: Option<Size>, config: &LoaderConfig) -> Result<()> {
    let most = reader.decode.max_pixels;
    let needer = match size {
        Some(size) if size.pixels() > most => {
            return Err(Error::usage(format!(
                "the steps make `{name}` {size}, past the limit of {most} pixels"
            )));
        }
        None if config.form == Form::Arrow => "format=\"arrow\"",
        None if reader.decode.on_device => "DecodeImage(device=\"cuda\")",
        _ => return Ok(()),
    };
    Err(Error::usage(format!("{needer} needs one size for all of `{name}`"))
        .with_hint("end its steps with one, such as Resize((224, 224)) or CenterCrop(224)"))
}
