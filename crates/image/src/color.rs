//! Colour conversions. They are in integers, so every choice of vector instructions gives the same bits.

use multiversion::multiversion;

/// In place, with JFIF's coefficients in 16-bit fixed point.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn ycbcr_to_rgb(first: &mut [u8], second: &mut [u8], third: &mut [u8]) {
    for ((first, second), third) in first.iter_mut().zip(second).zip(third) {
        let y = i32::from(*first);
        let cb = i32::from(*second) - 128;
        let cr = i32::from(*third) - 128;
        let add = |chroma: i32| (y + ((chroma + 0x8000) >> 16)).clamp(0, 255) as u8;
        *first = add(91_881 * cr);
        *second = add(-22_554 * cb - 46_802 * cr);
        *third = add(116_130 * cb);
    }
}

/// ITU-R 601 luma.
#[inline(always)]
pub(crate) fn gray(red: u8, green: u8, blue: u8) -> u8 {
    ((u32::from(red) * 19_595 + u32::from(green) * 38_470 + u32::from(blue) * 7_471 + 0x8000) >> 16) as u8
}

/// The first plane becomes the luma of all three.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn to_gray(red: &mut [u8], green: &[u8], blue: &[u8]) {
    for ((red, green), blue) in red.iter_mut().zip(green).zip(blue) {
        *red = gray(*red, *green, *blue);
    }
}
