//! Checks a column's steps against what it holds, and turns them into the one pass that does them all.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use arrow_schema::DataType;
use shardfeed_error::{Error, Result};
use shardfeed_image::{Size, fixed_size};
use shardfeed_manifest::Column;

use crate::images::{BYTES, Images, Stored};
use crate::{Convert, Dtype, Normalize, TensorType, Transform};

/// As DecodeImage's default.
const MAX_RAW_PIXELS: usize = 100_000_000;

/// `None` if the column has no image steps.
pub(crate) fn images(
    name: &str,
    data_type: &DataType,
    stored: Option<&TensorType>,
    transform: &Transform,
    seed: u64,
) -> Result<Option<Images>> {
    let raw = stored.filter(|stored| stored.dtype == Dtype::U8).map(|stored| &stored.shape[..]);
    let (stored, channels, input) = match (transform.decode, raw) {
        (Some(decode), _) if is_encoded(data_type) => (Stored::Encoded(decode), decode.mode.channels(), None),
        (Some(_), _) => {
            return Err(Error::usage(format!("DecodeImage takes encoded bytes, and `{name}` holds {data_type}"))
                .with_hint("leave it out where the pixels are stored raw"));
        }
        (None, _) if transform.steps.is_empty() => return Ok(None),
        (None, Some(&[channels @ (1 | 3), height, width])) if height * width > 0 => {
            (Stored::Raw(Size { height, width }), channels, Some(Size { height, width }))
        }
        (None, _) => {
            let message = format!("image steps take uint8 [1 or 3, height, width], and `{name}` holds {data_type}");
            return Err(Error::usage(message).with_hint("for encoded images, begin with DecodeImage()"));
        }
    };
    let (steps, size) = (transform.steps.clone(), fixed_size(&transform.steps, input));
    let most = transform.decode.map_or(MAX_RAW_PIXELS, |decode| decode.max_pixels);
    if let Some(size) = size.filter(|size| size.pixels() > most) {
        return Err(Error::usage(format!("the steps make `{name}` {size}, past the limit of {most} pixels")));
    }
    Ok(Some(Images { stored, steps, channels, size, seed, replaced: AtomicU64::new(0), renderers: Mutex::default() }))
}

fn is_encoded(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(members) => members.find(BYTES).is_some_and(|(_, bytes)| is_encoded(bytes.data_type())),
        other => matches!(other, DataType::Binary | DataType::LargeBinary | DataType::BinaryView),
    }
}

/// `input` is what the column has become by its last step.
pub(crate) fn conversion(column: &Column, input: Option<&TensorType>, by: Option<&Normalize>) -> Result<Convert> {
    let (name, Some(by)) = (&column.name, by) else { return Ok(Convert::Copy) };
    let Some(input) = input.filter(|input| input.dtype == Dtype::U8) else {
        let found = input.map_or(column.kind.as_str(), |input| input.dtype.name);
        return Err(Error::usage(format!("Normalize takes uint8 tensors, and `{name}` holds {found}")));
    };
    let (given, channels) = (by.mean.len().max(by.std.len()), input.shape.first().copied().unwrap_or(1));
    if [&by.mean, &by.std].iter().any(|values| values.len() != 1 && values.len() != channels) || given == 0 {
        let message = format!("Normalize has {given} channels, and `{name}` has {channels}");
        return Err(Error::usage(message).with_hint("give one value, or one for each entry of the first dimension"));
    }
    let spread = |values: &[f32]| values.iter().copied().cycle().take(given).collect();
    Ok(Convert::Normalize(Normalize { mean: spread(&by.mean), std: spread(&by.std) }))
}
