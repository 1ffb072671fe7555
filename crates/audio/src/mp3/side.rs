//! A packet's header and side information, which say how its granules are coded.

use super::tables::{LONG_BANDS, SHORT_BANDS};
use crate::bits::Bits;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Block {
    #[default]
    Long,
    Start,
    Short,
    Stop,
}

/// 576 lines of one channel.
#[derive(Clone, Copy, Default)]
pub(super) struct Granule {
    pub bits: usize,
    pub gain: i32,
    /// Says how many bits the scale factors have.
    pub factor_code: u32,
    /// For each of four groups of bands, from the highest bit: it keeps the factors of the granule before.
    pub kept_factors: u32,
    pub has_coarse_factors: bool,
    pub has_preemphasis: bool,
    pub block: Block,
    pub window_gains: [i32; 3],
    /// Of the three regions whose lines are coded in pairs.
    pub region_ends: [usize; 3],
    pub tables: [usize; 3],
    pub has_plain_quads: bool,
}

#[derive(Default)]
pub(super) struct Side {
    pub is_mpeg1: bool,
    pub is_mid_side: bool,
    pub channels: usize,
    pub granules: usize,
    pub bytes_back: usize,
    /// By granule, and then by channel.
    pub each: [[Granule; 2]; 2],
    /// Its place in the tables of bands.
    rate: usize,
}

impl Side {
    /// With the rest of the packet.
    pub(super) fn read(packet: &[u8]) -> Option<(Self, &[u8])> {
        let mut bits = Bits::new(packet);
        let (mut side, has_checksum) = Self::read_header(&mut bits)?;
        bits.skip(if has_checksum { 16 } else { 0 });
        side.bytes_back = bits.read(if side.is_mpeg1 { 9 } else { 8 }) as usize;
        let channels = side.channels as u32;
        bits.skip(if side.is_mpeg1 { 7 - 2 * channels } else { channels });
        let mut kept_factors = [0; 2];
        if side.is_mpeg1 {
            kept_factors[..side.channels].fill_with(|| bits.read(4));
        }
        for number in 0..side.granules {
            for (channel, kept) in kept_factors[..side.channels].iter().enumerate() {
                side.each[number][channel] = Granule {
                    kept_factors: if number == 1 { *kept } else { 0 },
                    ..side.read_granule(&mut bits)?
                };
            }
        }
        Some((side, packet.get(bits.position / 8..)?))
    }

    fn read_header(bits: &mut Bits) -> Option<(Self, bool)> {
        bits.skip(11);
        let halvings = match bits.read(2) {
            3 => 0,
            2 => 1,
            _ => 2,
        };
        let is_layer_3 = bits.read(2) == 1;
        let has_checksum = !bits.flag();
        bits.skip(4);
        let rate = bits.read(2) as usize;
        bits.skip(2);
        let mode = bits.read(2);
        let is_mid_side = bits.flag() && mode == 1;
        let has_intensity = bits.flag() && mode == 1;
        bits.skip(4);
        let side = Self {
            is_mpeg1: halvings == 0,
            is_mid_side,
            channels: if mode == 3 { 1 } else { 2 },
            granules: if halvings == 0 { 2 } else { 1 },
            rate: 3 * halvings + rate,
            ..Self::default()
        };
        (is_layer_3 && rate < 3 && !has_intensity).then_some((side, has_checksum))
    }

    fn read_granule(&self, bits: &mut Bits) -> Option<Granule> {
        let mut granule = Granule {
            bits: bits.read(12) as usize,
            ..Granule::default()
        };
        let paired = 2 * bits.read(9) as usize;
        granule.gain = bits.read(8) as i32;
        granule.factor_code = bits.read(if self.is_mpeg1 { 4 } else { 9 });
        let long = self.long_bands();
        let ends = if bits.flag() {
            granule.block = *[Block::Start, Block::Short, Block::Stop].get((bits.read(2) as usize).checked_sub(1)?)?;
            let is_mixed = bits.flag();
            if is_mixed {
                return None;
            }
            granule.tables[..2].fill_with(|| bits.read(5) as usize);
            granule.window_gains.fill_with(|| bits.read(3) as i32);
            let is_short = granule.block == Block::Short;
            [if is_short { 3 * self.short_bands()[3] } else { long[8] }, long[22]]
        } else {
            granule.tables.fill_with(|| bits.read(5) as usize);
            let first = bits.read(4) as usize + 1;
            let second = first + bits.read(3) as usize + 1;
            [long[first], long[second.min(22)]]
        };
        granule.region_ends = [paired.min(ends[0].into()), paired.min(ends[1].into()), paired];
        granule.has_preemphasis = if self.is_mpeg1 {
            bits.flag()
        } else {
            granule.factor_code >= 500
        };
        granule.has_coarse_factors = bits.flag();
        granule.has_plain_quads = bits.flag();
        (paired <= long[22].into()).then_some(granule)
    }

    pub(super) fn long_bands(&self) -> &'static [u16; 23] {
        &LONG_BANDS[self.rate]
    }

    pub(super) fn short_bands(&self) -> &'static [u16; 14] {
        &SHORT_BANDS[self.rate]
    }
}
