//! The inner loops. The vector instructions are chosen at run time, and every choice gives the same bits.

use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use multiversion::multiversion;

use crate::config::Float;

const CACHE_LINE: usize = 64;
/// How far the reads run ahead of the writes.
const PREFETCHED_BYTES: usize = 2048;
/// Sources whose pages are looked up at once, so that those slow walks overlap.
const PAGE_WALKS: usize = 64;
/// About what a core's own cache holds.
const WARMED_BYTES: usize = 512 << 10;

/// Calls `convert` on each source and the part of `out` that it fills, while fetching later sources into the cache.
#[inline(always)]
fn fill<S: bytemuck::Pod, D>(sources: &[&[u8]], mut out: &mut [D], mut convert: impl FnMut(&[S], &mut [D])) {
    let mut ahead = sources.iter();
    let mut in_flight = 0;
    for (at, source) in sources.iter().enumerate() {
        if at % PAGE_WALKS == 0 {
            sources[at..]
                .iter()
                .take(PAGE_WALKS)
                .flat_map(|later| later.first())
                .for_each(prefetch);
        }
        let own = source.len().clamp(CACHE_LINE, PREFETCHED_BYTES);
        while in_flight < own + PREFETCHED_BYTES
            && let Some(later) = ahead.next()
        {
            let head = &later[..later.len().min(PREFETCHED_BYTES)];
            head.iter().step_by(CACHE_LINE).chain(head.last()).for_each(prefetch);
            in_flight += later.len().clamp(CACHE_LINE, PREFETCHED_BYTES);
        }
        in_flight -= own;
        let source: &[S] = bytemuck::cast_slice(source);
        let (part, rest) = out.split_at_mut(source.len());
        convert(source, part);
        out = rest;
    }
    assert!(out.is_empty(), "a batch must not show an earlier one's bytes");
}

/// Fetches the starts of all sources into the cache, for a consumer that will read them one by one.
pub(crate) fn warm(sources: &[&[u8]]) {
    sources.iter().flat_map(|source| source.first()).for_each(prefetch);
    for source in sources {
        source
            .iter()
            .take(WARMED_BYTES / sources.len())
            .step_by(CACHE_LINE)
            .for_each(prefetch);
    }
}

#[inline(always)]
#[allow(unsafe_code, unused_variables)]
fn prefetch(byte: &u8) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch reads nothing that the program can see.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(byte).cast()) };
    }
}

pub(crate) fn copy(sources: &[&[u8]], out: &mut [u8]) {
    fill(sources, out, |source: &[u8], out| {
        match (source.as_array::<8>(), out.as_mut_array::<8>()) {
            (Some(word), Some(out)) => *out = *word,
            _ => out.copy_from_slice(source),
        }
    });
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn widen<S: bytemuck::Pod + Into<i64>>(sources: &[&[u8]], out: &mut [i64]) {
    fill(
        sources,
        out,
        #[inline(always)]
        |source: &[S], out| {
            out.iter_mut()
                .zip(source)
                .for_each(|(wide, narrow)| *wide = (*narrow).into())
        },
    );
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn count_from<T: From<u32>>(first: u32, out: &mut [T]) {
    (first..u32::MAX).zip(out).for_each(|(next, out)| *out = T::from(next));
}

/// `byte / 255`, correctly rounded, without dividing: the first product is exact and the second is a small correction.
#[inline(always)]
fn unit(byte: u8) -> f32 {
    const HEAD: f32 = 257.0 / 65536.0;
    const TAIL: f32 = (1.0 / 255.0 - HEAD as f64) as f32;
    f32::from(byte) * HEAD + f32::from(byte) * TAIL
}

/// Each source is whole rows of `row_len` bytes, channel after channel. The result has torchvision's very bits.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn normalize(sources: &[&[u8]], row_len: usize, mean: &[f32], std: &[f32], out: &mut [f32]) {
    let plane = (row_len / mean.len()).max(1);
    fill(
        sources,
        out,
        #[inline(always)]
        |source: &[u8], out| {
            let channels = mean.iter().zip(std).cycle();
            for ((source, out), (&mean, &std)) in source.chunks(plane).zip(out.chunks_mut(plane)).zip(channels) {
                let pairs = out.iter_mut().zip(source);
                if std == 1.0 {
                    pairs.for_each(|(out, byte)| *out = unit(*byte) - mean);
                } else {
                    pairs.for_each(|(out, byte)| *out = (unit(*byte) - mean) / std);
                }
            }
        },
    );
}

/// Rounds to the nearest value of a type of 16 bits.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn halve(values: &[f32], to: Float, out: &mut [u16]) {
    if to == Float::Float16 {
        return out.reinterpret_cast_mut::<half::f16>().convert_from_f32_slice(values);
    }
    // The library's loop looks for NaN, of which there is none, and so is not vectorised.
    for (out, bits) in out.iter_mut().zip(values.iter().map(|value| value.to_bits())) {
        *out = ((bits + 0x7fff + ((bits >> 16) & 1)) >> 16) as u16;
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn interleave<T: Copy>([red, green, blue]: [&[T]; 3], out: &mut [T]) {
    for (((out, red), green), blue) in out.as_chunks_mut::<3>().0.iter_mut().zip(red).zip(green).zip(blue) {
        out[0] = *red;
        out[1] = *green;
        out[2] = *blue;
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn join_bytes<T: From<u16>>(low: &[u8], high: &[u8], out: &mut [T]) {
    for ((out, low), high) in out.iter_mut().zip(low).zip(high) {
        *out = T::from(u16::from(*low) | u16::from(*high) << 8);
    }
}
