//! Results on stdout and logs on stderr, as text or as JSON.

use std::fmt::Debug;
use std::io::{IsTerminal, Write};
use std::time::SystemTime;

use bytesize::ByteSize;
use indicatif::{MultiProgress, ProgressDrawTarget};
use serde_json::{Map, Value, json};
use shardfeed_error::{Error, Result};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::arguments::Arguments;

#[derive(Clone)]
pub(crate) struct Console {
    pub json: bool,
    pub quiet: bool,
    /// Its messages are a log, which someone reads later.
    has_times: bool,
    /// Present on a terminal. Other output goes around it.
    pub bars: Option<MultiProgress>,
}

impl Console {
    /// A switch with a bad value counts as off, so that [`Console::check_options`] can be heard.
    pub(crate) fn start(arguments: &Arguments) -> Self {
        let [json, quiet, verbose] =
            ["json", "quiet", "verbose"].map(|name| arguments.options.switch(name).unwrap_or(false));
        let animated = !json && !quiet && std::io::stderr().is_terminal() && !ProgressDrawTarget::stderr().is_hidden();
        let console = Self {
            json,
            quiet,
            has_times: !std::io::stderr().is_terminal() || arguments.command == "serve",
            bars: animated.then(MultiProgress::new),
        };
        let level = match (verbose, quiet) {
            (true, _) => Level::DEBUG,
            (_, true) => Level::WARN,
            _ => Level::INFO,
        };
        // Only our own events: a library's may hold a signed URL.
        let ours = Targets::new().with_target("shardfeed", level);
        let _ = tracing::subscriber::set_global_default(
            tracing_subscriber::registry().with(console.clone().with_filter(ours)),
        );
        console
    }

    pub(crate) fn check_options(arguments: &Arguments) -> Result<()> {
        ["json", "quiet", "verbose"]
            .into_iter()
            .try_for_each(|name| arguments.options.switch(name).map(drop))
    }

    /// Prints a result in whichever form was asked for.
    pub(crate) fn result(&self, value: &Value, text: &str) -> Result<()> {
        let output = if self.json {
            format!("{value}\n")
        } else {
            printable(text)
        };
        match std::io::stdout()
            .write_all(output.as_bytes())
            .and_then(|()| std::io::stdout().flush())
        {
            Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => Err(Error::io("write the result", cause)),
            _ => Ok(()),
        }
    }

    /// A result that `--quiet` leaves out.
    pub(crate) fn summary(&self, value: &Value, text: &str) -> Result<()> {
        self.result(value, if self.quiet { "" } else { text })
    }

    /// The error that ends the command. Scripts look for a line that starts with `error:`, so it has no time.
    pub(crate) fn fail(&self, error: &Error) {
        let has_times = false;
        Self {
            has_times,
            ..self.clone()
        }
        .log_error(error);
    }

    pub(crate) fn log_error(&self, error: &Error) {
        let Value::Object(fields) = error_json(error) else {
            return;
        };
        self.log(Level::ERROR, &error.to_string(), fields);
    }

    fn log(&self, level: Level, message: &str, mut fields: Map<String, Value>) {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let name = if level == Level::WARN {
            "warning".to_owned()
        } else {
            level.as_str().to_ascii_lowercase()
        };
        let line = if self.json {
            let mut record = Map::from_iter([
                ("time".into(), time.into()),
                ("level".into(), name.into()),
                ("message".into(), message.into()),
            ]);
            record.append(&mut fields);
            format!("{}\n", Value::Object(record))
        } else {
            let details: String = fields
                .iter()
                .filter(|_| level == Level::DEBUG)
                .map(|(key, value)| format!(" {key}={value}"))
                .collect();
            let time = if self.has_times { time + " " } else { String::new() };
            printable(&if level == Level::INFO {
                format!("{time}{message}\n")
            } else {
                format!("{time}{name}: {message}{details}\n")
            })
        };
        let write = || drop(std::io::stderr().write_all(line.as_bytes()));
        self.bars.as_ref().map_or_else(write, |bars| bars.suspend(write));
    }
}

pub(crate) fn error_json(error: &Error) -> Value {
    json!({ "message": error.message, "hint": error.hint, "kind": error.kind.name(), "code": error.kind as u8 })
}

/// Names and values come from outside, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

/// `1.2 GiB of 5.0 GiB`
pub(crate) fn of_limit(bytes: u64, limit: Option<u64>) -> String {
    let limit = limit.map(|limit| format!(" of {}", ByteSize(limit)));
    format!("{}{}", ByteSize(bytes), limit.unwrap_or_default())
}

/// Lines up the cells. The last column may be of any width.
pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header = header.iter().map(|name| (*name).to_owned()).collect();
    let rows: Vec<Vec<String>> = std::iter::once(header).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (1..rows[0].len()).map(|column| width(column - 1)).chain([0]).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  "));
        cells.collect::<String>().replace('\n', " ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// `1,234 rows`
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        indicatif::HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }
}

impl<S: Subscriber> Layer<S> for Console {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let message = fields.0.shift_remove("message").unwrap_or_default();
        self.log(
            *event.metadata().level(),
            message.as_str().unwrap_or_default(),
            fields.0,
        );
    }
}
