//! What a GPU needs to decode a batch's JPEGs: their bytes, and where each view looks.

use std::sync::Arc;

use bytemuck::cast_slice_mut;
use shardfeed_image::{Image, Program, Size, Window};

use crate::batch::{Dtype, Tensor, Values};
use crate::output::{Deferred, Output};
use crate::pool::Pool;

/// The file's length (0 for a row that the CPU decoded), the image's height and width, whether the window is transposed
/// and bicubic, and then the axis down and the axis across. `_stages/decode.py` reads them so.
const WINDOW_NUMBERS: usize = 15;

/// A row that the device decodes.
pub(super) struct Job<'a> {
    file: &'a [u8],
    size: Size,
    /// One for each view.
    windows: Vec<Window>,
}

impl<'a> Job<'a> {
    /// `None` leaves the row to the CPU.
    pub(super) fn new(file: &'a [u8], image: &Image, programs: &[Program]) -> Option<Self> {
        let windows = programs.iter().map(Program::window).collect::<Option<_>>()?;
        Some(Self {
            file,
            size: image.size_for_device()?,
            windows,
        })
    }

    fn numbers(&self) -> impl Iterator<Item = f64> {
        self.windows.iter().flat_map(|window| {
            let whole = [
                self.file.len(),
                self.size.height,
                self.size.width,
                window.transposed.into(),
                window.bicubic.into(),
            ];
            let axes = [window.down, window.across]
                .map(|axis| [axis.first as f64, axis.end as f64, axis.origin, axis.step, axis.spread]);
            whole
                .map(|number| number as f64)
                .into_iter()
                .chain(axes.into_iter().flatten())
        })
    }
}

/// Defers the decoding of each of `images`, and returns the two outputs that serve them all.
pub(super) fn defer(images: Vec<&mut Output>) -> [Output; 2] {
    let [files, windows] = ["files", "windows"].map(|what| format!("{} ({what})", images[0].name()));
    let outputs = [
        Output::internal(&files, Dtype::U8, vec![0]),
        Output::internal(&windows, Dtype::F64, vec![images.len(), WINDOW_NUMBERS]),
    ];
    for (view, output) in images.into_iter().enumerate() {
        output.deferred.insert(
            0,
            Deferred::Decode {
                files: files.clone(),
                windows: windows.clone(),
                view,
            },
        );
    }
    outputs
}

/// The values of those two outputs.
pub(super) fn values(jobs: &[Option<&Job>], views: usize, pools: &[Arc<Pool>]) -> [Values; 2] {
    let sources: Vec<&[u8]> = jobs.iter().flatten().map(|job| job.file).collect();
    let bytes = sources.iter().map(|source| source.len()).sum();
    let mut files = pools[0].take(bytes);
    crate::kernels::copy(&sources, files.as_mut());
    let mut windows = pools[1].take(jobs.len() * views * WINDOW_NUMBERS * size_of::<f64>());
    for (row, job) in cast_slice_mut::<_, f64>(windows.as_mut())
        .chunks_exact_mut(views * WINDOW_NUMBERS)
        .zip(jobs)
    {
        row.fill(0.0);
        row.iter_mut()
            .zip(job.iter().flat_map(|job| job.numbers()))
            .for_each(|(out, number)| *out = number);
    }
    [
        Tensor {
            memory: files,
            shape: Some(vec![bytes]),
        },
        Tensor::new(windows),
    ]
    .map(Values::Tensor)
}
