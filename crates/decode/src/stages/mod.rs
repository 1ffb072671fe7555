//! From parsed rows to stored rows. A stage knows no format.

mod choose;
mod json_text;
mod measure;
mod members;
mod partitions;
mod pixels;
mod row_hash;
mod stage;
mod tokens;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::Recipe;

use self::choose::Choose;
use self::json_text::JsonText;
use self::measure::Measure;
pub(crate) use self::members::lies_in;
use self::partitions::Partitions;
use self::pixels::Pixels;
pub(crate) use self::stage::{StageContext, TableStage};
pub use self::tokens::eos_id;
use self::tokens::{HasText, Tokens};

/// The recipe's stages, in their order.
pub(crate) fn of(recipe: &Recipe, tokenizer_json: Option<&[u8]>, threads: usize) -> Result<Vec<Box<dyn TableStage>>> {
    let mut stages: Vec<Box<dyn TableStage>> = vec![Box::new(JsonText), Box::new(Partitions)];
    let text_column = recipe.tokenizer.as_ref().map(|tokenizer| tokenizer.text_column.clone());
    if !recipe.choice.is_empty() {
        stages.push(Box::new(Choose::new(&recipe.choice, text_column.clone())?));
        stages.extend(text_column.map(|column| Box::new(HasText { column }) as _));
    }
    stages.push(Box::new(Measure));
    if !recipe.image_size.is_empty() {
        stages.push(Box::new(Pixels::new(recipe)));
    }
    if let Some(tokenizer) = &recipe.tokenizer {
        let json = tokenizer_json.ok_or_else(|| Error::usage("the tokenizer has no tokenizer.json"))?;
        stages.push(Box::new(Tokens::new(tokenizer, json, threads)?));
    }
    Ok(stages)
}
