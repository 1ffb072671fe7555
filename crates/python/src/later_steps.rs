//! Native image steps that follow a callable of the user's.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use shardfeed_loader::SampleKey;

use crate::errors::{OrRaise, read};
use crate::tensors::ArrayType;

#[pyclass(frozen, module = "shardfeed._native")]
pub(crate) struct LaterSteps(shardfeed_loader::LaterSteps);

#[pymethods]
impl LaterSteps {
    /// `steps` is a `Transform`, and `config` a `LoaderConfig`.
    #[new]
    fn new(name: String, steps: &Bound<'_, PyAny>, run: usize, config: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(shardfeed_loader::LaterSteps::new(
            name,
            read(steps)?,
            run,
            &read(config)?,
        )))
    }

    /// `bytes` are uint8 planes of this `shape`, or with none an encoded image. Returns an array and its type's name.
    fn apply<'py>(
        &self,
        py: Python<'py>,
        bytes: PyReadonlyArray1<u8>,
        shape: Option<[usize; 3]>,
        epoch: u64,
        key: (usize, u64, u64),
    ) -> PyResult<(Bound<'py, PyAny>, &'static str)> {
        let key = SampleKey {
            source: key.0,
            sample: key.1,
            repeat: key.2,
        };
        let (row, tensor) = self.0.apply(bytes.as_slice()?, shape, epoch, key).or_raise(py)?;
        Ok((
            ArrayType::new(py, &row)?.array(py, tensor, 1)?.get_item(0)?,
            row.dtype.name,
        ))
    }
}
