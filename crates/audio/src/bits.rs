//! Reads bits, the highest of each byte first. Past the end there are zeros, so the caller checks once, afterwards.

#[derive(Clone, Copy)]
pub(crate) struct Bits<'a> {
    bytes: &'a [u8],
    pub position: usize,
}

impl<'a> Bits<'a> {
    /// The least that `peek` gives.
    pub(crate) const PEEKED: u32 = 57;

    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    pub(crate) fn has_overrun(&self) -> bool {
        self.position > 8 * self.bytes.len()
    }

    /// The next bit is the highest.
    #[inline(always)]
    pub(crate) fn peek(&self) -> u64 {
        let at = self.position / 8;
        let word = match self.bytes.get(at..at + 8).and_then(<[u8]>::first_chunk) {
            Some(bytes) => u64::from_be_bytes(*bytes),
            None => last_word(self.bytes, at),
        };
        word << (self.position % 8)
    }

    #[inline(always)]
    pub(crate) fn skip(&mut self, count: u32) {
        self.position += count as usize;
    }

    /// Up to 32.
    #[inline(always)]
    pub(crate) fn read(&mut self, count: u32) -> u32 {
        let value = highest(self.peek(), count);
        self.skip(count);
        value as u32
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.read(1) == 1
    }

    #[inline(always)]
    pub(crate) fn signed(&mut self, count: u32) -> i64 {
        let word = self.peek() as i64;
        self.skip(count);
        if count == 0 { 0 } else { word >> (64 - count) }
    }

    /// The zeros before the next 1, which is passed too.
    #[inline(always)]
    pub(crate) fn unary(&mut self) -> u64 {
        let mut zeros = 0;
        while self.peek().leading_zeros() >= Self::PEEKED && !self.has_overrun() {
            self.skip(Self::PEEKED);
            zeros += u64::from(Self::PEEKED);
        }
        let rest = self.peek().leading_zeros();
        self.skip(rest + 1);
        zeros + u64::from(rest)
    }
}

/// `count` may be 0.
#[inline(always)]
pub(crate) fn highest(word: u64, count: u32) -> u64 {
    word >> 1 >> (63 - count)
}

#[cold]
fn last_word(bytes: &[u8], at: usize) -> u64 {
    let rest = bytes.get(at..).unwrap_or_default();
    let mut word = [0; 8];
    word[..rest.len()].copy_from_slice(rest);
    u64::from_be_bytes(word)
}
