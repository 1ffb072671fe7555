//! Replaces a block's text with its token ids.

mod eos;
mod fast;
mod file;
mod metaspace;
mod stable;
mod text;
mod tokenizer;
mod words;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{UInt16Type, UInt32Type};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, ListArray, PrimitiveArray, RecordBatch, StringArray,
};
use arrow_buffer::{ArrowNativeType, OffsetBuffer};
use arrow_schema::{DataType, Field};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::TokenizerRecipe;
use shardfeed_table::{EOS_APPENDED, TOKENS, column_of};

pub use self::eos::eos_id;
use self::fast::Pipeline;
use self::stable::Stable;
pub(super) use self::text::HasText;
use self::text::{no_text, rows_with_text, text_of};
use self::tokenizer::{Cause, Tokenizer};
use super::stage::{Onward, StageContext, TableStage};
use crate::rows::{Rows, batch_of};

pub(crate) struct Tokens {
    tokenizer: Box<dyn Tokenizer>,
    text_column: String,
    eos: Option<u32>,
}

impl Tokens {
    pub(crate) fn new(recipe: &TokenizerRecipe, json: &[u8], threads: usize) -> Result<Self> {
        let tokenizer = load(json, threads).map_err(|cause| {
            let name = recipe
                .name
                .as_deref()
                .map(|name| format!(" of `{name}`"))
                .unwrap_or_default();
            Error::unreadable(format!("cannot load the tokenizer.json{name}: {cause}"))
                .with_hint("give the tokenizer.json that a fast tokenizer's `save_pretrained` writes")
        })?;
        Ok(Self {
            tokenizer,
            text_column: recipe.text_column.clone(),
            eos: recipe.eos_id,
        })
    }

    fn encode<T: ArrowPrimitiveType>(
        &self,
        cx: &StageContext,
        texts: &StringArray,
    ) -> Result<(ListArray, BooleanArray)> {
        let mut ids: Vec<T::Native> =
            Vec::with_capacity(texts.value_offsets()[texts.len()].as_usize().min(1 << 22) / 3);
        let mut lengths = Vec::with_capacity(texts.len());
        let mut appended = Vec::with_capacity(texts.len());
        let mut encoder = self.tokenizer.encoder();
        for text in texts {
            cx.cancel.check()?;
            let failed = |cause| Error::unreadable(format!("cannot tokenise a row of `{}`: {cause}", cx.name));
            let start = ids.len();
            let document = encoder.encode(text.unwrap_or_default()).map_err(failed)?;
            let eos = self.eos.filter(|eos| document.last() != Some(eos));
            ids.extend(document.iter().map(|id| T::Native::usize_as(*id as usize)));
            ids.extend(eos.map(|id| T::Native::usize_as(id as usize)));
            lengths.push(ids.len() - start);
            appended.push(eos.is_some());
        }
        let item = Field::new_list_field(T::DATA_TYPE, true);
        let ids = PrimitiveArray::<T>::new(ids.into(), None);
        let list = ListArray::try_new(item.into(), OffsetBuffer::from_lengths(lengths), Arc::new(ids), None);
        Ok((list.map_err(|cause| cx.unfit(cause))?, appended.into()))
    }
}

impl TableStage for Tokens {
    fn needs_text(&self) -> Option<&str> {
        Some(&self.text_column)
    }

    fn vet(&self, cx: &StageContext, batch: RecordBatch, before: u64) -> Result<RecordBatch> {
        rows_with_text(cx, &self.text_column, batch, Some(before))
    }

    fn apply(&self, cx: &StageContext, rows: Rows, onward: Onward) -> Result<()> {
        let Rows {
            batch,
            mut schema,
            skipped,
            ..
        } = rows;
        let texts = text_of(&batch, &self.text_column).ok_or_else(|| no_text(cx, &self.text_column))?;
        let texts = arrow_cast::cast(&texts, &DataType::Utf8).map_err(|cause| cx.unfit(cause))?;
        let (ids, appended) = if self.tokenizer.largest_id().max(self.eos.unwrap_or(0)) <= u16::MAX.into() {
            self.encode::<UInt16Type>(cx, texts.as_string())?
        } else {
            self.encode::<UInt32Type>(cx, texts.as_string())?
        };
        let tokens = ids.values().len() as u64;
        let keeps = |name: &str| cx.recipe.keeps(name) && name != TOKENS && name != EOS_APPENDED;
        let ids_field = Field::new(TOKENS, ids.data_type().clone(), false);
        schema.retain(|column| keeps(&column.name));
        schema.insert(0, column_of(&ids_field));

        let mut columns: Vec<(Field, ArrayRef)> = vec![
            (ids_field, Arc::new(ids)),
            (Field::new(EOS_APPENDED, DataType::Boolean, false), Arc::new(appended)),
        ];
        let others = batch
            .schema_ref()
            .fields()
            .iter()
            .zip(batch.columns())
            .filter(|(field, _)| keeps(field.name()));
        columns.extend(others.map(|(field, array)| (field.as_ref().clone(), array.clone())));
        let (fields, arrays) = columns.into_iter().unzip();
        let batch = batch_of(fields, arrays, batch.num_rows()).map_err(|cause| cx.unfit(cause))?;
        onward(Rows {
            batch,
            schema,
            skipped,
            tokens,
            as_written: Vec::new(),
        })
    }
}

fn load(json: &[u8], threads: usize) -> Result<Box<dyn Tokenizer>, Cause> {
    if let Ok(Ok(fast)) = std::panic::catch_unwind(|| Pipeline::load(json, threads)) {
        return Ok(Box::new(fast));
    }
    let stable = std::panic::catch_unwind(|| Stable::load(json));
    Ok(Box::new(stable.map_err(|_| "its parts are inconsistent")??))
}
