//! Decodes an image once, and takes it through each of its programs.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::budget::Budget;
use crate::canvas::Canvas;
use crate::decoded::Decoded;
use crate::flaw::{Flaw, catch_damage};
use crate::formats::{Image, Source, check_size, stored};
use crate::geometry::Rect;
use crate::options::{Decode, Mode};
use crate::program::{Program, Subject};

/// An image that needs less than this draws on no budget, and its buffers are kept for the next.
const SMALL_BYTES: usize = 64 << 20;
/// Three planes and their spares, and the rows between the two halves of a resize.
const CANVAS_BYTES_A_PIXEL: usize = 8;

#[derive(Default)]
struct Buffers {
    decoded: Decoded,
    canvas: Canvas,
}

/// Renders on any number of threads at once.
#[derive(Default)]
pub struct Renderers {
    idle: Mutex<Vec<Buffers>>,
    budget: Budget,
}

impl Renderers {
    fn idle(&self) -> MutexGuard<'_, Vec<Buffers>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `finished` with each program's number and its result.
    pub fn render(
        &self,
        image: Image,
        programs: &[Program],
        mut finished: impl FnMut(usize, &Canvas),
    ) -> Result<(), Flaw> {
        let decode = image.decode;
        let routes: Vec<_> = programs.iter().map(|program| program.first.passes()).collect();
        let Some(held) = routes.iter().map(|(needed, _)| *needed).reduce(Rect::union) else {
            return Ok(());
        };
        let mut largest = 0;
        for (program, (needed, first)) in programs.iter().zip(&routes) {
            let later = program.later.iter().flat_map(|(_, route)| route.passes().1);
            for pass in first.iter().copied().chain(later) {
                check_size("would become", pass.size(), decode.max_pixels)?;
                largest = largest.max(pass.size().pixels());
            }
            largest = largest.max(needed.size.pixels() / if first.is_empty() { 1 } else { 4 });
        }
        let bytes = image.bytes_to_decode() + largest * CANVAS_BYTES_A_PIXEL;
        let share = (bytes > SMALL_BYTES).then(|| self.budget.take(bytes));
        let mut buffers = if share.is_some() { None } else { self.idle().pop() }.unwrap_or_default();
        let Buffers { decoded, canvas } = &mut buffers;
        let source = catch_damage(|| image.pixels(held, decoded))?;
        for (number, (program, (needed, passes))) in programs.iter().zip(&routes).enumerate() {
            canvas.start(
                source.narrowed(held, *needed),
                decode.mode.channels(),
                passes,
                program.first.turn,
            );
            for (effect, route) in &program.later {
                effect.apply(canvas);
                let (needed, passes) = route.passes();
                canvas.follow(needed, &passes, route.turn);
            }
            finished(number, canvas);
        }
        if share.is_none() {
            self.idle().push(buffers);
        }
        Ok(())
    }

    /// Appends what a table keeps of an image under `image_size`: its pixels, or else what is wrong with it.
    pub fn store(&self, encoded: &[u8], shorter_side: usize, out: &mut Vec<u8>) {
        let stored = Image::open(Source::Encoded(encoded), Decode::new(Mode::Rgb)).and_then(|image| {
            let header = image.header;
            let mut program = image.program(Subject::Picture);
            if header.size.height.min(header.size.width) > shorter_side {
                program.shrink(header.size.scaled(Some(shorter_side), None));
            }
            self.render(image, &[program], |_, canvas| stored::write(&header, canvas, out))
        });
        if let Err(flaw) = stored {
            stored::write_flaw(&flaw, out);
        }
    }
}
