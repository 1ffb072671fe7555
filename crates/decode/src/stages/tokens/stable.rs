//! The stable `tokenizers` crate, which transformers itself uses. It takes the pipelines that the fast one refuses.

use std::ops::Range;

use shardfeed_error::Error;
use tokenizers_stable::{Encoding, ModelWrapper, Token, Tokenizer as Library};

use super::frame::{Content, Frame, Slot, Texts};
use super::marked::Marked;
use super::tokenizer::{Cause, Encoder, Tokenizer};
use crate::stream::BOM;

pub(super) struct Stable {
    library: Library,
    largest_id: u32,
}

impl Stable {
    pub(super) fn load(json: &[u8]) -> Result<Self, Cause> {
        std::panic::catch_unwind(|| Self::parse(json)).map_err(|_| "its parts are inconsistent")?
    }

    fn parse(json: &[u8]) -> Result<Self, Cause> {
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
            last: Encoding::default(),
        })
    }

    fn frame(&self, texts: Texts) -> Result<Frame, Cause> {
        // No vocabulary has these ids, so they show where the post-processor puts each text.
        let stand_in = |at: u32| Encoding::from_tokens(vec![Token::new(u32::MAX - at, String::new(), (0, 0))], at);
        let second = (texts == Texts::Pair).then(|| stand_in(1));
        let framed = self.library.post_process(stand_in(0), second, true)?;
        let slot = |(id, type_id): (&u32, &u32)| {
            let content = match u32::MAX - id {
                at @ (0 | 1) => Content::Text(at as usize),
                _ if *id <= self.largest_id => Content::Id(*id),
                _ => return Err("its post-processor adds an id to pairs that is not in its vocabulary".into()),
            };
            let type_id = u8::try_from(*type_id)?;
            Ok(Slot { content, type_id })
        };
        let slots = framed.get_ids().iter().zip(framed.get_type_ids()).map(slot);
        Ok(Frame(slots.collect::<Result<_, Cause>>()?))
    }
}

struct StableEncoder<'a> {
    library: &'a Library,
    last: Encoding,
}

impl Encoder for StableEncoder<'_> {
    fn encode(&mut self, text: &str) -> Result<&[u32], Cause> {
        self.last = self.library.encode_fast(text, true)?;
        Ok(self.last.get_ids())
    }

    fn encode_bare(&mut self, text: &str) -> Result<&[u32], Cause> {
        self.last = self.library.encode_fast(text, false)?;
        Ok(self.last.get_ids())
    }

    fn encode_marked(&mut self, text: &str, spans: &[Range<usize>]) -> Result<Marked, Cause> {
        let encoding = self.library.encode(text, false)?;
        let mut spans = spans.iter().peekable();
        let overlaps = |(start, end): &(usize, usize)| {
            while spans.next_if(|span| span.end <= *start).is_some() {}
            u8::from(spans.peek().is_some_and(|span| span.start < *end))
        };
        Ok(Marked {
            marks: encoding.get_offsets().iter().map(overlaps).collect(),
            ids: encoding.get_ids().to_vec(),
        })
    }
}

/// The text of each run of ids, special tokens included.
pub fn spell(tokenizer_json: &[u8], runs: &[&[u32]]) -> Result<Vec<String>, Error> {
    let spell = || {
        let library = Stable::load(tokenizer_json)?.library;
        runs.iter()
            .map(|ids| library.decode(ids, false))
            .collect::<Result<_, Cause>>()
    };
    spell().map_err(|cause| Error::unreadable(format!("cannot turn ids back into text: {cause}")))
}
