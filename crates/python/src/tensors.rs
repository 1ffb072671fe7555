//! Hands a pooled buffer to numpy, without copying it.

use std::ffi::c_int;
use std::ptr::null_mut;

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, get_type_object, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use shardfeed_loader::{Dtype, Pooled, Tensor, TensorType};

/// The base of an array. The buffer returns to its pool when the last view of it is gone.
#[pyclass(frozen, module = "shardfeed._native")]
struct Memory(#[allow(dead_code)] Pooled);

pub(crate) struct ArrayType {
    dtype: Py<PyArrayDescr>,
    row: TensorType,
}

impl ArrayType {
    pub(crate) fn new(py: Python<'_>, row: &TensorType) -> PyResult<Self> {
        let name = if row.dtype == Dtype::BF16 {
            "int16"
        } else {
            row.dtype.name
        };
        Ok(Self {
            dtype: PyArrayDescr::new(py, name)?.unbind(),
            row: row.clone(),
        })
    }

    pub(crate) fn array<'py>(&self, py: Python<'py>, tensor: Tensor, rows: usize) -> PyResult<Bound<'py, PyAny>> {
        let Tensor { mut memory, shape } = tensor;
        let sides = shape.unwrap_or_else(|| [&[rows][..], &self.row.shape].concat());
        assert_eq!(
            memory.as_ref().len(),
            sides.iter().product::<usize>() * self.row.dtype.bytes
        );
        let mut strides = match sides[..] {
            [_, channels, height, width] if self.row.channels_last => {
                let items = [height * width * channels, 1, width * channels, channels];
                Some(items.map(|items| (items * self.row.dtype.bytes) as npy_intp))
            }
            _ => None,
        };
        let mut sides: Vec<npy_intp> = sides.into_iter().map(|side| side as npy_intp).collect();
        let data = memory.as_mut().as_mut_ptr();
        let base = Bound::new(py, Memory(memory))?;
        // SAFETY: `data` has the array's bytes, as asserted, is aligned, and either strides stay inside it. It stays in place while `base` lives, and
        // nothing else reads or writes it. Both calls take over the references that they are given.
        unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                get_type_object(py, NpyTypes::PyArray_Type),
                self.dtype.bind(py).clone().into_dtype_ptr(),
                sides.len() as c_int,
                sides.as_mut_ptr(),
                strides.as_mut().map_or(null_mut(), |strides| strides.as_mut_ptr()),
                data.cast(),
                NPY_ARRAY_WRITEABLE,
                null_mut(),
            );
            let array = Bound::from_owned_ptr_or_err(py, array)?;
            if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) < 0 {
                return Err(PyErr::fetch(py));
            }
            Ok(array)
        }
    }
}
