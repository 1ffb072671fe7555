//! Parses rows of JSON into columns, and says what is wrong with a bad one.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use shardfeed_error::{Error, Result};

use super::fault::{Fault, Missing};
use super::frames::value_len;
use super::node::{Context, Members, Wish};
use crate::formats::chunks::count_lines;
use crate::job::Job;
use crate::limits::{MAX_DEPTH, MAX_KEYS, MAX_ROW_ITEMS};
use crate::rows::{Places, Rows, Skipped};
use crate::stages::Need;

const NOT_UTF8: &str = "the row is not valid UTF-8, as JSON must be unless --encoding says otherwise";

/// What the rows of a file are.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Objects,
    /// The items of an array, which make the one column of this name.
    Values(&'static str),
}

impl Shape {
    pub(super) fn of_first_item(item: &[u8]) -> Self {
        match item.first() {
            None | Some(b'{') => Self::Objects,
            Some(b'"') => Self::Values("text"),
            Some(_) => Self::Values("value"),
        }
    }
}

impl Fault {
    /// The line and the cause, for a row that starts on `line`.
    pub(super) fn explain(self, mut line: u64, row: &[u8]) -> (u64, String) {
        let cause = match self {
            Self::Syntax(error) | Self::Unwanted(_, error) => {
                line += count_lines(&row[..error.index.min(row.len())]);
                explain_syntax(&error, row)
            }
            Self::NotAnObject => {
                let start = String::from_utf8_lossy(&row[..row.len().min(40)]);
                format!(
                    "a row must be a JSON object, and this one opens with `{}`",
                    start.escape_debug()
                )
            }
            Self::RepeatedKey(key) => {
                format!(
                    "the key `{:.100}` appears twice in one object",
                    key.escape_debug().to_string()
                )
            }
            Self::Huge(number) => format!("the number {number:.60} is too large to keep exactly"),
            Self::TooDeep => too_deep(),
            Self::TooManyKeys => {
                format!("the rows have too many distinct keys (the limit is {MAX_KEYS}, or less if most are absent)")
            }
            Self::TooManyItems => format!("the row's lists have more items than the limit of {MAX_ROW_ITEMS}"),
            Self::NotUtf8 => NOT_UTF8.into(),
            Self::NoText(_) => "the row has no text".into(),
        };
        (line, cause)
    }

    pub(super) fn into_error(self, job: &Job, line: u64, row: &[u8]) -> Error {
        if let (Self::NoText(Missing::Null), Some(column)) = (&self, job.text_column()) {
            let cause = format!("`{column}` is null, so there is nothing to tokenise");
            return job
                .error_at(line, cause)
                .with_hint("leave such rows out with --on-bad-row skip");
        }
        if let (Self::NoText(_), Some(column)) = (&self, job.text_column()) {
            let cause = format!(
                "the row has no string `{column}` to tokenise; its keys are: {:.300}",
                keys(row).join(", ")
            );
            let hint = "name the column with --text-column, or leave such rows out with --on-bad-row skip";
            return job.error_at(line, cause).with_hint(hint);
        }
        let (line, cause) = self.explain(line, row);
        job.error_at(line, cause)
            .with_hint("ask only for the columns that you need")
    }
}

/// Tries a row apart from the others. Valid JSON that the parser cannot even skip is blanked where it is not wanted.
pub(super) fn try_row<'t>(job: &Job, shape: Shape, line: u64, text: &'t [u8]) -> Result<Cow<'t, [u8]>, Fault> {
    const MAX_BLANKED: usize = 16;
    let mut text = Cow::Borrowed(text);
    let mut blanked = 0;
    while let Err(fault) = RowBuilder::new(job, shape, 0).push(line, &text) {
        let value = match &fault {
            Fault::Unwanted(start, error) if is_lone_surrogate(error, &text) || is_too_deep(error) => {
                value_len(&text[*start..]).map(|len| *start..start + len)
            }
            _ => None,
        };
        let Some(value) = value.filter(|_| blanked < MAX_BLANKED) else {
            return Err(fault);
        };
        let value = &mut text.to_mut()[value];
        value
            .iter_mut()
            .filter(|byte| **byte != b'\n')
            .for_each(|byte| *byte = b' ');
        value[0] = b'0';
        blanked += 1;
    }
    Ok(text)
}

fn too_deep() -> String {
    format!("the row is nested deeper than the limit of {MAX_DEPTH}")
}

fn is_too_deep(error: &JiterError) -> bool {
    error.error_type == JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded)
}

fn explain_syntax(error: &JiterError, row: &[u8]) -> String {
    use JsonErrorType::*;
    match &error.error_type {
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
        ) => "the row is cut short: its JSON is never closed".into(),
        _ if is_too_deep(error) => too_deep(),
        _ if is_lone_surrogate(error, row) => {
            "a string holds a lone surrogate (\\ud800 to \\udfff), which is not a character".into()
        }
        _ if str::from_utf8(row).is_err() => NOT_UTF8.into(),
        _ => {
            let before = &row[..error.index.min(row.len())];
            let column = before.len() - memchr::memrchr(b'\n', before).map_or(0, |at| at + 1) + 1;
            format!("invalid JSON at byte {column}: {}", error.error_type)
        }
    }
}

fn is_lone_surrogate(error: &JiterError, row: &[u8]) -> bool {
    use JsonErrorType::*;
    let end = error.index.min(row.len());
    match error.error_type {
        JiterErrorType::JsonError(LoneLeadingSurrogateInHexEscape | UnexpectedEndOfHexEscape) => true,
        JiterErrorType::JsonError(InvalidEscape | InvalidUnicodeCodePoint) => row[end.saturating_sub(6)..end]
            .windows(3)
            .any(|escape| escape.eq_ignore_ascii_case(b"\\ud")),
        _ => false,
    }
}

fn keys(row: &[u8]) -> Vec<String> {
    let mut json = Jiter::new(row).with_allow_inf_nan();
    let mut keys = Vec::new();
    let mut key = json
        .next_object()
        .map(|key| key.map(|key| key.escape_debug().to_string()));
    while let Ok(Some(name)) = key {
        keys.push(name);
        key = json
            .next_skip()
            .and_then(|()| Ok(json.next_key()?.map(|key| key.escape_debug().to_string())));
    }
    keys
}

fn wish(job: &Job, column: &str) -> Wish {
    let mut as_written = job
        .recipe
        .reading
        .json_columns
        .iter()
        .flatten()
        .chain(&job.shard.mixed_columns);
    let is_named = as_written.any(|name| name == column) && job.text_column() != Some(column);
    if !job.wants(column) {
        Wish::Unwanted
    } else if is_named || job.need(column) == Some(Need::AsWritten) {
        Wish::AsWritten
    } else {
        Wish::Typed
    }
}

pub(super) struct RowBuilder<'a> {
    job: &'a Job<'a>,
    shape: Shape,
    /// Besides those that the recipe and the shard name.
    as_written: &'a [String],
    columns: Members,
    len: usize,
    /// Each row's, if a stage names rows.
    lines: Option<Vec<u64>>,
    context: Context,
    /// The parser's scratch space.
    tape: Vec<u8>,
}

impl<'a> RowBuilder<'a> {
    pub(super) fn new(job: &'a Job<'a>, shape: Shape, bytes: usize) -> Self {
        let context = Context::new(bytes);
        Self {
            job,
            shape,
            as_written: &[],
            columns: Members::default(),
            len: 0,
            lines: job.names_rows().then(Vec::new),
            context,
            tape: Vec::new(),
        }
    }

    pub(super) fn keeping_as_written(self, as_written: &'a [String]) -> Self {
        Self { as_written, ..self }
    }

    /// After a fault the builder is of no further use.
    pub(super) fn push(&mut self, line: u64, text: &[u8]) -> Result<(), Fault> {
        let mut json = Jiter::with_tape(text, std::mem::take(&mut self.tape)).with_allow_inf_nan();
        let wants = |name: &str| {
            if self.as_written.iter().any(|other| other == name) {
                Wish::AsWritten
            } else {
                wish(self.job, name)
            }
        };
        self.context.begin_row(line);
        let mut peek = json.peek()?;
        loop {
            match self.shape {
                Shape::Objects if peek != Peek::Object => return Err(Fault::NotAnObject),
                Shape::Objects => self
                    .columns
                    .push_object(&mut json, self.len, 0, &wants, &mut self.context)?,
                Shape::Values(name) => {
                    let member = self.columns.find(name, 0, &wants);
                    self.columns
                        .push_member(member, &mut json, self.len, 0, &mut self.context)?;
                }
            }
            self.len += 1;
            self.lines.iter_mut().for_each(|lines| lines.push(line));
            if self.columns.is_too_sparse(self.len) {
                return Err(Fault::TooManyKeys);
            }
            if let Some(path) = self.job.required_text().filter(|_| self.as_written.is_empty()) {
                self.columns.require_string(path, self.len).map_err(Fault::NoText)?;
            }
            // Joining files that lack a final newline puts two objects on one line.
            match json.peek() {
                Ok(Peek::Object) => peek = Peek::Object,
                _ => break json.finish()?,
            }
        }
        self.tape = json.into_tape();
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn finish(self, skipped: &Skipped) -> Result<Rows> {
        for name in self
            .columns
            .with_uneven_objects()
            .filter(|name| self.job.recipe.keeps(name))
        {
            self.job.findings.guess(format!(
                "the objects in `{name:.100}` differ widely in their keys, and each comes with the others' keys as \
                 nulls; --json-columns keeps them as they are written"
            ));
        }
        let columns = self.columns.finish(self.len);
        let rows = columns.and_then(|columns| Rows::new(columns, self.len, skipped));
        Ok(Rows {
            places: Places::lines(self.lines.unwrap_or_default()),
            ..rows.map_err(|cause| self.job.unfit(cause))?
        })
    }
}
