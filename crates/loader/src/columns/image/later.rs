//! Native steps that follow a callable of the user's, and so take one sample at a time from outside the tables.

use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_image::{Decode, Image, Mode, Renderers, Size, Source, Subject};

use super::draws::{of_later_run, with_draws};
use super::finish::Finish;
use super::reader::{Reader, Storage};
use super::wanted::Wanted;
use crate::batch::Tensor;
use crate::columns::keys::{Keys, of_view};
use crate::config::{LoaderConfig, Transform};
use crate::output::TensorType;
use crate::picked::SampleKey;
use crate::pool::Pool;

pub struct LaterSteps {
    name: String,
    /// Its `input` is that of the column's first steps.
    transform: Transform,
    run: usize,
    keys: Keys,
    renderers: Renderers,
    pool: Arc<Pool>,
}

impl LaterSteps {
    /// `run` counts the earlier runs of steps that follow a callable of the column `name`.
    pub fn new(name: String, transform: Transform, run: usize, config: &LoaderConfig) -> Self {
        let pool = Pool::new(0, 0, Vec::new());
        Self {
            name,
            transform,
            run,
            keys: Keys::new(config),
            renderers: Renderers::default(),
            pool,
        }
    }

    /// `bytes` are uint8 planes of this `shape`, or with none an encoded image. Returns a batch of one.
    pub fn apply(
        &self,
        bytes: &[u8],
        shape: Option<[usize; 3]>,
        epoch: u64,
        key: SampleKey,
    ) -> Result<(TensorType, Tensor)> {
        let (source, decode) = match (shape, self.transform.decode) {
            (None, Some(decode)) => (Source::Encoded(bytes), decode),
            (Some([channels @ (1 | 3), height, width]), None)
                if !bytes.is_empty() && bytes.len() == channels * height * width =>
            {
                (
                    Source::Raw(bytes, Size { height, width }),
                    Decode::new(if channels == 3 { Mode::Rgb } else { Mode::Gray }),
                )
            }
            _ => {
                return Err(Error::usage(
                    "image steps take uint8 [1 or 3, height, width], and DecodeImage bytes",
                ));
            }
        };
        let reader = Reader {
            input: 0,
            storage: Storage::Encoded,
            decode,
        };
        let wanted = Wanted {
            name: self.name.clone(),
            reader,
            transform: self.transform.clone(),
        };
        let broken = |flaw| Error::unreadable(format!("the image {flaw}"));
        let image = Image::open(source, decode).map_err(broken)?;
        let of_view = of_view(
            &self.keys.rng(epoch, key),
            self.transform.input.as_ref().map(|_| &*self.name),
        );
        let rng = of_later_run(&of_view, self.run);
        let subject = if decode.mode == Mode::Label {
            Subject::Mask { fill: None }
        } else {
            Subject::Picture
        };
        let program = with_draws(rng.clone(), |draws| {
            image.program(subject).settle(&self.transform.steps, draws)
        });
        let program = program.map_err(broken)?;
        let size = program.size();
        let (finish, mut outputs) = Finish::new(&wanted, Some(size), &LoaderConfig::default())?;
        let mut made = None;
        let rendered = self.renderers.render(image, &[program], |_, canvas| {
            let mut memory = self.pool.take(size.pixels() * finish.pixel_bytes);
            finish.write(
                [0, 1, 2].map(|channel| canvas.plane(channel)),
                size,
                Some(&rng),
                memory.as_mut(),
            );
            made = Some(Tensor::new(memory));
        });
        rendered.map_err(broken)?;
        outputs
            .swap_remove(0)
            .tensor
            .zip(made)
            .ok_or_else(|| Error::panicked("rendering an image"))
    }
}
