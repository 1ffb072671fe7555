//! A keyed bijection on `0..len`: a Feistel network with cycle walking.

use std::ops::Range;

use sha2::{Digest, Sha256};

const ROUNDS: usize = 8;
/// Halves of a bit or two mix poorly, so tiny datasets walk a larger domain.
const MIN_BITS: u32 = 8;
/// Each round waits for the one before, so several positions go through side by side.
const LANES: usize = 4;

#[derive(Debug, Clone)]
pub struct Permutation {
    len: u64,
    low_bits: u32,
    low_mask: u64,
    high_mask: u64,
    keys: [u64; ROUNDS],
}

impl Permutation {
    /// Seed and epoch are hashed together, so that seed 1 in epoch 0 is not seed 0 in epoch 1.
    pub fn new(len: u64, seed: u64, epoch: u64) -> Self {
        Self::of_part(len, seed, epoch, "", &[])
    }

    /// One of an epoch's several permutations, told apart by its `purpose` and `key`.
    pub(crate) fn of_part(len: u64, seed: u64, epoch: u64, purpose: &str, key: &[u64]) -> Self {
        let mut hasher = Sha256::new_with_prefix(b"shardfeed-order-1").chain_update(purpose);
        [seed, epoch]
            .iter()
            .chain(key)
            .for_each(|part| hasher.update(part.to_le_bytes()));
        let hash = hasher.finalize();
        let words = hash.as_chunks::<8>().0;
        let keys = std::array::from_fn(|round| mix(u64::from_le_bytes(words[round % 4]).wrapping_add(round as u64)));
        let bits = (u64::BITS - len.saturating_sub(1).leading_zeros()).max(MIN_BITS);
        let low_bits = bits / 2;
        Self {
            len,
            low_bits,
            low_mask: (1 << low_bits) - 1,
            high_mask: (1 << (bits - low_bits)) - 1,
            keys,
        }
    }

    /// The sample at `position`, which must be less than `len`.
    pub fn get(&self, position: u64) -> u64 {
        assert!(
            position < self.len,
            "position {position} is outside an epoch of {}",
            self.len
        );
        self.walk(self.encrypt([position])[0])
    }

    /// The samples at `positions`: what `get` gives for each, sooner.
    pub fn get_all(&self, positions: Range<u64>) -> Vec<u64> {
        assert!(
            positions.end <= self.len,
            "position {} is outside an epoch of {}",
            positions.end,
            self.len
        );
        let mut values: Vec<u64> = positions.collect();
        let (groups, rest) = values.as_chunks_mut::<LANES>();
        groups.iter_mut().for_each(|group| *group = self.encrypt(*group));
        rest.iter_mut().for_each(|value| [*value] = self.encrypt([*value]));
        values.iter_mut().for_each(|value| *value = self.walk(*value));
        values
    }

    fn walk(&self, mut value: u64) -> u64 {
        while value >= self.len {
            [value] = self.encrypt([value]);
        }
        value
    }

    fn encrypt<const N: usize>(&self, values: [u64; N]) -> [u64; N] {
        let mut halves = values.map(|value| (value >> self.low_bits, value & self.low_mask));
        for [first, second] in self.keys.as_chunks::<2>().0 {
            halves
                .iter_mut()
                .for_each(|(high, low)| *high ^= mix(*low ^ first) & self.high_mask);
            halves
                .iter_mut()
                .for_each(|(high, low)| *low ^= mix(*high ^ second) & self.low_mask);
        }
        halves.map(|(high, low)| high << self.low_bits | low)
    }
}

/// SplitMix64's finaliser.
pub(crate) fn mix(mut value: u64) -> u64 {
    value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
