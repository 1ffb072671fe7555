//! What is done to a tensor's numbers on their way into a batch, or else left for a device.

use bytemuck::cast_slice_mut;
use shardfeed_error::{Error, Result};

use crate::batch::Dtype;
use crate::config::{Float, Form, Normalize};
use crate::kernels;
use crate::output::{Deferred, Output, TensorType};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Convert {
    Copy,
    /// Unsigned numbers become int64.
    Widen,
    /// `mean` and `std` are equally long.
    Normalize(Normalize),
}

impl Convert {
    /// `input` is what the column `name` has become by its last step, and `kind` its type if that is no tensor.
    pub(crate) fn normalizing(
        name: &str,
        kind: &str,
        input: Option<&TensorType>,
        by: Option<&Normalize>,
    ) -> Result<Self> {
        let Some(by) = by else { return Ok(Self::Copy) };
        let Some(input) = input.filter(|input| input.dtype == Dtype::U8) else {
            let found = input.map_or(kind, |input| input.dtype.name);
            return Err(Error::usage(format!(
                "Normalize takes uint8 tensors, and `{name}` holds {found}"
            )));
        };
        let given = by.mean.len().max(by.std.len());
        let channels = input.shape.first().copied().unwrap_or(1);
        if [&by.mean, &by.std]
            .iter()
            .any(|values| values.len() != 1 && values.len() != channels)
            || given == 0
        {
            let message = format!("Normalize has {given} channels, and `{name}` has {channels}");
            return Err(Error::usage(message).with_hint("give one value, or one for each entry of the first dimension"));
        }
        let spread = |values: &[f32]| values.iter().copied().cycle().take(given).collect();
        Ok(Self::Normalize(Normalize {
            mean: spread(&by.mean),
            std: spread(&by.std),
            dtype: by.dtype,
        }))
    }

    /// The output that rows of `stored` make, and the part of the conversion that is not deferred.
    pub(crate) fn plan(self, name: &str, stored: TensorType, form: Form) -> (Output, Self) {
        let (dtype, deferred) = match &self {
            Self::Copy => return (Output::tensor(name, stored), self),
            Self::Widen => (Dtype::I64, Deferred::Widen),
            Self::Normalize(by) => (by.dtype.into(), Deferred::Normalize(by.clone())),
        };
        if form == Form::Narrow {
            return (
                Output {
                    deferred: vec![deferred],
                    ..Output::tensor(name, stored)
                },
                Self::Copy,
            );
        }
        (Output::tensor(name, TensorType { dtype, ..stored }), self)
    }

    /// Each source is whole rows, or whole ids, of `stride` bytes.
    pub(crate) fn run(&self, sources: &[&[u8]], stride: usize, out: &mut [u8]) {
        match self {
            Self::Copy => kernels::copy(sources, out),
            Self::Widen if stride == 2 => kernels::widen::<u16>(sources, cast_slice_mut(out)),
            Self::Widen => kernels::widen::<u32>(sources, cast_slice_mut(out)),
            Self::Normalize(Normalize {
                mean,
                std,
                dtype: Float::Float32,
            }) => {
                kernels::normalize(sources, stride, mean, std, cast_slice_mut(out));
            }
            Self::Normalize(Normalize { mean, std, dtype }) => {
                let mut singles = vec![0.0; out.len() / 2];
                kernels::normalize(sources, stride, mean, std, &mut singles);
                kernels::halve(&singles, *dtype, cast_slice_mut(out));
            }
        }
    }
}
