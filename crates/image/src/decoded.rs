//! An image's planes as they come from its file.

use crate::color::gray;
use crate::geometry::{Rect, Size};
use crate::options::Mode;
use crate::plane::{Plane, View};

/// Buffers for a decoder to fill.
#[derive(Default)]
pub(crate) struct Decoded {
    pub planes: [Plane; 3],
    pub channels: usize,
    /// Where the needed part lies, in the first plane.
    pub within: Rect,
    /// Set if the planes are Y, Cb and Cr: how many of the first plane's pixels the others' cover, across and down.
    pub chroma: Option<(usize, usize)>,
    pub interleaved: Vec<u8>,
}

/// The planes of a `Decoded`, or of a table.
#[derive(Clone, Copy)]
pub(crate) struct Pixels<'a> {
    /// Each one's `within` is the first one's.
    pub planes: [View<'a>; 3],
    pub channels: usize,
    pub chroma: Option<(usize, usize)>,
}

impl Decoded {
    pub(crate) fn interleaved(&mut self, len: usize) -> &mut [u8] {
        self.interleaved.clear();
        self.interleaved.resize(len, 0);
        &mut self.interleaved
    }

    /// Makes room for `channels` planes that hold just the needed part.
    pub(crate) fn hold(&mut self, channels: usize, needed: Rect) {
        self.channels = channels;
        self.within = Rect::whole(needed.size);
        self.chroma = None;
    }

    /// A pixel has one sample or three, and perhaps an alpha, which is dropped.
    pub(crate) fn separate(&mut self, size: Size, samples: usize, needed: Rect, mode: Mode) {
        let channels = if samples < 3 { 1 } else { mode.channels() };
        self.hold(channels, needed);
        for (channel, plane) in self.planes[..channels].iter_mut().enumerate() {
            let rows = self.interleaved.chunks_exact(size.width * samples).skip(needed.top);
            for (row, out) in rows.zip(plane.reset_rows(needed.size)) {
                let pairs = row[needed.left * samples..].chunks_exact(samples).zip(out);
                if samples >= 3 && channels == 1 {
                    pairs.for_each(|(pixel, out)| *out = gray(pixel[0], pixel[1], pixel[2]));
                } else {
                    pairs.for_each(|(pixel, out)| *out = pixel[channel]);
                }
            }
        }
    }

    pub(crate) fn pixels(&self) -> Pixels<'_> {
        let view = |at: usize| {
            if at < self.channels {
                self.planes[at].view(self.within)
            } else {
                View::default()
            }
        };
        Pixels {
            planes: std::array::from_fn(view),
            channels: self.channels,
            chroma: self.chroma,
        }
    }
}

impl<'a> Pixels<'a> {
    /// `bytes` are one channel or three, one after the other.
    pub(crate) fn raw(bytes: &'a [u8], size: Size, within: Rect) -> Self {
        let mut planes = bytes.chunks_exact(size.pixels());
        let view = |_| View {
            pixels: planes.next().unwrap_or_default(),
            size,
            within,
        };
        Self {
            planes: std::array::from_fn(view),
            channels: bytes.len() / size.pixels(),
            chroma: None,
        }
    }

    /// These show the image's part `held`, and the result shows `wanted`, which lies inside that.
    pub(crate) fn narrowed(mut self, held: Rect, wanted: Rect) -> Self {
        for View { within, .. } in &mut self.planes {
            within.left += wanted.left - held.left;
            within.top += wanted.top - held.top;
            within.size = wanted.size;
        }
        self
    }
}
