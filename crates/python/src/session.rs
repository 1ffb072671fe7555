//! The native half of a `shardfeed.Loader`: a feed, and the loader that reads it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use shardfeed_error::{Error, Result};
use shardfeed_loader::{Cause, Convert, Form, Loader, Options, Seat, Source, TableSource, lock};
use shardfeed_prepare::Opening;
use shardfeed_table::Placement;

use crate::errors::{OrRaise, tell};
use crate::export::Exporter;
use crate::feed::FeedSource;
use crate::pass::{Delivery, Pass};
use crate::staging;
use crate::wait::interruptibly;

#[pyclass(frozen, weakref, module = "shardfeed._native")]
pub(crate) struct Session {
    /// One, or those of a mixture.
    sources: Vec<Arc<FeedSource>>,
    options: Options,
    loader: OnceLock<Arc<Loader>>,
    delivery: Mutex<Option<Arc<Delivery>>>,
    forsaken: AtomicBool,
}

impl Session {
    pub(crate) fn usable(&self) -> Result<&Arc<Loader>> {
        if self.forsaken.load(Relaxed) {
            return Err(Error::usage("a Loader cannot be used in a forked child or a DataLoader worker").with_hint(
                "iterate over it in the process that made it; it has threads of its own and needs no workers",
            ));
        }
        self.loader.get().ok_or_else(|| Error::usage("the Loader is not ready"))
    }

    pub(crate) fn loader(&self, py: Python<'_>) -> PyResult<&Arc<Loader>> {
        self.usable().or_raise(py)
    }

    pub(crate) fn delivery(&self, py: Python<'_>) -> PyResult<Arc<Delivery>> {
        let delivery = lock(&self.delivery).clone();
        delivery.ok_or_else(|| Error::usage("the Loader is closed")).or_raise(py)
    }

    fn stop(&self) {
        self.loader
            .get()
            .map_or_else(|| self.sources.iter().for_each(|source| source.close()), |loader| loader.close());
    }
}

#[pymethods]
impl Session {
    /// Does not wait. `options` is the loader's, as JSON.
    #[new]
    fn new(
        py: Python<'_>,
        sources: Vec<Vec<String>>,
        keywords: Vec<(String, String)>,
        tokenizer_files: Vec<(String, Vec<u8>)>,
        socket: Option<PathBuf>,
        options: &str,
    ) -> PyResult<Self> {
        let options: Options =
            serde_json::from_str(options).map_err(|cause| Error::usage(cause.to_string())).or_raise(py)?;
        let columns = options.columns.clone().filter(|columns| !columns.is_empty());
        let (split, lazy) = (options.split.clone(), options.windowed.is_some() && !options.resident);
        let opening = Opening { sources: Vec::new(), options: keywords, tokenizer_files, split, columns, lazy };
        let open = |sources| shardfeed_daemon::open(Opening { sources, ..opening.clone() }, socket.clone());
        let sources = sources.into_iter().map(|sources| open(sources).map(|feed| Arc::new(FeedSource(feed))));
        Ok(Self {
            sources: sources.collect::<Result<_>>().or_raise(py)?,
            options,
            loader: OnceLock::new(),
            delivery: Mutex::default(),
            forsaken: AtomicBool::new(false),
        })
    }

    /// Waits until the split is counted, and calls `waiting(seconds, cause)` now and then meanwhile.
    fn prepare(&self, py: Python<'_>, waiting: &Bound<'_, PyAny>) -> PyResult<()> {
        let since = Instant::now();
        let counted = self.sources.iter().map(|source| {
            let feed = source.0.clone();
            let meanwhile = || waiting.call1((since.elapsed().as_secs_f64(), source.cause().name())).map(drop);
            Ok(Source { tables: source.clone(), manifest: interruptibly(py, move || feed.manifest(), meanwhile)? })
        });
        let loader = Loader::new(&counted.collect::<PyResult<Vec<_>>>()?, self.options.clone()).or_raise(py)?;
        tell(py, self.loader.get_or_init(|| Arc::new(loader)).take_notices())
    }

    /// Chooses what batches become: `wrap` is called on each numpy array, and `uploader` takes them to a device.
    fn deliver_by(&self, py: Python<'_>, wrap: Option<Py<PyAny>>, uploader: Option<Py<PyAny>>) -> PyResult<()> {
        let loader = self.loader(py)?;
        let exporter = match self.options.form {
            Form::Arrow => Exporter::record_batches(py, &loader.schema())?,
            Form::Tensors | Form::Narrow => Exporter::dicts(py, loader.outputs(), wrap)?,
        };
        let _earlier = lock(&self.delivery).replace(Arc::new(Delivery::new(exporter, uploader)));
        Ok(())
    }

    /// `seat` is the rank, the world size and the ranks that share these CPUs. `allocate` gives staging memory.
    fn start(
        &self,
        py: Python<'_>,
        seat: (u64, u64, usize),
        threads: Option<usize>,
        placement: Option<(usize, Vec<usize>)>,
        allocate: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let ((rank, world_size, neighbours), placement) =
            (seat, placement.map(|(node, cpus)| Placement { node, cpus }));
        let settle = Arc::new(move || placement.iter().for_each(Placement::settle));
        let mut raised = None;
        let started = self.loader(py)?.start(&Seat { rank, world_size, neighbours, threads, settle }, |count, len| {
            allocate.map_or(Ok(Vec::new()), |allocate| staging::borrow(allocate, count, len)).map_err(|exception| {
                raised = Some(exception);
                Error::other("cannot allocate staging memory")
            })
        });
        raised.map_or_else(|| started.or_raise(py), Err)
    }

    /// The tensor columns, and what is left for a device to do to each.
    fn tensors<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let tensors = self.loader(py)?.columns().iter().filter_map(|output| Some((output, output.tensor.as_ref()?)));
        let described = tensors.map(|(output, row)| {
            let column = PyDict::new(py);
            column.set_item("name", output.field.name())?;
            column.set_item("dtype", row.dtype.name)?;
            column.set_item("shape", &row.shape)?;
            match &output.deferred {
                Convert::Copy => {}
                Convert::Widen(_) => column.set_item("widen", true)?,
                Convert::Normalize(by) => column.set_item("normalize", (&by.mean, &by.std))?,
            }
            Ok(column)
        });
        described.collect()
    }

    /// Samples in file order, as numpy arrays.
    fn read<'py>(&self, py: Python<'py>, start: u64, stop: u64) -> PyResult<Bound<'py, PyAny>> {
        let loader = self.loader(py)?.clone();
        let exporter = Exporter::dicts(py, loader.columns(), None)?;
        exporter.export(py, interruptibly(py, move || loader.read(start..stop), || Ok(()))?)
    }

    fn new_pass(this: Py<Self>, py: Python<'_>) -> PyResult<Pass> {
        let id = this.get().loader(py)?.new_pass().or_raise(py)?;
        Ok(Pass { session: this, id })
    }

    fn steps(&self, py: Python<'_>) -> PyResult<u64> {
        self.loader(py)?.steps().or_raise(py)
    }

    fn samples(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.loader(py)?.stream().samples)
    }

    fn fingerprint(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.loader(py)?.stream().fingerprint)
    }

    fn epoch(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.loader(py)?.epoch())
    }

    fn in_pass(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.loader(py)?.in_pass())
    }

    fn valid_rows(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.loader(py)?.valid_rows())
    }

    fn set_epoch(&self, py: Python<'_>, epoch: u64) -> PyResult<()> {
        self.loader(py).map(|loader| loader.set_epoch(epoch))
    }

    fn seek(&self, py: Python<'_>, step: u64) -> PyResult<()> {
        self.loader(py)?.seek(step).or_raise(py)
    }

    fn state(&self, py: Python<'_>) -> PyResult<String> {
        Ok(serde_json::json!(self.loader(py)?.state()).to_string())
    }

    fn restore(&self, py: Python<'_>, state: &str) -> PyResult<()> {
        let state = serde_json::from_str(state).map_err(|cause| {
            Error::usage(format!("this is not a Loader's state: {cause}"))
                .with_hint("pass what `state_dict()` returned")
        });
        self.loader(py)?.restore(&state.or_raise(py)?).or_raise(py)
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (stats, dict, waits) = (self.loader(py)?.stats(), PyDict::new(py), PyDict::new(py));
        let per_second = |amount: f64| if stats.seconds > 0.0 { amount / stats.seconds } else { 0.0 };
        Cause::ALL.iter().zip(stats.waited).try_for_each(|(cause, seconds)| waits.set_item(cause.name(), seconds))?;
        dict.set_item("mode", self.sources[0].0.mode())?;
        dict.set_item("batches", stats.batches)?;
        dict.set_item("samples", stats.samples)?;
        dict.set_item("seconds", stats.seconds)?;
        dict.set_item("samples_per_second", per_second(stats.samples as f64))?;
        dict.set_item("wait_share", per_second(stats.waited.iter().sum()).min(1.0))?;
        dict.set_item("wait_seconds", waits)?;
        Ok(dict)
    }

    fn close(&self, py: Python<'_>) {
        if !self.forsaken.load(Relaxed) {
            py.detach(|| self.stop());
            let _delivery = lock(&self.delivery).take();
        }
    }

    /// In a forked child, where the Loader's threads do not exist: lets go of its sockets, locks and tables.
    fn forsake(&self) {
        if !self.forsaken.swap(true, Relaxed) {
            self.sources.iter().for_each(|source| source.forsake());
            self.loader.get().iter().for_each(|loader| loader.forsake());
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if *self.forsaken.get_mut() {
            std::mem::forget((self.sources.clone(), self.loader.take(), std::mem::take(&mut self.delivery)));
        } else {
            self.stop();
        }
    }
}
