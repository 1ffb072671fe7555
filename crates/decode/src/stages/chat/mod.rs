//! Replaces a task's rows with token ids, each marked with whether it carries loss.

mod example;
mod flaw;
mod python;
mod template;
mod turns;
mod values;

use arrow_array::BooleanArray;
use minijinja::Value;
use shardfeed_error::Result;
use shardfeed_manifest::{LossOn, Task, TokenizerRecipe};
use shardfeed_table::TOKENS;

pub(super) use self::example::columns_of;
use self::example::{Example, Row};
use self::flaw::Flaw;
use self::template::{Prompt, Templates};
use super::stage::{Need, Onward, StageContext, TableStage};
use super::tokens::{self, Encoder, Marked, TokenLists, Tokenizer, Truncation, tokenised};
use crate::rows::Rows;

pub(super) struct Chats {
    task: Task,
    recipe: TokenizerRecipe,
    templates: Templates,
    tokenizer: Box<dyn Tokenizer>,
}

impl Chats {
    pub(super) fn new(task: Task, recipe: &TokenizerRecipe, json: &[u8], threads: usize) -> Result<Self> {
        Ok(Self {
            task,
            recipe: recipe.clone(),
            templates: Templates::new(&recipe.tuning)?,
            tokenizer: tokens::load(recipe, json, threads)?,
        })
    }

    fn loss_on(&self) -> LossOn {
        self.recipe.tuning.loss_on.unwrap_or(LossOn::Assistant)
    }

    /// One text for each of the task's columns of ids.
    fn encode(&self, row: &Row, encoder: &mut dyn Encoder) -> Result<Vec<Marked>, Flaw> {
        match row.example(self.task)? {
            Example::Plain { prompt, completions } => self.encode_plain(&prompt, &completions, encoder),
            Example::Chats { chats, prompt_turns } => {
                let turns = chats.iter().map(Vec::len).max().unwrap_or(0);
                let renderer = self
                    .templates
                    .renderer(row.tools()?, row.variables()?, row.bytes, turns)?;
                let encode = |messages: &Vec<Value>| {
                    let whole = renderer.render(messages, Prompt::None)?;
                    if self.loss_on() == LossOn::All {
                        return Ok(Marked::new(encoder.encode_bare(&whole.text)?, 1));
                    }
                    let spans = turns::with_loss(&renderer, messages, &whole, prompt_turns, self.loss_on())?;
                    Ok(encoder.encode_marked(&whole.text, &spans)?)
                };
                chats.iter().map(encode).collect()
            }
        }
    }

    /// The loss starts where the ids of the prompt alone part from those of any whole text.
    fn encode_plain(&self, prompt: &str, endings: &[String], encoder: &mut dyn Encoder) -> Result<Vec<Marked>, Flaw> {
        let eos = self.recipe.tuning.special_tokens.get("eos_token");
        let eos = eos.ok_or_else(|| {
            Flaw::Fatal(
                "a completion ends with EOS, and the tokenizer names none".into(),
                "give --eos-id",
            )
        })?;
        let whole = |ending: &String| {
            let eos = if ending.ends_with(eos) { "" } else { eos };
            Ok(Marked::new(encoder.encode(&[prompt, ending, eos].concat())?, 1))
        };
        let mut texts: Vec<Marked> = endings.iter().map(whole).collect::<Result<_, Flaw>>()?;
        if self.loss_on() != LossOn::All {
            let prompt = encoder.encode(prompt)?;
            let shared = |text: &Marked| text.ids.iter().zip(prompt).take_while(|(a, b)| a == b).count();
            let shared = texts.iter().map(shared).min().unwrap_or(0);
            texts.iter_mut().for_each(|text| text.marks[..shared].fill(0));
        }
        Ok(texts)
    }
}

impl TableStage for Chats {
    fn need(&self, column: &str) -> Option<Need> {
        columns_of(self.task)
            .iter()
            .any(|name| name.eq_ignore_ascii_case(column))
            .then_some(Need::AsWritten)
    }

    fn apply(&self, cx: &StageContext, rows: Rows, onward: Onward) -> Result<()> {
        let lists_of = |prefix| TokenLists::new(format!("{prefix}{TOKENS}"), self.tokenizer.largest_id(), 0);
        let mut lists: Vec<TokenLists> = Task::prefixes(Some(self.task)).iter().map(lists_of).collect();
        let mut encoder = self.tokenizer.encoder();
        let mut truncation = Truncation::new(&self.recipe.tuning, 0);
        let mut kept = vec![false; rows.batch.num_rows()];
        for (at, is_kept) in kept.iter_mut().enumerate() {
            cx.cancel.check()?;
            let texts =
                match Row::read(&rows, at, self.task, cx.findings).and_then(|row| self.encode(&row, &mut *encoder)) {
                    Ok(texts) => texts,
                    Err(Flaw::BadRow(cause, hint)) => {
                        cx.bad_row(&rows, at, &cause, hint)?;
                        continue;
                    }
                    Err(Flaw::Fatal(cause, hint)) => return Err(cx.error_in(&rows, at, &cause).with_hint(hint)),
                };
            let cut = texts.iter().map(|text| {
                let [kept, _] = truncation.keep([text.ids.len(), 0]);
                (&text.ids[kept.clone()], &text.marks[kept])
            });
            let cut: Vec<(&[u32], &[u8])> = cut.collect();
            // Nothing predicts the first token.
            *is_kept = cut.iter().all(|(_, marks)| marks.iter().skip(1).any(|mark| *mark == 1));
            if !*is_kept {
                cx.findings.skip_without_loss(1);
                continue;
            }
            for (lists, (ids, marks)) in lists.iter_mut().zip(cut) {
                lists.push(ids, Some(marks), None);
            }
        }
        cx.findings.truncate(truncation.counts);
        let rows = rows
            .filtered(&BooleanArray::from(kept))
            .map_err(|cause| cx.unfit(cause))?;
        onward(tokenised(cx, rows, lists)?)
    }
}
