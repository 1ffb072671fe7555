//! Buffers that come back when the user lets go of a batch.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use arrow_buffer::MutableBuffer;

use crate::sync::lock;

/// Bytes aligned to 64, for one holder at a time.
pub trait Memory: Send + Sync {
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];
}

impl Memory for MutableBuffer {
    fn bytes(&self) -> &[u8] {
        self.as_slice()
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self.as_slice_mut()
    }
}

/// The free buffers of one column. Taking never waits for a buffer: an empty pool allocates.
pub(crate) struct Pool {
    free: Mutex<Vec<Box<dyn Memory>>>,
    /// 0 if each batch has a size of its own.
    buffer_bytes: usize,
    /// How many of the pool's own allocations it keeps.
    kept: usize,
    /// The buffers were lent to the pool, and must all come back to it.
    lent: bool,
    /// A forked child may find the lock held by a thread that it does not have.
    process: u32,
}

impl Pool {
    pub(crate) fn new(buffer_bytes: usize, kept: usize, lent: Vec<Box<dyn Memory>>) -> Arc<Self> {
        let is_lent = !lent.is_empty();
        let process = std::process::id();
        Arc::new(Self {
            free: Mutex::new(lent),
            buffer_bytes,
            kept,
            lent: is_lent,
            process,
        })
    }

    /// The bytes are left over from an earlier batch.
    pub(crate) fn take(self: &Arc<Self>, len: usize) -> Pooled {
        // The last one in is the likeliest to be in the processor's cache.
        let reused = lock(&self.free).pop().filter(|memory| memory.bytes().len() >= len);
        let home = if reused.is_none() && self.lent {
            Weak::new()
        } else {
            Arc::downgrade(self)
        };
        // A little to spare lets most later batches fit.
        let bytes = if self.buffer_bytes == 0 {
            len + len / 8
        } else {
            self.buffer_bytes
        };
        let memory = reused.unwrap_or_else(|| Box::new(MutableBuffer::from_len_zeroed(bytes)));
        Pooled {
            memory: Some(memory),
            len,
            home,
        }
    }

    fn give_back(&self, memory: Box<dyn Memory>) {
        let mut free = match self.free.try_lock() {
            Ok(free) => free,
            Err(_) if self.process == std::process::id() => lock(&self.free),
            Err(_) => return,
        };
        if self.lent || free.len() < self.kept {
            free.push(memory);
        }
    }
}

/// A buffer on loan. It may outlive its pool.
pub struct Pooled {
    /// `None` only while dropping.
    memory: Option<Box<dyn Memory>>,
    len: usize,
    home: Weak<Pool>,
}

impl AsRef<[u8]> for Pooled {
    fn as_ref(&self) -> &[u8] {
        self.memory.as_ref().map_or(&[], |memory| &memory.bytes()[..self.len])
    }
}

impl AsMut<[u8]> for Pooled {
    fn as_mut(&mut self) -> &mut [u8] {
        self.memory
            .as_mut()
            .map_or(&mut [], |memory| &mut memory.bytes_mut()[..self.len])
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if let (Some(pool), Some(memory)) = (self.home.upgrade(), self.memory.take()) {
            pool.give_back(memory);
        }
    }
}

impl fmt::Debug for Pooled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pooled({} bytes)", self.len)
    }
}
