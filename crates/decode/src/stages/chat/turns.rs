//! Finds the assistant's turns in a rendered chat.
//!
//! Without generation tags, a turn starts where the chat before it ends with a generation prompt, and ends where the
//! chat up to it ends. Each of those must be how the whole text starts, which proves the bound.

use std::ops::Range;

use minijinja::Value;
use shardfeed_manifest::LossOn;

use super::example::{common_prefix, is_assistant, turn};
use super::flaw::Flaw;
use super::template::{Prompt, Rendered, Renderer};

/// Texts that show where a template puts a turn's content.
const QUESTION: &str = "Q7f3a9c1";
const ANSWER: &str = "A7f3a9c1";

/// In order. The first `prompt_turns` carry none.
pub(super) fn with_loss(
    renderer: &Renderer,
    messages: &[Value],
    whole: &Rendered,
    prompt_turns: usize,
    loss_on: LossOn,
) -> Result<Vec<Range<usize>>, Flaw> {
    let mut turns: Vec<usize> = (prompt_turns..messages.len())
        .filter(|at| is_assistant(&messages[*at]))
        .collect();
    let is_all = loss_on == LossOn::Assistant && !messages[..prompt_turns].iter().any(is_assistant);
    if loss_on == LossOn::Last {
        turns.drain(..turns.len().saturating_sub(1));
    }
    let chat = Chat {
        renderer,
        messages,
        text: &whole.text,
    };
    let mut spans = match (&whole.generated, turns.first()) {
        (Some(tagged), _) if is_all => tagged.clone(),
        (Some(tagged), Some(first)) => tagged.iter().skip(chat.tags_before(*first)?).cloned().collect(),
        _ => turns.into_iter().map(|at| chat.span(at)).collect::<Result<_, _>>()?,
    };
    spans.retain(|span| !span.is_empty());
    // A template may count the end of one turn into the next as well.
    spans.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            *earlier = earlier.start.min(later.start)..earlier.end.max(later.end);
        }
        overlaps
    });
    Ok(spans)
}

struct Chat<'a> {
    renderer: &'a Renderer<'a>,
    messages: &'a [Value],
    text: &'a str,
}

/// Moves a place that is within a marker such as `<think>` back to its start, but not before `from`.
fn before_marker(text: &str, from: usize, place: usize) -> usize {
    let open = text[from..place].rfind(['<', '>']).map(|at| from + at);
    // A user's `a < b` is no marker.
    let is_marker = |at: &usize| {
        let name = text[*at..].strip_prefix('<').and_then(|rest| rest.split_once('>'));
        name.is_some_and(|(name, _)| !name.contains(|it: char| it.is_whitespace() || it == '<'))
    };
    open.filter(is_marker).unwrap_or(place)
}

impl Chat<'_> {
    /// `None` if the template refuses these turns.
    fn render(&self, messages: &[Value], prompt: Prompt) -> Result<Option<String>, Flaw> {
        match self.renderer.render(messages, prompt) {
            Ok(rendered) => Ok(Some(rendered.text)),
            Err(Flaw::BadRow(..)) => Ok(None),
            Err(fatal) => Err(fatal),
        }
    }

    fn tags_before(&self, at: usize) -> Result<usize, Flaw> {
        if !self.messages[..at].iter().any(is_assistant) {
            return Ok(0);
        }
        let before = self.renderer.render(&self.messages[..at], Prompt::Added)?;
        before.generated.map(|spans| spans.len()).ok_or_else(|| unproved(at))
    }

    fn span(&self, at: usize) -> Result<Range<usize>, Flaw> {
        let start = self.start(at)?.ok_or_else(|| unproved(at))?;
        Ok(start..self.end(at, start)?.ok_or_else(|| unproved(at))?)
    }

    fn start(&self, at: usize) -> Result<Option<usize>, Flaw> {
        let before = &self.messages[..at];
        let Some(asked) = self.render(before, Prompt::Added)?.filter(|_| at > 0) else {
            return self.start_of_opening(at);
        };
        if let Some(rest) = self.text.strip_prefix(&asked) {
            // The line that stands for no reasoning joins the prompt's last token.
            return Ok(Some(
                asked.len() + usize::from(asked.ends_with('\n') && rest.starts_with("\n</")),
            ));
        }
        // The prompt may open something that this turn does not have, such as reasoning.
        let history = self.render(before, Prompt::None)?.unwrap_or_default();
        let header = before_marker(&asked, 0, common_prefix(&history, &asked));
        let parting = common_prefix(&asked, self.text);
        if parting < header || history.is_empty() {
            return Ok(None);
        }
        let markers = asked.match_indices('<').map(|(place, _)| place);
        let opened = markers
            .take_while(|place| *place <= parting)
            .last()
            .filter(|place| *place > header);
        Ok(Some(opened.unwrap_or(before_marker(&asked, header, parting))))
    }

    /// Of a turn that answers no user, so that what is before it makes no chat.
    fn start_of_opening(&self, at: usize) -> Result<Option<usize>, Flaw> {
        let header = self.generation_prompt()?;
        let shorter = &header[..header.rfind('<').unwrap_or(0)];
        let ends = [&header, shorter].map(|header| {
            let place = self.text.find(header).filter(|_| !header.is_empty())?;
            Some((place, std::cmp::Reverse(place + header.len())))
        });
        let first = ends.into_iter().flatten().min().map(|(_, end)| end.0);
        if first.is_some() && !self.messages[..at].iter().any(is_assistant) {
            return Ok(first);
        }
        let mut probe = self.messages.to_vec();
        probe[at] = turn("assistant", ANSWER);
        let probe = self.render(&probe, Prompt::None)?.unwrap_or_default();
        let before = probe.split_once(ANSWER).map(|(before, _)| before);
        Ok(before.filter(|before| self.text.starts_with(before)).map(str::len))
    }

    fn generation_prompt(&self) -> Result<String, Flaw> {
        let question = [turn("user", QUESTION)];
        let with = self.render(&question, Prompt::Added)?.unwrap_or_default();
        let without = self.render(&question, Prompt::None)?.unwrap_or_default();
        Ok(with[before_marker(&with, 0, common_prefix(&with, &without))..].to_owned())
    }

    fn end(&self, at: usize, start: usize) -> Result<Option<usize>, Flaw> {
        let proved = |text: &str| Some(text.len()).filter(|end| *end >= start && self.text.starts_with(text));
        let turns = &self.messages[..=at];
        let alone = match self.messages.len() - turns.len() {
            0 => self.text.to_owned(),
            _ => self.render(turns, Prompt::None)?.unwrap_or_default(),
        };
        if let Some(end) = proved(without_next_header(&alone, &self.text[..start])) {
            return Ok(Some(end));
        }
        // A template may close the last turn in a way of its own, so let something follow this one.
        let header = self.generation_prompt()?;
        let asked = self.render(turns, Prompt::Added)?.filter(|_| !header.is_empty());
        if let Some(end) = asked.as_ref().and_then(|text| proved(text.strip_suffix(&header)?)) {
            return Ok(Some(end));
        }
        let Some(user_header) = self.user_header(&header)? else {
            return Ok(None);
        };
        let followed = self.render(&[turns, &[turn("user", ANSWER)]].concat(), Prompt::None)?;
        // Some templates end a turn with the header of the next.
        let marker = user_header.trim_end();
        let to_strip = &user_header[if alone.ends_with(marker) { marker.len() } else { 0 }..];
        Ok(followed.and_then(|text| proved(text.rsplit_once(ANSWER)?.0.strip_suffix(to_strip)?)))
    }

    fn user_header(&self, generation_prompt: &str) -> Result<Option<String>, Flaw> {
        let turns = [turn("user", QUESTION), turn("user", ANSWER)];
        let one = self.render(&turns[..1], Prompt::Added)?;
        let two = self.render(&turns, Prompt::None)?;
        Ok(one.zip(two).and_then(|(one, two)| {
            let header = two
                .split_once(ANSWER)?
                .0
                .strip_prefix(one.strip_suffix(generation_prompt)?)?;
            Some(header.to_owned()).filter(|header| !header.is_empty())
        }))
    }
}

/// Some templates end every chat by asking the assistant again, in the words that came `before` this turn.
fn without_next_header<'a>(chat: &'a str, before: &str) -> &'a str {
    let pairs = chat.bytes().rev().zip(before.bytes().rev());
    let shared = pairs
        .take_while(|(a, b)| a == b)
        .take(chat.len().saturating_sub(before.len()))
        .count();
    let repeated = &chat[chat.ceil_char_boundary(chat.len() - shared)..];
    // What they share starts with the marker that ends a turn.
    let header = repeated.split_once('>').map(|(_, header)| header.trim_start());
    let header = header.filter(|header| header.contains("assistant") && header.starts_with('<'));
    &chat[..chat.len() - header.map_or(0, str::len)]
}

fn unproved(at: usize) -> Flaw {
    Flaw::BadRow(
        format!(
            "cannot tell which tokens are turn {}'s, because the chat template rewrites it when others follow",
            at + 1
        ),
        "give a --chat-template with {% generation %} tags, or take --loss-on last",
    )
}
