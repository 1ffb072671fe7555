//! Reads a block's coefficients, or just passes over them.

/// Codes up to this long take one look. A value's first bit, its sign, counts as part of the code.
const QUICK_BITS: u32 = 11;
const LONGEST_CODE: u32 = 17;
/// So that two symbols always fit in the bits that one refill gives.
const MAX_VALUE_BITS: u8 = 11;
/// How far the end-of-block symbol moves: past any place that a coefficient can have.
const END_OF_BLOCK: u8 = 128;

#[derive(Clone, Copy, Default)]
struct Symbol {
    /// Of the code and the value together. 0 for a code that is not in the quick table.
    bits: u8,
    /// Places in zigzag order.
    advance: u8,
    /// Those bits as a number, less this, are the value.
    bias: i16,
}

pub(super) struct Huffman {
    quick: Box<[Symbol; 1 << QUICK_BITS]>,
    /// The longer codes in order, each with the first bits that lie beyond it.
    slow: Vec<(u32, Symbol)>,
}

impl Huffman {
    /// `counts` are the codes of each length.
    pub(super) fn new(counts: &[u8; 16], symbols: &[u8], is_ac: bool) -> Option<Self> {
        let mut table = Self {
            quick: Box::new([Symbol::default(); _]),
            slow: Vec::new(),
        };
        let lengths = (1..)
            .zip(counts)
            .flat_map(|(len, count): (u8, _)| std::iter::repeat_n(len, usize::from(*count)));
        let mut next = 0u32;
        for (len, &symbol) in lengths.zip(symbols) {
            let (zeros, value_bits) = if is_ac { (symbol >> 4, symbol & 15) } else { (0, symbol) };
            let advance = if value_bits == 0 && zeros != 15 {
                END_OF_BLOCK
            } else {
                zeros + 1
            };
            if value_bits > MAX_VALUE_BITS || next >= 1 << LONGEST_CODE {
                return None;
            }
            let code = next >> (LONGEST_CODE - u32::from(len)) << value_bits;
            // The lower half of the values are the negative ones.
            let biases = [code + (1 << value_bits) - 1, code];
            let len = u32::from(len + value_bits.min(1));
            for bias in &biases[usize::from(value_bits == 0)..] {
                let symbol = Symbol {
                    bits: len as u8 + value_bits.saturating_sub(1),
                    advance,
                    bias: *bias as i16,
                };
                let first = next;
                next += 1 << (LONGEST_CODE - len);
                let place = |code: u32| (code >> (LONGEST_CODE - QUICK_BITS)) as usize;
                if len <= QUICK_BITS {
                    table.quick[place(first)..place(next)].fill(symbol);
                } else {
                    table.slow.push((next, symbol));
                }
            }
        }
        Some(table)
    }

    #[cold]
    fn look_further(&self, code: u32) -> Option<Symbol> {
        self.slow
            .get(self.slow.partition_point(|(beyond, _)| *beyond <= code))
            .map(|(_, symbol)| *symbol)
    }
}

pub(super) struct Bits<'a> {
    data: &'a [u8],
    next_byte: usize,
    /// The next bits, from the top.
    buffer: u64,
    buffered: u32,
}

impl<'a> Bits<'a> {
    #[inline(always)]
    pub(super) fn new(data: &'a [u8], start: usize) -> Self {
        Self {
            data,
            next_byte: start,
            buffer: 0,
            buffered: 0,
        }
    }

    /// Where the first byte lies of which no bit has been taken.
    #[inline(always)]
    pub(super) fn position(&self) -> usize {
        self.next_byte - self.buffered as usize / 8
    }

    /// Leaves at least 56 bits, with no branch that depends on how many there were.
    #[inline(always)]
    fn refill(&mut self) -> Option<()> {
        self.buffer |= u64::from_be_bytes(*self.data.get(self.next_byte..)?.first_chunk()?) >> self.buffered;
        self.next_byte += (63 - self.buffered as usize) / 8;
        self.buffered |= 56;
        Some(())
    }

    /// How far the next symbol moves, and its value.
    #[inline(always)]
    fn take(&mut self, table: &Huffman) -> Option<(u8, i16)> {
        let mut symbol = table.quick[(self.buffer >> (64 - QUICK_BITS)) as usize];
        if symbol.bits == 0 {
            symbol = table.look_further((self.buffer >> (64 - LONGEST_CODE)) as u32)?;
        }
        let coded = self.buffer.wrapping_shr(64 - u32::from(symbol.bits)) as i16;
        self.buffer <<= symbol.bits;
        self.buffered -= u32::from(symbol.bits);
        Some((symbol.advance, coded.wrapping_sub(symbol.bias)))
    }

    /// Returns the difference from the last block's first coefficient, and gives `put` each other one with its place in
    /// zigzag order. Where `put` does nothing, no value is worked out.
    #[inline(always)]
    pub(super) fn block(&mut self, dc: &Huffman, ac: &Huffman, mut put: impl FnMut(u8, i16)) -> Option<i16> {
        self.refill()?;
        let difference = self.take(dc)?.1;
        let mut place = 0;
        let mut goes_on = |bits: &mut Self| {
            let (advance, value) = bits.take(ac)?;
            place += advance;
            put(place, value);
            Some(place < 63)
        };
        while goes_on(self)? && self.refill().and_then(|()| goes_on(self))? {}
        (place == 63 || place >= END_OF_BLOCK).then_some(difference)
    }
}
