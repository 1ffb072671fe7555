//! From parsed rows to stored rows. A stage knows no format.

mod chat;
mod choose;
mod json_text;
mod measure;
mod members;
mod partitions;
mod pixels;
mod row_hash;
mod stage;
mod tokens;

use shardfeed_condition::Condition;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Recipe;

use self::chat::Chats;
use self::choose::Choose;
use self::json_text::JsonText;
use self::measure::Measure;
pub(crate) use self::members::lies_in;
use self::partitions::Partitions;
use self::pixels::Pixels;
pub(crate) use self::stage::{Need, StageContext, TableStage};
use self::tokens::{HasText, StoredTokens, Tokens};
pub use self::tokens::{TokenizerConfig, eos_id, spell};

/// The recipe's stages, in their order.
pub(crate) fn of(recipe: &Recipe, tokenizer_json: Option<&[u8]>, threads: usize) -> Result<Vec<Box<dyn TableStage>>> {
    let condition = recipe.choice.condition.as_deref().map(Condition::parse).transpose()?;
    let tested = condition.iter().flat_map(Condition::columns);
    let partitions = Partitions {
        tested: tested.map(|column| column.path.clone()).collect(),
    };
    let mut stages: Vec<Box<dyn TableStage>> = vec![Box::new(JsonText), Box::new(partitions)];
    let tokenizer = recipe.tokenizer.as_ref().filter(|_| !recipe.is_pretokenised());
    let of_texts = tokenizer.filter(|_| recipe.task().is_none());
    if !recipe.choice.is_empty() {
        let texts = of_texts
            .iter()
            .flat_map(|it| [Some(&it.text_column), it.tuning.text_pair.as_ref()]);
        let of_task = recipe.task().into_iter().flat_map(chat::columns_of);
        let tokenised = texts
            .flatten()
            .chain(&recipe.reading.token_column)
            .cloned()
            .chain(of_task.map(|name| (*name).to_owned()));
        stages.push(Box::new(Choose::new(condition, &recipe.choice, tokenised.collect())));
        let column = of_texts.map(|tokenizer| tokenizer.text_column.clone());
        stages.extend(column.map(|column| Box::new(HasText { column }) as _));
    }
    stages.push(Box::new(Measure));
    if !recipe.image_size.is_empty() {
        stages.push(Box::new(Pixels::new(recipe)));
    }
    if let Some(column) = recipe.reading.token_column.clone() {
        stages.push(Box::new(StoredTokens { column }));
    }
    if let Some(tokenizer) = tokenizer {
        let json = tokenizer_json.ok_or_else(|| Error::usage("the tokenizer has no tokenizer.json"))?;
        stages.push(match recipe.task() {
            Some(task) => Box::new(Chats::new(task, tokenizer, json, threads)?),
            None => Box::new(Tokens::new(tokenizer, json, threads)?),
        });
    }
    Ok(stages)
}
