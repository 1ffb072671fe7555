//! Hands the engine's messages to Python's `logging`.
//!
//! Native threads never take the GIL, so a message waits until Python next calls in.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use pyo3::prelude::*;
use shardfeed_loader::lock;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Later ones are dropped, while nobody reads them.
const MOST_WAITING: usize = 1000;
const PYTHON_INFO: u8 = 20;
const PYTHON_WARNING: u8 = 30;

static WAITING: Mutex<Vec<Message>> = Mutex::new(Vec::new());
static HAS_NEWS: AtomicBool = AtomicBool::new(false);

struct Message {
    /// A forked child must not repeat its parent's.
    process: u32,
    level: u8,
    text: String,
}

struct Collector;

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            if field.name() == "message" {
                text = shardfeed_cli::printable(&format!("{value:?}"));
            }
        });
        let is_info = *event.metadata().level() == Level::INFO;
        let message = Message {
            process: std::process::id(),
            level: if is_info { PYTHON_INFO } else { PYTHON_WARNING },
            text,
        };
        let mut waiting = lock(&WAITING);
        if waiting.len() < MOST_WAITING {
            waiting.push(message);
        }
        HAS_NEWS.store(true, SeqCst);
    }
}

pub(crate) fn start() {
    // Only our own events: a library's may hold a signed URL.
    let ours = Targets::new().with_target("shardfeed", Level::INFO);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Collector.with_filter(ours)));
}

#[inline]
pub(crate) fn flush(py: Python<'_>) -> PyResult<()> {
    if !HAS_NEWS.load(SeqCst) {
        return Ok(());
    }
    HAS_NEWS.store(false, SeqCst);
    let messages = std::mem::take(&mut *lock(&WAITING));
    let log = py.import("logging")?.call_method1("getLogger", ("shardfeed",))?;
    let mut own = messages
        .into_iter()
        .filter(|message| message.process == std::process::id());
    own.try_for_each(|message| log.call_method1("log", (message.level, message.text)).map(drop))
}
