//! Renders a chat as transformers does. A template can read no file, and its time and memory are bounded.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, ErrorKind, Value};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Tuning;

use super::flaw::Flaw;
use super::python;
use super::values::{from_json, member, members};
use crate::stages::tokens::Cause;

const DEFAULT: &str = "chat_template";
const TOOL_USE: &str = "tool_use";
/// A unit is one instruction, or 64 bytes that it makes.
const FUEL: u64 = 2_000_000;
/// Beyond this, a row gets fuel in proportion to its size.
const USUAL_ROW_BYTES: u64 = 32 << 10;
const USUAL_TURNS: usize = 100;
/// At each turn, some templates look through all the others.
const FUEL_FOR_A_PAIR_OF_TURNS: u64 = 32;
const MAX_RECURSION: usize = 200;

#[derive(Default)]
pub(super) struct Rendered {
    pub text: String,
    /// What `{% generation %}` encloses, if the template has that tag.
    pub generated: Option<Vec<Range<usize>>>,
}

/// Whether the chat ends with what asks the assistant to answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Prompt {
    None,
    Added,
}

#[derive(Default)]
struct Recording {
    written: Vec<u8>,
    /// Each tag's place in the output, and its text.
    generated: Vec<(usize, Value)>,
}

thread_local! {
    /// The tag's filter must know how much has been written, and is not given the writer.
    static RECORDING: RefCell<Recording> = RefCell::default();
}

struct Recorder;

impl std::io::Write for Recorder {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        RECORDING.with_borrow_mut(|recording| recording.written.extend_from_slice(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn record_generation(text: Value) -> Value {
    RECORDING.with_borrow_mut(|recording| recording.generated.push((recording.written.len(), text.clone())));
    text
}

pub(super) struct Templates {
    environment: Environment<'static>,
    /// The names of those that have the tag.
    tagged: Vec<&'static str>,
    /// For rows that have none of their own.
    tools: Value,
}

impl Templates {
    pub(super) fn new(tuning: &Tuning) -> Result<Self> {
        let invalid = |cause: minijinja::Error| {
            Error::usage(format!("the chat template is not valid: {cause:.500}"))
                .with_hint("correct it, or give another with --chat-template")
        };
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(invalid)?);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(FUEL));
        environment.set_recursion_limit(MAX_RECURSION);
        python::add_to(&mut environment);
        environment.add_filter("generation", record_generation);
        environment.add_global("documents", ());
        for (name, token) in &tuning.special_tokens {
            environment.add_global(name.clone(), token);
        }
        let variables = serde_json::Value::from(tuning.chat_template_kwargs.clone().unwrap_or_default());
        let variables = from_json(&variables.to_string()).map_err(Error::usage)?;
        let tools = member(&variables, "tools").into();
        for (name, value) in members(&variables) {
            environment.add_global(name.to_string(), value);
        }
        let mut tagged = Vec::new();
        for (name, source) in [(DEFAULT, &tuning.chat_template), (TOOL_USE, &tuning.tool_use_template)] {
            // Jinja reads any line ending as a newline.
            let Some(source) = source
                .as_ref()
                .map(|text| text.replace("\r\n", "\n").replace('\r', "\n"))
            else {
                continue;
            };
            let rewritten = tags_as_filters(&source);
            tagged.extend((rewritten != source).then_some(name));
            environment.add_template_owned(name, rewritten).map_err(invalid)?;
        }
        Ok(Self {
            environment,
            tagged,
            tools,
        })
    }

    pub(super) fn renderer(
        &self,
        tools: Value,
        variables: Vec<(Value, Value)>,
        bytes: usize,
        turns: usize,
    ) -> Result<Renderer<'_>, Flaw> {
        let tools = if tools.is_none() { self.tools.clone() } else { tools };
        let has = |name| self.environment.get_template(name).is_ok();
        let name = if !tools.is_none() && has(TOOL_USE) {
            TOOL_USE
        } else {
            DEFAULT
        };
        if !has(name) {
            let cause = "the row is a chat, and the tokenizer has no chat template".to_owned();
            return Err(Flaw::Fatal(
                cause,
                "give one with --chat-template, or take an instruction model's tokenizer",
            ));
        }
        let mut environment = Cow::Borrowed(&self.environment);
        if bytes as u64 > USUAL_ROW_BYTES || turns > USUAL_TURNS {
            let for_size = FUEL.max(FUEL / USUAL_ROW_BYTES * bytes as u64);
            let for_turns = (turns as u64)
                .saturating_pow(2)
                .saturating_mul(FUEL_FOR_A_PAIR_OF_TURNS);
            environment.to_mut().set_fuel(Some(for_size.saturating_add(for_turns)));
        }
        Ok(Renderer {
            environment,
            name,
            is_tagged: self.tagged.contains(&name),
            tools,
            variables,
        })
    }
}

/// Turns `{% generation %}` into a filter block, and leaves comments alone.
fn tags_as_filters(source: &str) -> String {
    let mut rewritten = String::new();
    let mut rest = source;
    while let Some(open) = rest.find('{') {
        let len = match rest[open..].strip_prefix("{#") {
            Some(comment) => comment.find("#}").map_or(2, |end| end + 4),
            None => 1,
        };
        rewritten += &rest[..open + len];
        rest = &rest[open + len..];
        let Some((tag, after)) = rest
            .strip_prefix('%')
            .filter(|_| len == 1)
            .and_then(|tag| tag.split_once("%}"))
        else {
            continue;
        };
        let filter = match tag.trim_matches(['-', '+']).trim() {
            "generation" => tag.replace("generation", "filter generation"),
            "endgeneration" => tag.replace("endgeneration", "endfilter"),
            _ => continue,
        };
        rewritten += &format!("%{filter}%}}");
        rest = after;
    }
    rewritten + rest
}

/// A template with one row's tools and variables.
pub(super) struct Renderer<'a> {
    environment: Cow<'a, Environment<'static>>,
    name: &'static str,
    is_tagged: bool,
    tools: Value,
    variables: Vec<(Value, Value)>,
}

impl Renderer<'_> {
    pub(super) fn render(&self, messages: &[Value], prompt: Prompt) -> Result<Rendered, Flaw> {
        let own = [
            ("messages", Value::from(messages)),
            ("tools", self.tools.clone()),
            ("add_generation_prompt", (prompt == Prompt::Added).into()),
        ];
        let own = own.map(|(name, value)| (Value::from(name), value));
        let context = Value::from_pairs(self.variables.iter().cloned().chain(own));
        let template = self.environment.get_template(self.name);
        let outcome = template.and_then(|template| template.render_captured_to(context, Recorder).map(drop));
        let Recording { written, generated } = RECORDING.take();
        outcome.map_err(explain)?;
        let text = String::from_utf8(written).map_err(|cause| Flaw::from(Cause::from(cause)))?;
        let span = |(start, body): (usize, Value)| {
            let body = body.as_str().unwrap_or_default();
            let is_there = text.get(start..).is_some_and(|rest| rest.starts_with(body));
            is_there.then(|| start..start + body.len())
        };
        let generated: Option<Vec<_>> = generated.into_iter().map(span).collect();
        // Within a macro or a filter the tag's place is not known, and the turns are then found as without it.
        let is_sound =
            |spans: &Vec<Range<usize>>| self.is_tagged && spans.windows(2).all(|it| it[0].end <= it[1].start);
        Ok(Rendered {
            generated: generated.filter(is_sound),
            text,
        })
    }
}

fn explain(error: minijinja::Error) -> Flaw {
    let mut causes = std::iter::successors(Some(&error), |error| std::error::Error::source(*error)?.downcast_ref());
    if causes.any(|cause| cause.kind() == ErrorKind::OutOfFuel) {
        let cause = "the chat template loops or grows without bound on this row".to_owned();
        return Flaw::Fatal(cause, "correct it, or give another with --chat-template");
    }
    let cause = error.to_string().replace("invalid operation: ", "");
    Flaw::BadRow(
        format!(
            "the chat template fails: {:.500}",
            cause.escape_debug().to_string().replace("\\'", "'")
        ),
        "fix the row or the template",
    )
}
