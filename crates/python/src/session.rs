//! The native half of a `shardfeed.Loader`: a feed, and the loader that reads it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use shardfeed_error::{Error, Result};
use shardfeed_feed::{Feed, Forecast, WaitCause};
use shardfeed_loader::{Batch, Detail, Form, Loader, LoaderConfig, Output, RankInfo, SampleKey, lock};
use shardfeed_order::{Position, State};
use shardfeed_prepare::{Options, Request, TokenizerFiles};
use shardfeed_table::Placement;

use crate::arrow::Importer;
use crate::delivery::Delivery;
use crate::errors::{OrRaise, read, tell};
use crate::export::Exporter;
use crate::wait::interruptibly;
use crate::{fork, log, reports, staging};

/// Its names, its options, and the place of its tokenizer's files.
type Source = (Vec<String>, Vec<(String, String)>, usize);

#[pyclass(frozen, weakref, module = "shardfeed._native")]
pub(crate) struct Session {
    feed: Arc<dyn Feed>,
    config: LoaderConfig,
    loader: OnceLock<Arc<Loader>>,
    delivery: Mutex<Option<Arc<Delivery>>>,
    is_forked: AtomicBool,
}

impl Session {
    pub(crate) fn usable(&self) -> Result<&Arc<Loader>> {
        if self.is_forked.load(Relaxed) {
            return Err(
                Error::usage("a Loader cannot be used in a forked child or a DataLoader worker").with_hint(
                    "iterate over it in the process that made it; it has threads of its own and needs no workers",
                ),
            );
        }
        self.loader.get().ok_or_else(|| Error::usage("the Loader is not ready"))
    }

    pub(crate) fn loader(&self, py: Python<'_>) -> PyResult<&Arc<Loader>> {
        self.usable().or_raise(py)
    }

    pub(crate) fn delivery(&self, py: Python<'_>) -> PyResult<Arc<Delivery>> {
        let delivery = lock(&self.delivery).clone();
        delivery
            .ok_or_else(|| Error::usage("the Loader is closed"))
            .or_raise(py)
    }

    fn gather_apart<'py>(
        &self,
        py: Python<'py>,
        gather: impl FnOnce(&Loader) -> Result<Batch> + Send + 'static,
    ) -> PyResult<Bound<'py, PyAny>> {
        let loader = self.loader(py)?.clone();
        let exporter = Exporter::dicts(py, loader.columns().or_raise(py)?, &HashMap::new())?;
        exporter.export(py, interruptibly(py, move || gather(&loader), || Ok(()))?)
    }

    /// For work that may wait for tables. Its warnings are given as they come.
    fn waiting<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Loader) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let loader = self.loader(py)?;
        let working = loader.clone();
        let warn = || tell(py, loader.take_notices());
        let outcome = interruptibly(py, move || work(&working), warn)?;
        warn().map(|()| outcome)
    }

    fn stop(&self) {
        match self.loader.get() {
            Some(loader) => loader.close(),
            None => self.feed.close(),
        }
    }
}

#[pymethods]
impl Session {
    /// Does not wait. `config` is a `LoaderConfig`.
    #[new]
    fn new(
        py: Python<'_>,
        sources: Vec<Source>,
        tokenizers: Vec<Vec<(String, Vec<u8>)>>,
        socket: Option<PathBuf>,
        config: &Bound<'_, PyAny>,
        indices: Option<PyReadonlyArray1<u64>>,
    ) -> PyResult<Self> {
        log::start();
        shardfeed_cli::warn_of_unknown_variables();
        log::flush(py)?;
        let mut config: LoaderConfig = read(config)?;
        config.order.indices = indices.map(|numbers| numbers.as_array().iter().copied().collect());
        config.check().or_raise(py)?;
        let columns = config.stored_columns().filter(|columns| !columns.is_empty());
        let tokenizers: Vec<_> = tokenizers.into_iter().map(TokenizerFiles::new).collect();
        let request = |(at, (sources, keywords, tokenizer)): (usize, Source)| {
            Ok(Request {
                sources,
                options: Options::from_keywords(keywords)?,
                manifest: None,
                tokenizer_files: tokenizers.get(tokenizer).cloned().unwrap_or_default(),
                split: config.split_of(at).to_owned(),
                columns: columns.clone(),
            })
        };
        let requests: Result<_> = sources.into_iter().enumerate().map(request).collect();
        let requests = requests.or_raise(py)?;
        Ok(Self {
            feed: shardfeed_daemon::open(requests, config.scope(), socket).or_raise(py)?,
            config,
            loader: OnceLock::new(),
            delivery: Mutex::default(),
            is_forked: AtomicBool::new(false),
        })
    }

    /// Waits until the split is counted, and calls `waiting(seconds, cause, progress)` now and then meanwhile.
    fn prepare(&self, py: Python<'_>, waiting: &Bound<'_, PyAny>) -> PyResult<()> {
        let since = Instant::now();
        let feed = self.feed.clone();
        let mut forecast = Forecast::default();
        let meanwhile = || {
            let progress = forecast.describe(self.feed.progress(), Instant::now());
            waiting
                .call1((since.elapsed().as_secs_f64(), self.feed.cause().name(), progress))
                .map(drop)
        };
        let config = self.config.clone();
        let loader = interruptibly(
            py,
            move || Loader::new(feed.clone(), &feed.manifests()?, config),
            meanwhile,
        )?;
        tell(py, self.loader.get_or_init(|| Arc::new(loader)).take_notices())
    }

    fn knows_columns(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.loader(py)?.knows_columns())
    }

    /// Waits for a rank's first window, if no manifest has said what the columns are.
    fn learn_columns(&self, py: Python<'_>, rank: u64, world_size: u64) -> PyResult<()> {
        self.waiting(py, move |loader| loader.learn_columns(rank, world_size))
    }

    /// Chooses what batches become. `wraps` has a function for the numpy arrays of each type that needs one, and
    /// `uploader` takes batches to a device.
    fn deliver_by(
        &self,
        py: Python<'_>,
        wraps: HashMap<String, Py<PyAny>>,
        uploader: Option<Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let loader = self.loader(py)?;
        let exporter = match self.config.form {
            Form::Arrow => Exporter::record_batches(py, &*loader.schema().or_raise(py)?)?,
            Form::Tensors | Form::Narrow => Exporter::dicts(py, loader.outputs().or_raise(py)?, &wraps)?,
        };
        let delivery = Arc::new(Delivery::new(exporter, uploader)?);
        let _earlier = lock(&self.delivery).replace(delivery);
        Ok(())
    }

    /// `rank_info` is the rank, the world size, the ranks on this node and those that share these CPUs. The threads lower
    /// their priority by `niceness`. `allocate` gives staging memory.
    fn start(
        &self,
        py: Python<'_>,
        rank_info: (u64, u64, usize, usize),
        threads: Option<usize>,
        placement: Option<(usize, Vec<usize>)>,
        niceness: i32,
        allocate: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (rank, world_size, neighbours, sharing_cpus) = rank_info;
        let placement = placement.map(|(node, cpus)| Placement { node, cpus });
        let settle = Arc::new(move || {
            if let Some(placement) = &placement {
                placement.settle();
            }
            // On Linux it applies to this thread alone. It affects only speed, so a sandbox may refuse.
            let _ = rustix::process::nice(niceness);
        });
        let rank_info = RankInfo {
            rank,
            world_size,
            neighbours,
            sharing_cpus,
            threads,
            group: self.delivery(py)?.group(),
            settle,
        };
        let mut raised = None;
        let started = self.loader(py)?.start(&rank_info, |count, len| {
            allocate
                .map_or(Ok(Vec::new()), |allocate| staging::borrow(allocate, count, len))
                .map_err(|exception| {
                    raised = Some(exception);
                    Error::other("cannot allocate staging memory")
                })
        });
        raised.map_or_else(|| started.or_raise(py), Err)
    }

    /// As JSON: each column, its type if it is a tensor, and what is left for a device to do to it.
    fn columns(&self, py: Python<'_>) -> PyResult<String> {
        Ok(describe(self.loader(py)?.columns().or_raise(py)?))
    }

    /// The same for a step's batch, which under `resident` holds only numbers of samples.
    fn staged_columns(&self, py: Python<'_>) -> PyResult<String> {
        Ok(describe(self.loader(py)?.outputs().or_raise(py)?))
    }

    /// Samples in file order, as numpy arrays.
    fn read<'py>(&self, py: Python<'py>, start: u64, stop: u64) -> PyResult<Bound<'py, PyAny>> {
        self.gather_apart(py, move |loader| loader.read(start..stop))
    }

    /// The batch at an epoch and offset once more, as numpy arrays, with the rows `on_cpu` decoded here.
    fn gather_again<'py>(
        &self,
        py: Python<'py>,
        position: (u64, u64),
        on_cpu: Vec<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.gather_apart(py, move |loader| {
            loader.gather_again(
                Position {
                    epoch: position.0,
                    offset: position.1,
                },
                &on_cpu,
            )
        })
    }

    /// Any samples, as a step's batch is delivered. `draw` keys their random steps.
    fn take<'py>(&self, py: Python<'py>, samples: Vec<u64>, draw: u64) -> PyResult<Bound<'py, PyAny>> {
        let loader = self.loader(py)?.clone();
        let delivery = self.delivery(py)?;
        let batch = match py.detach(|| loader.try_take(&samples, draw)).or_raise(py)? {
            Some(batch) => batch,
            None => interruptibly(py, move || loader.take(&samples, draw), || Ok(()))?,
        };
        tell(py, self.loader(py)?.take_notices())?;
        delivery.exporter.export(py, batch)
    }

    /// From this sample to the end of its block, as a step's batch is delivered.
    fn read_block<'py>(&self, py: Python<'py>, first: u64) -> PyResult<Bound<'py, PyAny>> {
        let loader = self.loader(py)?.clone();
        self.delivery(py)?
            .exporter
            .export(py, interruptibly(py, move || loader.read_block(first), || Ok(()))?)
    }

    /// The source, the number and the repeat of each sample of the batch at an epoch and offset.
    fn keys_at(&self, py: Python<'_>, position: (u64, u64)) -> PyResult<Vec<(usize, u64, u64)>> {
        let keys = self
            .loader(py)?
            .keys_at(Position {
                epoch: position.0,
                offset: position.1,
            })
            .or_raise(py)?;
        Ok(keys
            .into_iter()
            .map(|key| (key.source, key.sample, key.repeat))
            .collect())
    }

    /// Names a sample's file and row.
    fn describe(&self, py: Python<'_>, key: (usize, u64, u64)) -> PyResult<Option<String>> {
        Ok(self.loader(py)?.describe(SampleKey {
            source: key.0,
            sample: key.1,
            repeat: key.2,
        }))
    }

    /// The columns that the user gets, with their types.
    fn types(&self, py: Python<'_>) -> PyResult<Vec<(String, String)>> {
        let shown = self
            .loader(py)?
            .columns()
            .or_raise(py)?
            .iter()
            .filter(|output| !output.is_internal);
        Ok(shown
            .map(|output| (output.name().to_owned(), output.describe_type()))
            .collect())
    }

    fn classes(&self, py: Python<'_>) -> PyResult<Vec<(String, Vec<String>)>> {
        Ok(self.loader(py)?.classes().or_raise(py)?.to_vec())
    }

    fn arrow_schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(Importer::of_batches(py, &*self.loader(py)?.schema().or_raise(py)?)?.into_type(py))
    }

    /// The consumer has spent this long in a callable of the user's.
    fn count_python(&self, py: Python<'_>, seconds: f64) -> PyResult<()> {
        let time = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        self.loader(py).map(|loader| loader.count_wait(WaitCause::Python, time))
    }

    fn stored_samples(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.loader(py)?.stored_samples())
    }

    fn steps(&self, py: Python<'_>) -> PyResult<u64> {
        self.loader(py)?.steps().or_raise(py)
    }

    fn samples(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.loader(py)?.stream().samples)
    }

    fn fingerprint(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.loader(py)?.fingerprint())
    }

    fn schedule_digest(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.loader(py)?.schedule_digest().to_string())
    }

    fn position(&self, py: Python<'_>) -> PyResult<u128> {
        Ok(self.loader(py)?.position())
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

    fn seek(&self, py: Python<'_>, step: u64, world_size: u64) -> PyResult<()> {
        self.loader(py)?.seek(step, world_size).or_raise(py)
    }

    fn state(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.loader(py)?.state().to_json())
    }

    fn restore(&self, py: Python<'_>, state: &str) -> PyResult<()> {
        self.loader(py)?
            .restore(&State::parse(state).or_raise(py)?)
            .or_raise(py)
    }

    fn lane_state(&self, py: Python<'_>, rank: u64, world_size: u64) -> PyResult<String> {
        self.loader(py)?.lane_state(rank, world_size).or_raise(py)
    }

    fn take_hints(&self, py: Python<'_>, lanes: Vec<String>) -> PyResult<()> {
        self.loader(py)?.take_hints(&lanes).or_raise(py)
    }

    fn trace<'py>(
        &self,
        py: Python<'py>,
        step: u64,
        epoch: Option<u64>,
        world_size: u64,
    ) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let rows = self.waiting(py, move |loader| loader.trace(step, epoch, world_size, Detail::Places))?;
        rows.into_iter().map(|row| reports::traced_row(py, row)).collect()
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        reports::stats(py, self.loader(py)?, self.feed.mode())
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if !self.is_forked.load(Relaxed) {
            py.detach(|| self.stop());
            let _delivery = lock(&self.delivery).take();
        }
        log::flush(py)
    }

    /// In a forked child, where the Loader's threads do not exist: lets go of its sockets, locks and tables.
    fn release_after_fork(&self) {
        if !self.is_forked.swap(true, Relaxed) {
            fork::release_descriptors(&*self.feed);
            if let Some(loader) = self.loader.get() {
                loader.release_after_fork();
            }
        }
    }
}

fn describe(outputs: &[Output]) -> String {
    let described = outputs.iter().map(|output| {
        serde_json::json!({
            "name": output.name(),
            "dtype": output.tensor.as_ref().map(|row| row.dtype.name),
            "shape": output.tensor.as_ref().map(|row| &row.shape),
            "channels_last": output.tensor.as_ref().is_some_and(|row| row.channels_last),
            "deferred": output.deferred,
            "is_scalar": output.is_scalar,
            "is_internal": output.is_internal,
        })
    });
    described.collect::<serde_json::Value>().to_string()
}

impl Drop for Session {
    fn drop(&mut self) {
        if *self.is_forked.get_mut() {
            std::mem::forget((
                self.feed.clone(),
                self.loader.take(),
                std::mem::take(&mut self.delivery),
            ));
        } else {
            Python::attach(|py| py.detach(|| self.stop()));
        }
    }
}
