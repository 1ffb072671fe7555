//! The shapes in which people save chats, completions and preferences.

use minijinja::Value;
use minijinja::value::ValueKind;
use shardfeed_manifest::Task;

use super::flaw::Flaw;
use super::values::{from_field, from_json, member, members};
use crate::findings::Findings;
use crate::rows::Rows;
use crate::stages::members::as_written;

const TOOLS: &str = "tools";
const VARIABLES: &str = "chat_template_kwargs";
const MEND: &str = "fix the row";
/// Templates read the first, and some the second.
const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

pub(in crate::stages) fn columns_of(task: Task) -> &'static [&'static str] {
    match task {
        Task::Sft => &[
            "messages",
            "conversations",
            "prompt",
            "completion",
            "system",
            TOOLS,
            VARIABLES,
        ],
        Task::Preference => &["chosen", "rejected", "prompt", TOOLS, VARIABLES],
    }
}

pub(super) enum Example {
    Plain {
        prompt: String,
        completions: Vec<String>,
    },
    /// They share their first turns, which carry no loss.
    Chats {
        chats: Vec<Vec<Value>>,
        prompt_turns: usize,
    },
}

/// Those of a task's columns that are not null in a row.
pub(super) struct Row {
    values: Vec<(&'static str, Value)>,
    /// About its size.
    pub bytes: usize,
}

fn bad(cause: String) -> Flaw {
    Flaw::BadRow(cause, MEND)
}

/// A header may have its names in any letter case.
fn place_of(rows: &Rows, name: &str) -> Option<usize> {
    let names = || rows.batch.schema_ref().fields().iter().map(|field| field.name());
    names()
        .position(|other| other == name)
        .or_else(|| names().position(|other| other.eq_ignore_ascii_case(name)))
}

fn looks_like_turns(text: &str) -> bool {
    text.starts_with("[{") && text.contains("\"role\"") && from_json(text).is_ok()
}

impl Row {
    pub(super) fn read(rows: &Rows, at: usize, task: Task, findings: &Findings) -> Result<Self, Flaw> {
        let mut values = Vec::new();
        let mut bytes = 0;
        for name in columns_of(task) {
            let Some(place) = place_of(rows, name) else {
                continue;
            };
            let field = rows.batch.schema_ref().field(place);
            let unreadable = |cause| bad(format!("cannot read `{name}`: {cause}"));
            let mut value = from_field(field, rows.batch.column(place), at, &mut bytes).map_err(unreadable)?;
            let is_written = field.extension_type_name().is_none() && as_written(rows, field.name()).is_some();
            if let Some(text) = value.as_str().filter(|_| is_written) {
                value = from_json(text).map_err(unreadable)?;
            }
            // A CSV's cell, or a column that was saved as JSON text.
            let is_nested = ["messages", "conversations", TOOLS, VARIABLES].contains(name);
            value = match value.as_str().filter(|_| is_nested).map(str::trim) {
                Some("") => continue,
                Some(text) => from_json(text).map_err(unreadable)?,
                None => value,
            };
            if !is_written && value.as_str().is_some_and(looks_like_turns) {
                findings.guess(format!(
                    "`{name}` holds text that looks like a list of turns, and is taken as plain text; \
                     --json-columns {name} takes it as turns"
                ));
            }
            values.extend((!value.is_none()).then_some((*name, value)));
        }
        Ok(Self { values, bytes })
    }

    fn get(&self, name: &str) -> Option<&Value> {
        self.values
            .iter()
            .find(|(other, _)| *other == name)
            .map(|(_, value)| value)
    }

    /// An empty list is none, for some templates announce tools even then.
    pub(super) fn tools(&self) -> Result<Value, Flaw> {
        let Some(tools) = self.get(TOOLS) else {
            return Ok(Value::from(()));
        };
        let each = objects(TOOLS, tools)?;
        Ok(if each.is_empty() { Value::from(()) } else { each.into() })
    }

    pub(super) fn variables(&self) -> Result<Vec<(Value, Value)>, Flaw> {
        match self.get(VARIABLES) {
            Some(other) if other.kind() != ValueKind::Map => Err(bad(format!("`{VARIABLES}` is not an object"))),
            given => Ok(given.into_iter().flat_map(members).collect()),
        }
    }

    pub(super) fn example(&self, task: Task) -> Result<Example, Flaw> {
        let prompt = self.get("prompt");
        let named = |name: &'static str| self.get(name).map(|value| (name, value));
        if task == Task::Preference {
            let Some((chosen, rejected)) = named("chosen").zip(named("rejected")) else {
                let cause = "a preference needs both `chosen` and `rejected`, and the row lacks one".to_owned();
                return Err(Flaw::BadRow(cause, "rename the columns"));
            };
            return continuations(prompt, &[chosen, rejected]);
        }
        match (named("completion"), named("messages").or(named("conversations"))) {
            (Some(completion), _) if prompt.is_some() => continuations(prompt, &[completion]),
            (_, Some((name, turns))) => {
                let mut turns = messages(name, turns)?;
                // ShareGPT keeps that turn in a column of its own.
                let system = self
                    .get("system")
                    .and_then(Value::as_str)
                    .filter(|text| !text.is_empty());
                if name == "conversations" && !turns.iter().any(|turn| has_role(turn, "system")) {
                    turns.splice(..0, system.map(|text| turn("system", text)));
                }
                Ok(Example::Chats {
                    chats: vec![turns],
                    prompt_turns: 0,
                })
            }
            _ => Err(Flaw::BadRow(
                "the row has neither `messages`, nor `conversations`, nor `prompt` and `completion`".into(),
                "rename the columns; plain text needs no task",
            )),
        }
    }
}

/// With no prompt, it is what the endings have in common.
fn continuations(prompt: Option<&Value>, endings: &[(&str, &Value)]) -> Result<Example, Flaw> {
    let texts: Option<Vec<&str>> = endings.iter().map(|(_, ending)| ending.as_str()).collect();
    if let Some(texts) = texts.filter(|_| prompt.is_none_or(|prompt| prompt.as_str().is_some())) {
        let shared = prompt.map_or_else(|| shared_start(texts[0], texts[texts.len() - 1]), |_| "");
        return Ok(Example::Plain {
            prompt: prompt.and_then(Value::as_str).unwrap_or(shared).to_owned(),
            completions: texts.iter().map(|text| text[shared.len()..].to_owned()).collect(),
        });
    }
    let turns = |role: &str, (name, value): (&str, &Value)| match value.as_str() {
        Some(text) => Ok(vec![turn(role, text)]),
        None => messages(name, value),
    };
    let endings = endings.iter().map(|ending| turns("assistant", *ending));
    let mut chats = endings.collect::<Result<Vec<_>, _>>()?;
    let given = prompt.map(|prompt| turns("user", ("prompt", prompt))).transpose()?;
    // Many sets repeat the prompt in both whole chats.
    let is_whole = |chat: &Vec<Value>| match &given {
        Some(turns) if prompt.is_some_and(|prompt| prompt.as_str().is_none()) => chat.starts_with(turns),
        _ => chat
            .iter()
            .take_while(|turn| !is_assistant(turn))
            .any(|turn| has_role(turn, "user")),
    };
    let prompt_turns = match (&given, chats.as_slice()) {
        (Some(given), _) if !chats.iter().all(is_whole) => {
            chats
                .iter_mut()
                .for_each(|chat| drop(chat.splice(..0, given.iter().cloned())));
            given.len()
        }
        (_, [chosen, rejected]) => chosen.iter().zip(rejected).take_while(|(a, b)| a == b).count(),
        _ => given.map_or(0, |given| given.len()),
    };
    Ok(Example::Chats { chats, prompt_turns })
}

/// Without a last space, which belongs to the word that follows.
fn shared_start<'a>(first: &'a str, second: &str) -> &'a str {
    let shared = &first[..common_prefix(first, second)];
    shared.strip_suffix(' ').unwrap_or(shared)
}

/// In bytes, up to a whole character.
pub(super) fn common_prefix(first: &str, second: &str) -> usize {
    first.floor_char_boundary(first.bytes().zip(second.bytes()).take_while(|(a, b)| a == b).count())
}

pub(super) fn turn(role: &str, content: &str) -> Value {
    Value::from_pairs([("role", role), ("content", content)])
}

fn has_role(message: &Value, role: &str) -> bool {
    member(message, "role").is_some_and(|own| own.as_str() == Some(role))
}

pub(super) fn is_assistant(message: &Value) -> bool {
    // Gemma's templates take its own name for the role too.
    has_role(message, "assistant") || has_role(message, "model")
}

fn objects(name: &str, list: &Value) -> Result<Vec<Value>, Flaw> {
    let items = list.try_iter().ok().filter(|_| list.kind() == ValueKind::Seq);
    let items = items.ok_or_else(|| bad(format!("`{name}` holds a {}, not a list or a text", list.kind())))?;
    let object = |item: Value| {
        let parsed = item.as_str().and_then(|text| from_json(text).ok()).unwrap_or(item);
        match parsed.kind() {
            ValueKind::Map => Ok(parsed),
            kind => Err(bad(format!("`{name}` has a {kind} where an object belongs"))),
        }
    };
    items.map(object).collect()
}

fn messages(name: &str, list: &Value) -> Result<Vec<Value>, Flaw> {
    objects(name, list)?.iter().map(|given| message(name, given)).collect()
}

/// As transformers hands it to a template: without nulls, and with its reasoning under the usual names.
fn message(name: &str, given: &Value) -> Result<Value, Flaw> {
    let mut fields: Vec<(Value, Value)> = members(given).filter(|(_, value)| !value.is_none()).collect();
    if member(given, "role").is_none() {
        let speaker = member(given, "from");
        let speaker = speaker.ok_or_else(|| bad(format!("a turn of `{name}` has neither `role` nor `from`")))?;
        for (key, value) in &mut fields {
            match key.as_str() {
                Some("from") => (*key, *value) = ("role".into(), role_of(&speaker)),
                Some("value") => *key = "content".into(),
                _ => {}
            }
        }
    }
    if let Some(reasoning) = REASONING.iter().find_map(|name| member(given, name)) {
        fields.insert(0, (REASONING[1].into(), reasoning.clone()));
        fields.push((REASONING[0].into(), reasoning));
    }
    Ok(Value::from_pairs(fields))
}

/// ShareGPT's names for who speaks.
fn role_of(speaker: &Value) -> Value {
    match speaker.as_str().map(str::to_ascii_lowercase).as_deref() {
        Some("human" | "user") => "user".into(),
        Some("gpt" | "chatgpt" | "assistant" | "bard" | "bing" | "bot" | "model" | "function_call") => {
            "assistant".into()
        }
        Some("system") => "system".into(),
        Some("observation" | "function_response" | "tool") => "tool".into(),
        _ => speaker.clone(),
    }
}
