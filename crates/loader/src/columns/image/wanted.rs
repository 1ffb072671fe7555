//! Checks a column's steps against what it holds.

use arrow_schema::Field;
use shardfeed_error::{Error, Result};
use shardfeed_image::{Decode, Mode, Size};
use shardfeed_manifest::Recipe;
use shardfeed_table::holds_files;

use super::reader::{Reader, Storage};
use crate::batch::Dtype;
use crate::config::{Form, LoaderConfig, Transform};
use crate::output::TensorType;

/// A column of the batch that holds images.
pub(crate) struct Wanted {
    pub(super) name: String,
    pub(super) reader: Reader,
    pub(super) transform: Transform,
}

impl Wanted {
    /// `field` has the batch's name for the column and its stored type. `None` if it needs no work on images.
    pub(crate) fn new(
        field: &Field,
        input: usize,
        stored: Option<&TensorType>,
        recipe: &Recipe,
        config: &LoaderConfig,
    ) -> Result<Option<Self>> {
        let name = field.name();
        let kind = field.data_type();
        let transform = config.transform(name).cloned().unwrap_or_default();
        let has_steps = transform.like.is_some() || !transform.steps.is_empty() || !transform.erase.is_empty();
        let implied = Decode::new(if transform.like.is_some() {
            Mode::Label
        } else {
            Mode::Rgb
        });
        // A view decodes as the stored column itself does, unless it says otherwise.
        let inherited = config.transform(config.input_of(name)).and_then(|stored| stored.decode);
        let decode = transform
            .decode
            .or(inherited.filter(|_| transform.like.is_none()))
            .unwrap_or(implied);
        let needs_no_decode_step =
            transform.like.is_some() || transform.input.is_some() && (has_steps || transform.normalize.is_some());
        let raw = stored
            .filter(|stored| stored.dtype == Dtype::U8)
            .map(|stored| &stored.shape[..]);
        let (storage, decode) = match raw {
            _ if holds_files(kind) && recipe.image_size.contains_key(config.input_of(name)) => {
                if decode.mode == Mode::Label {
                    return Err(Error::usage(format!(
                        "`{name}` is a mask, and image_size would blend its class numbers"
                    ))
                    .with_hint("give image_size for the images alone; Like brings a mask to its image's size"));
                }
                (
                    Storage::Pixels,
                    Decode {
                        on_device: false,
                        ..decode
                    },
                )
            }
            _ if holds_files(kind) && (transform.decode.is_some() || needs_no_decode_step) => {
                (Storage::Encoded, decode)
            }
            _ if transform.decode.is_some() => {
                return Err(
                    Error::usage(format!("DecodeImage takes encoded bytes, and `{name}` holds {kind}"))
                        .with_hint("leave it out where the pixels are stored raw"),
                );
            }
            Some(&[channels @ (1 | 3), height, width])
                if height * width > 0 && (has_steps || config.channels_last && channels == 3) =>
            {
                (
                    Storage::Raw(Size { height, width }),
                    Decode::new(if channels == 3 { Mode::Rgb } else { Mode::Gray }),
                )
            }
            _ if has_steps => {
                let message = format!("image steps take uint8 [1 or 3, height, width], and `{name}` holds {kind}");
                return Err(Error::usage(message).with_hint("for encoded images, begin with DecodeImage()"));
            }
            _ => return Ok(None),
        };
        if decode.on_device && (config.form != Form::Narrow || config.resident) {
            return Err(Error::usage(format!(
                "DecodeImage(device=\"cuda\") decodes `{name}` on the Loader's GPU, batch by batch"
            ))
            .with_hint("give the Loader device=\"cuda\", and not resident=True"));
        }
        // A GPU is given no masks, so that their numbers stay exact.
        let decode = Decode {
            on_device: decode.on_device && decode.mode != Mode::Label && transform.like.is_none(),
            ..decode
        };
        Ok(Some(Self {
            name: name.clone(),
            reader: Reader { input, storage, decode },
            transform,
        }))
    }
}
