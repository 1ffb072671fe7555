//! Replaces a block's text with its token ids.

mod config;
mod edges;
mod eos;
mod fast;
mod file;
mod frame;
mod lists;
mod marked;
mod metaspace;
mod stable;
mod stored;
mod text;
mod tokenizer;
mod words;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, RecordBatch, StringArray};
use arrow_schema::DataType;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::TokenizerRecipe;
use shardfeed_table::TOKENS;

pub use self::config::TokenizerConfig;
pub use self::eos::eos_id;
use self::fast::Pipeline;
pub(super) use self::frame::Truncation;
use self::frame::{Frame, Texts};
pub(super) use self::lists::{TokenLists, tokenised};
pub(super) use self::marked::Marked;
use self::stable::Stable;
pub use self::stable::spell;
pub(super) use self::stored::StoredTokens;
pub(super) use self::text::HasText;
use self::text::{no_text, require_text, rows_with_text, text_of};
pub(super) use self::tokenizer::{Cause, Encoder, Tokenizer};
use super::members::lies_in;
use super::stage::{Need, Onward, StageContext, TableStage};
use crate::rows::Rows;

pub(crate) struct Tokens {
    tokenizer: Box<dyn Tokenizer>,
    recipe: TokenizerRecipe,
    /// Where texts are paired or cut, and so must be framed here.
    frame: Option<Frame>,
}

impl Tokens {
    pub(crate) fn new(recipe: &TokenizerRecipe, json: &[u8], threads: usize) -> Result<Self> {
        let tokenizer = load(recipe, json, threads)?;
        let tuning = &recipe.tuning;
        let texts = tuning.text_pair.as_ref().map_or(Texts::One, |_| Texts::Pair);
        let frame = (!tuning.is_empty()).then(|| tokenizer.frame(texts)).transpose();
        let frame = frame.map_err(|cause| cannot_load(recipe, &cause))?;
        let added = frame.as_ref().map_or(0, Frame::added);
        if let Some(most) = tuning.max_length.filter(|most| *most as usize <= added) {
            let message = format!("max_length={most} leaves no room beside the {added} ids that the tokenizer adds");
            return Err(Error::usage(message).with_hint("raise max_length"));
        }
        Ok(Self {
            tokenizer,
            recipe: recipe.clone(),
            frame,
        })
    }

    fn encode(&self, cx: &StageContext, texts: &StringArray, seconds: Option<&StringArray>) -> Result<TokenLists> {
        let eos = self.recipe.eos_id;
        let largest_id = self.tokenizer.largest_id().max(eos.unwrap_or(0));
        let capacity = (texts.value_offsets()[texts.len()] as usize).min(1 << 22) / 3;
        let mut lists = TokenLists::new(TOKENS.to_owned(), largest_id, capacity);
        let mut encoder = self.tokenizer.encoder();
        let mut truncation = Truncation::new(&self.recipe.tuning, self.frame.as_ref().map_or(0, Frame::added));
        let mut framed = Marked::default();
        let failed = |cause| Error::unreadable(format!("cannot tokenise a row of `{}`: {cause}", cx.name));
        for (row, text) in texts.iter().map(Option::unwrap_or_default).enumerate() {
            cx.cancel.check()?;
            let Some(frame) = &self.frame else {
                lists.push(encoder.encode(text).map_err(failed)?, None, eos);
                continue;
            };
            let first = encoder.encode_bare(text).map_err(failed)?.to_vec();
            let second = seconds.map(|texts| encoder.encode_bare(texts.value(row)));
            let second = second.transpose().map_err(failed)?.unwrap_or_default();
            let [of_first, of_second] = truncation.keep([first.len(), second.len()]);
            frame.fill([&first[of_first], &second[of_second]], &mut framed);
            let has_types = frame.0.iter().any(|slot| slot.type_id != 0);
            lists.push(&framed.ids, has_types.then_some(&framed.marks), eos);
        }
        cx.findings.truncate(truncation.counts);
        Ok(lists)
    }
}

impl TableStage for Tokens {
    fn needs_text(&self) -> Option<&str> {
        Some(&self.recipe.text_column)
    }

    fn need(&self, column: &str) -> Option<Need> {
        let second = self.recipe.tuning.text_pair.as_ref()?;
        lies_in(second, column).then_some(Need::Text)
    }

    fn vet(&self, cx: &StageContext, batch: &RecordBatch, before: u64) -> Result<Option<BooleanArray>> {
        rows_with_text(cx, &self.recipe.text_column, batch, Some(before))
    }

    fn apply(&self, cx: &StageContext, mut rows: Rows, onward: Onward) -> Result<()> {
        let second = self.recipe.tuning.text_pair.as_deref();
        if let Some(path) = second {
            rows = with_second_text(cx, rows, path)?;
        }
        let seconds = second.map(|path| strings(cx, &rows, path)).transpose()?;
        let lists = self.encode(cx, &strings(cx, &rows, &self.recipe.text_column)?, seconds.as_ref())?;
        onward(tokenised(cx, rows, vec![lists])?)
    }
}

fn strings(cx: &StageContext, rows: &Rows, path: &str) -> Result<StringArray> {
    let texts = match text_of(&rows.batch, path) {
        Some(texts) => texts,
        None if rows.batch.num_rows() == 0 => return Ok(StringArray::new_null(0)),
        None => return Err(no_text(cx, path)),
    };
    let texts = arrow_cast::cast(&texts, &DataType::Utf8).map_err(|cause| cx.unfit(cause))?;
    Ok(texts.as_string().clone())
}

fn with_second_text(cx: &StageContext, rows: Rows, path: &str) -> Result<Rows> {
    let len = rows.batch.num_rows();
    let texts = text_of(&rows.batch, path);
    texts.iter().try_for_each(|texts| require_text(cx, path, texts))?;
    let nulls = texts.as_ref().map(|texts| texts.logical_nulls());
    let has_text = |row| {
        nulls
            .as_ref()
            .is_some_and(|nulls| nulls.iter().all(|nulls| nulls.is_valid(row)))
    };
    for row in (0..len).filter(|row| !has_text(*row)) {
        let cause = format!("the row has no string `{path}` to tokenise");
        cx.bad_row(
            &rows,
            row,
            &cause,
            "name the columns with --text-column and --text-pair",
        )?;
    }
    let keep = BooleanArray::from((0..len).map(has_text).collect::<Vec<_>>());
    rows.filtered(&keep).map_err(|cause| cx.unfit(cause))
}

pub(super) fn load(recipe: &TokenizerRecipe, json: &[u8], threads: usize) -> Result<Box<dyn Tokenizer>> {
    if let Ok(Ok(fast)) = std::panic::catch_unwind(|| Pipeline::load(json, threads)) {
        return Ok(Box::new(fast));
    }
    Ok(Box::new(
        Stable::load(json).map_err(|cause| cannot_load(recipe, &cause))?,
    ))
}

fn cannot_load(recipe: &TokenizerRecipe, cause: &Cause) -> Error {
    let name = recipe.name.as_deref().map(|name| format!(" of `{name}`"));
    Error::unreadable(format!(
        "cannot load the tokenizer.json{}: {cause}",
        name.unwrap_or_default()
    ))
    .with_hint("give the tokenizer.json that a fast tokenizer's `save_pretrained` writes")
}
