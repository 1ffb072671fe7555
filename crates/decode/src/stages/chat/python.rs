//! What transformers gives a template beyond Jinja, and where Jinja behaves as Python does.

use std::borrow::Cow;
use std::fmt::Write;

use chrono::NaiveDate;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::values::members;
use crate::limits::MAX_DEPTH;

/// The variable that sets the date, as `2025-01-31`.
const TODAY: &str = "today";
/// Ids must not change from day to day. It is the date that Llama's templates print when they are given none.
const PINNED_DATE: &str = "2024-07-26";

pub(super) fn add_to(environment: &mut Environment) {
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_formatter(|out, state, value| minijinja::escape_formatter(out, state, &printable(value)));
    environment.add_filter("string", |value: &Value| match value.kind() {
        ValueKind::String => value.clone(),
        _ => printable(value).to_string().into(),
    });
    environment.add_filter("tojson", tojson);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(refusal(message)));
    environment.add_function("strftime_now", strftime_now);
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        value.is_undefined() || value.len().is_some()
    });
}

/// Python prints very small and very large floats with an exponent.
fn printable(value: &Value) -> Cow<'_, Value> {
    let number = (value.is_number() && !value.is_integer()).then(|| f64::try_from(value.clone()).ok());
    let number = number.flatten().filter(|number| number.is_finite());
    number.map_or(Cow::Borrowed(value), |number| Cow::Owned(float(number).into()))
}

fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

fn strftime_now(state: &State, format: &str) -> Result<String, Error> {
    let given = state.lookup(TODAY).filter(|date| !date.is_undefined());
    let date: Result<NaiveDate, _> = given.map_or(PINNED_DATE.to_owned(), |date| date.to_string()).parse();
    let date = date.map_err(|_| refusal(format!("`{TODAY}` must be a date such as {PINNED_DATE}")))?;
    let mut text = String::new();
    write!(text, "{}", date.and_time(chrono::NaiveTime::MIN).format(format))
        .map_err(|_| refusal("strftime_now cannot read its format"))?;
    Ok(text)
}

/// Python's `json.dumps`.
struct Dumper<'a> {
    state: &'a State<'a, 'a>,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    separators: [String; 2],
    text: String,
}

fn tojson(state: &State, value: &Value, ascii: Option<Value>, options: Kwargs) -> Result<String, Error> {
    let option = |name: &str| {
        options
            .get::<Option<Value>>(name)
            .map(|value| value.filter(|value| !value.is_none()))
    };
    let indent = option("indent")?.map(|indent| match indent.as_usize() {
        Some(spaces) => " ".repeat(spaces.min(256)),
        None => indent.to_string(),
    });
    let separators = match option("separators")? {
        Some(pair) => [
            pair.get_item_by_index(0)?.to_string(),
            pair.get_item_by_index(1)?.to_string(),
        ],
        None => [if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()],
    };
    let mut dumper = Dumper {
        state,
        ensure_ascii: option("ensure_ascii")?.or(ascii).is_some_and(|flag| flag.is_true()),
        sort_keys: option("sort_keys")?.is_some_and(|flag| flag.is_true()),
        indent,
        separators,
        text: String::new(),
    };
    options.assert_all_used()?;
    dumper.value(value, 0)?;
    Ok(dumper.text)
}

impl Dumper<'_> {
    fn push(&mut self, text: &str) -> Result<(), Error> {
        self.state.consume_fuel(1 + text.len() as u64 / 64)?;
        self.text += text;
        Ok(())
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            _ if depth > 2 * MAX_DEPTH => Err(refusal("tojson was given a value that is nested too deep")),
            ValueKind::None => self.push("null"),
            ValueKind::Bool => self.push(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number if value.is_integer() => self.push(&value.to_string()),
            ValueKind::Number => self.push(&float(value.clone().try_into()?)),
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable => {
                self.nested(["[", "]"], value.try_iter()?.map(|it| (None, it)), depth)
            }
            ValueKind::Map => {
                let mut pairs: Vec<_> = members(value).collect();
                if self.sort_keys {
                    pairs.sort_by(|a, b| a.0.cmp(&b.0));
                }
                self.nested(["{", "}"], pairs.into_iter().map(|(key, it)| (Some(key), it)), depth)
            }
            kind => Err(refusal(format!("tojson was given a value that is {kind}"))),
        }
    }

    fn nested(
        &mut self,
        [open, close]: [&str; 2],
        entries: impl Iterator<Item = (Option<Value>, Value)>,
        depth: usize,
    ) -> Result<(), Error> {
        let [comma, colon] = self.separators.clone();
        let mut is_empty = true;
        self.push(open)?;
        for (key, value) in entries {
            if !std::mem::take(&mut is_empty) {
                self.push(&comma)?;
            }
            self.break_line(depth + 1)?;
            if let Some(key) = key {
                self.string(&key.to_string())?;
                self.push(&colon)?;
            }
            self.value(&value, depth + 1)?;
        }
        if !is_empty {
            self.break_line(depth)?;
        }
        self.push(close)
    }

    fn break_line(&mut self, depth: usize) -> Result<(), Error> {
        let Some(indent) = self.indent.clone() else {
            return Ok(());
        };
        self.push("\n")?;
        (0..depth).try_for_each(|_| self.push(&indent))
    }

    fn string(&mut self, text: &str) -> Result<(), Error> {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return self.push(&quoted);
        }
        let escape = |unit: u16| match u8::try_from(unit) {
            Ok(plain @ ..0x7f) => char::from(plain).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        self.push(&quoted.encode_utf16().map(escape).collect::<String>())
    }
}

fn float(number: f64) -> String {
    let text = format!("{number:?}").replace("inf", "Infinity");
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}
