//! Progress while a dataset is prepared: bars on a terminal, and a line every few seconds in a log.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use shardfeed_feed::Forecast;
use shardfeed_prepare::{Engine, Snapshot};

use crate::console::{Console, printable};

const LINE_INTERVAL: Duration = Duration::from_secs(3);
const MOST_BARS: usize = 8;

pub(crate) struct Progress {
    engine: Engine,
    bars: Option<Bars>,
    forecast: Forecast,
    /// When the last line was logged, and the bytes fetched by then.
    last_line: (Instant, u64),
}

struct Bars {
    all: MultiProgress,
    total: ProgressBar,
    files: HashMap<String, ProgressBar>,
}

impl Progress {
    pub(crate) fn new(engine: &Engine, console: &Console) -> Self {
        let bars = console.bars.clone().map(|all| {
            let total = add_bar(&all, "{spinner} {wide_msg} [{elapsed}]");
            Bars {
                all,
                total,
                files: HashMap::new(),
            }
        });
        Self {
            engine: engine.clone(),
            bars,
            forecast: Forecast::default(),
            last_line: (Instant::now(), 0),
        }
    }

    pub(crate) fn update(&mut self) {
        let now = self.engine.snapshot();
        let fetched_bytes = now.origin_bytes + now.peer_bytes;
        let (since, fetched_before) = self.last_line;
        let line = format!(
            "{}; {} fetched, {} decoded",
            self.forecast.describe(now.progress, Instant::now()),
            ByteSize(fetched_bytes),
            ByteSize(now.decoded_bytes)
        );
        if let Some(bars) = &mut self.bars {
            bars.draw(&now, line);
        } else if since.elapsed() >= LINE_INTERVAL {
            let rate = ByteSize(((fetched_bytes - fetched_before) as f64 / since.elapsed().as_secs_f64()) as u64);
            let left = self.forecast.time_left(now.progress, Instant::now());
            tracing::info!(
                shards_done = now.progress.shards_done,
                shards_wanted = now.progress.shards,
                bytes_done = now.progress.bytes_done,
                bytes_wanted = now.progress.bytes,
                seconds_left = left.map(|left| left.as_secs()),
                fetched_bytes,
                "{line}, {rate}/s"
            );
            self.last_line = (Instant::now(), fetched_bytes);
        }
    }
}

impl Bars {
    fn draw(&mut self, now: &Snapshot, line: String) {
        self.total.set_message(line);
        self.total.tick();
        self.files
            .retain(|name, _| now.transfers.iter().any(|transfer| transfer.name == *name));
        for transfer in &now.transfers {
            if !self.files.contains_key(&transfer.name) && self.files.len() < MOST_BARS {
                let bar = add_bar(
                    &self.all,
                    "  {msg:40!} {wide_bar} {bytes:>10}/{total_bytes:<10} {bytes_per_sec:>12}",
                );
                self.files
                    .insert(transfer.name.clone(), bar.with_message(printable(&transfer.name)));
            }
            if let Some(bar) = self.files.get(&transfer.name) {
                bar.set_length(transfer.size.unwrap_or(transfer.done));
                bar.set_position(transfer.done);
            }
        }
    }
}

fn add_bar(all: &MultiProgress, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    all.add(
        ProgressBar::no_length()
            .with_style(style)
            .with_finish(ProgressFinish::AndClear),
    )
}
