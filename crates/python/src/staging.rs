//! Lends a Loader memory that Python allocated: page-locked buffers, for a GPU to copy from.

use std::sync::Arc;

use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use shardfeed_loader::Memory;

const ALIGNMENT: usize = 64;

struct Part {
    address: usize,
    len: usize,
    _array: Arc<Py<PyArray1<u8>>>,
}

impl Memory for Part {
    fn bytes(&self) -> &[u8] {
        // SAFETY: as below.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the part lies inside `_array`, which it keeps alive. Parts do not overlap, and the allocator has
        // handed the array over.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.len) }
    }
}

/// `allocate(size)` returns a new uint8 array.
pub(crate) fn borrow(allocate: &Bound<'_, PyAny>, count: usize, len: usize) -> PyResult<Vec<Box<dyn Memory>>> {
    let stride = len.next_multiple_of(ALIGNMENT);
    let size = count * stride + ALIGNMENT;
    let array = allocate.call1((size,))?.cast_into::<PyArray1<u8>>()?;
    let start = match array.try_readwrite()?.as_slice_mut()? {
        bytes if bytes.len() >= size => (bytes.as_mut_ptr() as usize).next_multiple_of(ALIGNMENT),
        _ => return Err(PyValueError::new_err("the staging array is too small")),
    };
    let array = Arc::new(array.unbind());
    Ok((0..count)
        .map(|at| {
            Box::new(Part {
                address: start + at * stride,
                len,
                _array: array.clone(),
            }) as _
        })
        .collect())
}
