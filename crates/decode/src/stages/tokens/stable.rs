//! The stable `tokenizers` crate, which transformers itself uses. It takes the pipelines that the fast one refuses.

use tokenizers_stable::{ModelWrapper, Tokenizer as Library};

use super::tokenizer::{Cause, Encoder, Tokenizer};
use crate::stream::BOM;

pub(super) struct Stable {
    library: Library,
    largest_id: u32,
}

impl Stable {
    pub(super) fn load(json: &[u8]) -> Result<Self, Cause> {
        let mut library = Library::from_bytes(json.strip_prefix(BOM).unwrap_or(json))?;
        library.with_padding(None).with_truncation(None)?;
        // Dropout would give other ids on each node.
        if let ModelWrapper::BPE(model) = library.get_model()
            && model.dropout.is_some()
        {
            let mut model = model.clone();
            model.dropout = None;
            library.with_model(model);
        }
        // The post-processor's ids need not be in the vocabulary.
        let framing = library.encode_fast("", true)?.get_ids().to_vec();
        let largest_id = library.get_vocab(true).into_values().chain(framing).max().unwrap_or(0);
        Ok(Self { library, largest_id })
    }
}

impl Tokenizer for Stable {
    fn largest_id(&self) -> u32 {
        self.largest_id
    }

    fn encoder(&self) -> Box<dyn Encoder + '_> {
        Box::new(StableEncoder {
            library: &self.library,
            last: Default::default(),
        })
    }
}

struct StableEncoder<'a> {
    library: &'a Library,
    last: tokenizers_stable::Encoding,
}

impl Encoder for StableEncoder<'_> {
    fn encode(&mut self, text: &str) -> Result<&[u32], Cause> {
        self.last = self.library.encode_fast(text, true)?;
        Ok(self.last.get_ids())
    }
}
