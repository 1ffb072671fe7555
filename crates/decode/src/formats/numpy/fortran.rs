//! Reads an array that is stored with its first axis fastest, and gives its bytes in C order.

use std::io::{self, Cursor, Read};

use super::header::Header;
use crate::shard_file::FileAt;

/// The rows that are gathered in one sweep of the file.
const SLAB_BYTES: usize = 64 << 20;

pub(super) struct Transposed {
    file: FileAt,
    start: u64,
    rows: u64,
    done: u64,
    shape: Vec<usize>,
    row_bytes: usize,
    slab: Cursor<Vec<u8>>,
}

impl Transposed {
    /// `file` stands at the first value.
    pub(super) fn new(file: FileAt, header: &Header, row_bytes: usize) -> Self {
        Self {
            start: file.position,
            file,
            rows: header.rows.unwrap_or(0),
            done: 0,
            shape: header.row_shape.clone(),
            row_bytes,
            slab: Cursor::default(),
        }
    }

    fn sweep(&mut self) -> io::Result<Vec<u8>> {
        let rows = (self.rows - self.done).min((SLAB_BYTES / self.row_bytes).max(1) as u64) as usize;
        let values: usize = self.shape.iter().product();
        let width = self.row_bytes / values;
        let mut slab = vec![0; rows * self.row_bytes];
        let mut run = vec![0; rows * width];
        for stored in 0..values {
            self.file.position = self.start + (stored as u64 * self.rows + self.done) * width as u64;
            self.file.read_exact(&mut run)?;
            let place = self.in_c_order(stored) * width;
            for (row, value) in slab.chunks_mut(self.row_bytes).zip(run.chunks(width)) {
                row[place..place + width].copy_from_slice(value);
            }
        }
        self.done += rows as u64;
        Ok(slab)
    }

    fn in_c_order(&self, stored: usize) -> usize {
        let step = |(place, rest), len: &usize| (place * len + rest % len, rest / len);
        self.shape.iter().fold((0, stored), step).0
    }
}

impl Read for Transposed {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.slab.position() == self.slab.get_ref().len() as u64 && self.done < self.rows {
            self.slab = Cursor::new(self.sweep()?);
        }
        self.slab.read(out)
    }
}
