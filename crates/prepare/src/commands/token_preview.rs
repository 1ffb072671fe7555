//! What `inspect` shows of a tokenised table.

use shardfeed_decode::spell;
use shardfeed_error::Result;
use shardfeed_manifest::Truncated;
use shardfeed_table::{Documents, Table, token_columns};

use crate::engine::DatasetState;

pub struct TokenPreview {
    /// The first row, for each column of ids.
    pub samples: Vec<(String, Vec<Passage>)>,
    /// Of each text, without an appended EOS.
    pub lengths: Vec<u32>,
    /// Of each text as it is packed.
    pub packed_lengths: Vec<u32>,
    pub truncated: Truncated,
}

/// Neighbouring tokens that all carry loss, or of which none is marked so.
pub struct Passage {
    pub text: String,
    pub has_loss: bool,
}

impl DatasetState {
    pub(super) fn preview_tokens(&self, table: &Table) -> Result<Option<TokenPreview>> {
        let resolved = self.resolved()?;
        if !resolved.recipe.has_tokens() {
            return Ok(None);
        }
        let mut preview = TokenPreview {
            samples: Vec::new(),
            lengths: Vec::new(),
            packed_lengths: Vec::new(),
            truncated: table.counts().truncated.unwrap_or_default(),
        };
        // Offline, the tables may be all that there is.
        let tokenizer = resolved.tokenizer.as_ref();
        let json = tokenizer.and_then(|tokenizer| tokenizer.json(self.context(), self.spec(), self.cancel()).ok());
        for at in 0..table.block_sizes().len() {
            let block = table.block(at)?;
            for column in token_columns(&resolved.recipe) {
                let Some(documents) = Documents::of(&block, &column) else {
                    continue;
                };
                preview.lengths.extend(documents.lengths().map(|len| len as u32));
                let packed = (0..block.num_rows()).map(|row| documents.tokens(row).len() as u32);
                preview.packed_lengths.extend(packed);
                if let Some(json) = json.as_ref().filter(|_| at == 0) {
                    let marks = resolved.recipe.task().and(documents.marks(documents.tokens(0)));
                    let ids = &documents.ids(0)[..documents.lengths().next().unwrap_or(0)];
                    preview
                        .samples
                        .extend(passages(json, ids, marks).map(|passages| (column, passages)));
                }
            }
        }
        Ok(Some(preview))
    }
}

/// `None` if the tokenizer cannot turn ids back into text.
fn passages(json: &[u8], mut ids: &[u32], marks: Option<&[u8]>) -> Option<Vec<Passage>> {
    let unmarked = vec![0; ids.len()];
    let runs = || marks.unwrap_or(&unmarked).chunk_by(u8::eq);
    let parts: Vec<&[u32]> = runs().filter_map(|run| ids.split_off(..run.len())).collect();
    let passage = |(text, run): (String, &[u8])| Passage {
        text,
        has_loss: run[0] == 1,
    };
    Some(spell(json, &parts).ok()?.into_iter().zip(runs()).map(passage).collect())
}
