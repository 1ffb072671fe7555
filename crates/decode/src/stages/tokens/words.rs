//! Remembers the ids of words, in front of the tokenizer's model.
//!
//! The model has such a cache too, but a smaller one that it reads a word at a time, waiting for memory at each. Here
//! the entries for a run of words are prefetched together, so that the waits overlap.

use memmap2::{Advice, MmapMut};
use tokenizers::pipeline::Span;

use super::tokenizer::Cause;

const KEY_BYTES: usize = 16;
const ENTRY_BYTES: usize = 32;
const MAX_IDS: usize = 4;
/// The last id shares its word with the count.
const COUNT_SHIFT: u32 = 28;
const RUN: usize = 128;

/// Masks for each length. The last stands for all that are too long, which then have a key that no entry has.
const MASKS: [u128; KEY_BYTES + 1] = {
    let mut masks = [0; KEY_BYTES + 1];
    let mut len = 0;
    while len < KEY_BYTES {
        masks[len] = (1 << (8 * len)) - 1;
        len += 1;
    }
    masks
};

/// A key, then `MAX_IDS` ids. The key is the word itself with its length in the top byte, so a hit is never a guess.
/// All zeros is the empty word, which has no ids.
type Entry = [u8; ENTRY_BYTES];

pub(super) struct WordCache {
    /// Mapped, so that it can ask for huge pages: reads all over it would otherwise wait on the page tables.
    entries: MmapMut,
    /// The text, with room to read a whole key at its last byte.
    padded: Vec<u8>,
}

impl WordCache {
    /// `slots` is a power of two.
    pub(super) fn new(slots: usize) -> std::io::Result<Self> {
        let entries = MmapMut::map_anon(slots * ENTRY_BYTES)?;
        // Only advice, which some kernels do not take.
        let _ = entries.advise(Advice::HugePage);
        Ok(Self {
            entries,
            padded: Vec::new(),
        })
    }

    /// Appends the ids of `words`. `model` appends those of a word that is not remembered.
    pub(super) fn encode(
        &mut self,
        text: &str,
        words: &[Span],
        out: &mut Vec<u32>,
        mut model: impl FnMut(Span, &mut Vec<u32>) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        self.padded.clear();
        self.padded.extend_from_slice(text.as_bytes());
        self.padded.extend_from_slice(&[0; KEY_BYTES]);
        let entries: &mut [Entry] = self.entries.as_chunks_mut().0;
        let mut keys = [0; RUN];
        let mut slots = [0; RUN];
        let mut ids = [0; RUN * MAX_IDS];
        for run in words.chunks(RUN) {
            for (at, word) in run.iter().enumerate() {
                let len = ((word.end - word.start) as usize).min(KEY_BYTES);
                let bytes = self.padded[word.start as usize..]
                    .first_chunk()
                    .copied()
                    .unwrap_or_default();
                keys[at] = u128::from_le_bytes(bytes) & MASKS[len] | (len as u128) << 120;
                slots[at] = hash(keys[at]) & (entries.len() - 1);
                prefetch(&entries[slots[at]]);
            }
            let mut len = 0;
            for (at, word) in run.iter().enumerate() {
                let (key, known) = entries[slots[at]].split_at(KEY_BYTES);
                if key == keys[at].to_le_bytes() {
                    let [a, b, c, last] = std::array::from_fn(|at| u32::from_le_bytes(known.as_chunks().0[at]));
                    ids[len..][..MAX_IDS].copy_from_slice(&[a, b, c, last % (1 << COUNT_SHIFT)]);
                    len += (last >> COUNT_SHIFT) as usize;
                    continue;
                }
                out.extend_from_slice(&ids[..std::mem::take(&mut len)]);
                let start = out.len();
                model(*word, out)?;
                remember(&mut entries[slots[at]], keys[at], &out[start..]);
            }
            out.extend_from_slice(&ids[..len]);
        }
        Ok(())
    }
}

#[allow(unsafe_code, unused_variables)]
fn prefetch(entry: &Entry) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch changes nothing that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(entry.as_ptr().cast());
    }
}

fn hash(key: u128) -> usize {
    let mixed = u128::from(key as u64 ^ 0x9e37_79b9_7f4a_7c15) * u128::from((key >> 64) as u64 ^ 0xd6e8_feb8_6659_fd93);
    (((mixed >> 64) ^ mixed) as u64 >> 20) as usize
}

fn remember(entry: &mut Entry, key: u128, ids: &[u32]) {
    if (key >> 120) < KEY_BYTES as u128 && ids.len() <= MAX_IDS && ids.iter().all(|id| id >> COUNT_SHIFT == 0) {
        let packed = ids.iter().rfold(0, |packed, id| packed << 32 | u128::from(*id));
        entry[..KEY_BYTES].copy_from_slice(&key.to_le_bytes());
        entry[KEY_BYTES..].copy_from_slice(&(packed | (ids.len() as u128) << (96 + COUNT_SHIFT)).to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remembered_words_give_the_ids_of_the_model() {
        let mut random = fastrand::Rng::with_seed(1);
        let model = |word: &str| {
            word.bytes()
                .step_by(2)
                .map(|byte| u32::from(byte) << (word.len() % 24))
                .collect::<Vec<_>>()
        };
        for slots in [1, 16, 4096] {
            let mut cache = WordCache::new(slots).unwrap();
            for _ in 0..200 {
                let mut text = String::new();
                let mut words = Vec::new();
                let mut expected = Vec::new();
                for _ in 0..random.usize(..200) {
                    let start = text.len();
                    let letter = ['a', '\0', 'é'][random.usize(..3)];
                    text.extend((0..random.usize(..20)).map(|_| if random.u8(..8) == 0 { '\0' } else { letter }));
                    words.push(Span::new(start as u32, text.len() as u32));
                    expected.extend(model(&text[start..]));
                }
                let mut ids = Vec::new();
                let encode = |word: Span, out: &mut Vec<u32>| {
                    out.extend(model(&text[word.range()]));
                    Ok(())
                };
                cache.encode(&text, &words, &mut ids, encode).unwrap();
                assert_eq!(ids, expected);
            }
        }
    }
}
