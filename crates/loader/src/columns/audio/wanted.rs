//! Checks a column's audio steps against what it holds, and says what they add to the batch.

use arrow_schema::{DataType, Field};
use shardfeed_audio::{Clip, Decode};
use shardfeed_error::{Error, Result};
use shardfeed_table::holds_files;

use crate::batch::Dtype;
use crate::companions::{broken_flag, length_of};
use crate::config::{Form, LoaderConfig};
use crate::output::{Output, TensorType};

pub(crate) struct Wanted {
    pub(super) name: String,
    pub(super) input: usize,
    pub(super) decode: Decode,
    pub(super) clip: Option<Clip>,
    /// It is a `From`, and so has draws of its own.
    pub(super) is_view: bool,
    /// The consumer takes the rows one by one, so they are not padded to each other.
    pub(super) is_ragged: bool,
}

impl Wanted {
    /// `field` has the batch's name for the column and its stored type. `None` if it has no audio steps.
    pub(crate) fn new(field: &Field, input: usize, config: &LoaderConfig) -> Result<Option<Self>> {
        let name = field.name();
        let Some(transform) = config.transform(name) else {
            return Ok(None);
        };
        let Some(steps) = transform.audio else {
            return Ok(None);
        };
        if !holds_files(field.data_type()) {
            let message = format!(
                "DecodeAudio takes encoded bytes, and `{name}` holds {}",
                field.data_type()
            );
            return Err(Error::usage(message).with_hint("name the column that holds the files"));
        }
        Ok(Some(Self {
            name: name.clone(),
            input,
            decode: steps.decode,
            clip: steps.clip,
            is_view: transform.input.is_some(),
            is_ragged: config.is_by_sample(name),
        }))
    }

    /// Of every row, if the steps settle it.
    pub(super) fn frames(&self) -> Option<usize> {
        Some(self.clip?.frames(self.decode.sample_rate?))
    }

    pub(super) fn has_one_shape(&self) -> bool {
        self.decode.mono && self.frames().is_some()
    }

    /// The samples, their lengths, and the flag of broken files if those are replaced.
    pub(super) fn outputs(&self, form: Form) -> Result<Vec<Output>> {
        let name = &self.name;
        let frames = self.frames().unwrap_or(0);
        let shape = if self.decode.mono {
            vec![frames]
        } else {
            vec![0, frames]
        };
        let mut samples = match form {
            Form::Arrow if !self.decode.mono => {
                let message = format!("format=\"arrow\" has no place for the channels of `{name}`");
                return Err(Error::usage(message).with_hint("use mono=True, or format=\"numpy\""));
            }
            Form::Arrow if !self.has_one_shape() => Output::array(Field::new(
                name,
                DataType::new_large_list(DataType::Float32, true),
                false,
            )),
            _ => Output::tensor(name, TensorType::new(Dtype::F32, shape)),
        };
        samples.varies = !self.has_one_shape() || self.clip.is_some_and(|clip| clip.is_random);
        let number = |name: String, dtype| Output::tensor(&name, TensorType::new(dtype, Vec::new()));
        let mut outputs = vec![samples, number(length_of(name), Dtype::I64)];
        outputs.extend(self.decode.replace.then(|| number(broken_flag(name), Dtype::BOOL)));
        Ok(outputs)
    }
}
