//! Reads the quantised lines of a granule, each raised to the power 4/3.

use std::sync::LazyLock;

use multiversion::multiversion;

use super::side::Granule;
use super::tables::{ESCAPE_BITS, PAIR_TREES, QUAD_TREE};
use crate::bits::{Bits, highest};

/// Codes up to this long are looked up, and the rare others searched for.
const QUICK_BITS: u32 = 10;
/// Past 15 and the longest escape.
const MAGNITUDES: usize = 15 + (1 << 13);

static BOOKS: LazyLock<Books> = LazyLock::new(Books::new);

struct Books {
    /// By a table's number. Those without a tree stand for zeros.
    pairs: Vec<Option<Tree>>,
    quads: Tree,
    powers: [f32; MAGNITUDES],
}

#[derive(Clone, Copy, Default)]
struct Leaf {
    /// 0 in the quick table where the code is longer.
    length: u8,
    /// With the signs that follow, which is all unless a value escapes.
    signed_length: u8,
    high: u8,
    low: u8,
}

#[derive(Clone)]
struct Tree {
    quick: Box<[Leaf; 1 << QUICK_BITS]>,
    /// With their codes, in the highest bits.
    leaves: Vec<(u64, Leaf)>,
}

impl Tree {
    fn new(listed: &[u16]) -> Self {
        let mut quick = Box::new([Leaf::default(); 1 << QUICK_BITS]);
        let mut leaves = Vec::new();
        let mut code = 0u64;
        for [length, values] in listed.iter().map(|leaf| leaf.to_be_bytes()) {
            let high = values >> 4;
            let low = values & 15;
            let leaf = Leaf {
                length,
                signed_length: length + u8::from(high > 0) + u8::from(low > 0),
                high,
                low,
            };
            if let Some(spare) = QUICK_BITS.checked_sub(length.into()) {
                quick[highest(code, QUICK_BITS) as usize..][..1 << spare].fill(leaf);
            }
            leaves.push((code, leaf));
            code = code.wrapping_add(1 << (64 - length));
        }
        Self { quick, leaves }
    }

    #[inline(always)]
    fn find(&self, word: u64) -> Leaf {
        let leaf = self.quick[highest(word, QUICK_BITS) as usize];
        if leaf.length > 0 { leaf } else { self.search(word) }
    }

    #[cold]
    fn search(&self, word: u64) -> Leaf {
        self.leaves[self.leaves.partition_point(|(code, _)| *code <= word) - 1].1
    }
}

impl Books {
    fn new() -> Self {
        let tree = |table: usize| {
            let first = if table < 16 { table } else { table / 8 * 8 };
            let found = PAIR_TREES.iter().find(|(number, _)| *number == first);
            found.map(|(_, leaves)| Tree::new(leaves))
        };
        Self {
            pairs: (0..32).map(tree).collect(),
            quads: Tree::new(&QUAD_TREE),
            powers: std::array::from_fn(|value| (value as f64).powf(4.0 / 3.0) as f32),
        }
    }

    /// With the highest bit of `word` as its sign, which does no harm to a zero.
    #[inline(always)]
    fn signed(&self, magnitude: usize, word: u64) -> f32 {
        f32::from_bits(self.powers[magnitude].to_bits() | (word >> 32) as u32 & 1 << 31)
    }

    /// Takes a sign from `word` only if it has one.
    #[inline(always)]
    fn take_signed(&self, magnitude: usize, word: &mut u64) -> f32 {
        let line = self.signed(magnitude, *word);
        *word <<= u32::from(magnitude > 0);
        line
    }
}

/// Reads up to the bit `end` into `lines`, which are zeros. `None` if the pairs reach past it.
#[multiversion(targets("x86_64+bmi1+bmi2"))]
pub(super) fn read(mut bits: Bits, end: usize, granule: &Granule, lines: &mut [f32]) -> Option<()> {
    let books = &*BOOKS;
    let mut start = 0;
    for (region_end, table) in granule.region_ends.into_iter().zip(granule.tables) {
        if let Some(tree) = &books.pairs[table] {
            let escape_bits = table.checked_sub(16).map_or(0, |at| ESCAPE_BITS[at]);
            for pair in lines[start..region_end].as_chunks_mut().0 {
                *pair = read_pair(&mut bits, books, tree, escape_bits);
            }
        }
        start = region_end;
    }
    if bits.position > end {
        return None;
    }
    for quad in lines[start..].chunks_mut(4) {
        let mut word = bits.peek();
        let (length, values) = if granule.has_plain_quads {
            (4, highest(!word, 4) as u8)
        } else {
            let leaf = books.quads.find(word);
            (leaf.length.into(), leaf.low)
        };
        bits.skip(length + values.count_ones());
        if bits.position > end {
            break;
        }
        word <<= length;
        for (line, shift) in quad.iter_mut().zip([3, 2, 1, 0]) {
            *line = books.take_signed(usize::from(values >> shift & 1), &mut word);
        }
    }
    Some(())
}

#[inline(always)]
fn read_pair(bits: &mut Bits, books: &Books, tree: &Tree, escape_bits: u32) -> [f32; 2] {
    let mut word = bits.peek();
    let leaf = tree.find(word);
    bits.skip(leaf.signed_length.into());
    word <<= leaf.length;
    if escape_bits == 0 || leaf.high.max(leaf.low) < 15 {
        let high = books.take_signed(leaf.high.into(), &mut word);
        return [high, books.signed(leaf.low.into(), word)];
    }
    let mut pair = [0.0; 2];
    for (line, coded) in pair.iter_mut().zip([leaf.high, leaf.low]) {
        let more = escape_bits * u32::from(coded == 15);
        let magnitude = usize::from(coded) + highest(word, more) as usize;
        word <<= more;
        bits.skip(more);
        *line = books.take_signed(magnitude, &mut word);
    }
    pair
}
