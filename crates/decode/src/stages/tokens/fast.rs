//! The fast path, through the parts of `tokenizers` 1.
//!
//! Its own `encode_into` gives other ids than transformers after an added token, and where Unigram scores tie.

use parking_lot::Mutex;
use tokenizers::normalizers::metaspace::MetaspaceNormalizer;
use tokenizers::pipeline::{
    Model, Normalizer, PipelineModel, PipelineModelScratch, PipelineToken, PipelineTokenizer, PreTokenizer,
    PreTokenizerScratch, Segment, Span, SpecialSegmentIterator, normalize_all,
};

use super::file::TokenizerFile;
use super::tokenizer::{Cause, Encoder, Tokenizer};
use super::words::WordCache;

/// The word caches of all threads together: 64 MB.
const ALL_WORD_SLOTS: usize = 1 << 21;

pub(super) struct Pipeline {
    parts: PipelineTokenizer,
    exact_model: Option<PipelineModel>,
    metaspace: Option<MetaspaceNormalizer>,
    largest_id: u32,
    word_slots: usize,
    idle: Mutex<Vec<Scratch>>,
}

struct Scratch {
    splitter: PreTokenizerScratch,
    model: PipelineModelScratch,
    cache: WordCache,
}

impl Pipeline {
    pub(super) fn load(json: &[u8], threads: usize) -> Result<Self, Cause> {
        let mut file = TokenizerFile::parse(json)?;
        let largest_id = file.vocabulary.iter().map(|(_, id)| *id).max().unwrap_or(0);
        let exact_model = file.exact_model()?;
        let metaspace = file.upgrade()?;
        let parts = tokenizers::from_json(&file.into_json()?)?;
        // The post-processor's ids need not be in the vocabulary, and the reader may number added tokens anew.
        let frame = &parts.get_post_processor().single;
        let framing = frame.prefix.iter().chain(&frame.suffix).map(|(token, _)| token.id());
        let largest_id = framing
            .chain(parts.get_added_vocabulary().get_vocab().into_values())
            .fold(largest_id, u32::max);
        let word_slots = (ALL_WORD_SLOTS / threads.next_power_of_two()).clamp(1 << 12, 1 << 18);
        Ok(Self {
            parts,
            exact_model,
            metaspace,
            largest_id,
            word_slots,
            idle: Mutex::default(),
        })
    }

    fn model(&self) -> &PipelineModel {
        self.exact_model.as_ref().unwrap_or(self.parts.get_model())
    }
}

impl Tokenizer for Pipeline {
    fn largest_id(&self) -> u32 {
        self.largest_id
    }

    fn encoder(&self) -> Box<dyn Encoder + '_> {
        let scratch = self.idle.lock().pop();
        Box::new(PipelineEncoder {
            pipeline: self,
            scratch,
            words: Vec::new(),
            ids: Vec::new(),
            word_ids: Vec::new(),
        })
    }
}

struct PipelineEncoder<'a> {
    pipeline: &'a Pipeline,
    scratch: Option<Scratch>,
    words: Vec<Span>,
    ids: Vec<u32>,
    word_ids: Vec<PipelineToken>,
}

impl PipelineEncoder<'_> {
    /// `text` is normalised, and holds no added token. It starts `offset` bytes into the document.
    fn encode_words(&mut self, text: &str, offset: usize) -> Result<(), Cause> {
        let Pipeline {
            parts,
            metaspace,
            word_slots,
            ..
        } = self.pipeline;
        let marked = metaspace
            .as_ref()
            .map(|metaspace| metaspace.normalize(text, offset))
            .transpose()?;
        let text = marked.as_deref().unwrap_or(text);
        let Scratch { splitter, model, cache } = match &mut self.scratch {
            Some(scratch) => scratch,
            none => none.insert(Scratch {
                splitter: PreTokenizerScratch::default(),
                model: self.pipeline.model().init_scratch(),
                cache: WordCache::new(*word_slots)?,
            }),
        };
        u32::try_from(text.len()).map_err(|_| "the text is longer than 4 GiB once normalised")?;
        self.words.clear();
        parts
            .get_pre_tokenizer()
            .pre_tokenize(text, splitter, &mut self.words)?;
        cache.encode(text, &self.words, &mut self.ids, |word, out| {
            self.word_ids.clear();
            self.pipeline
                .model()
                .tokenize_spans(text, &[word], model, &mut self.word_ids)?;
            out.extend_from_slice(PipelineToken::cast_slice(&self.word_ids));
            Ok(())
        })
    }
}

impl Encoder for PipelineEncoder<'_> {
    /// The steps of `PipelineTokenizer::encode_into`, with our word cache before the model.
    fn encode(&mut self, text: &str) -> Result<&[u32], Cause> {
        let parts = &self.pipeline.parts;
        let added = parts.get_added_vocabulary();
        let frame = &parts.get_post_processor().single;
        self.ids.clear();
        self.ids.extend(frame.prefix.iter().map(|(token, _)| token.id()));
        for segment in SpecialSegmentIterator::new(text, added, false, false) {
            let (text, start) = match segment {
                Segment::Text { text, input_offset } => (text, input_offset),
                Segment::SpecialToken(id) => {
                    self.ids.push(id);
                    continue;
                }
            };
            let text = normalize_all(parts.get_normalizers(), text, start)?;
            for segment in SpecialSegmentIterator::new(&text, added, true, false) {
                match segment {
                    Segment::Text { text, input_offset } => self.encode_words(text, start + input_offset)?,
                    Segment::SpecialToken(id) => self.ids.push(id),
                }
            }
        }
        self.ids.extend(frame.suffix.iter().map(|(token, _)| token.id()));
        Ok(&self.ids)
    }
}

impl Drop for PipelineEncoder<'_> {
    fn drop(&mut self) {
        self.pipeline
            .idle
            .lock()
            .extend(self.scratch.take().filter(|_| !std::thread::panicking()));
    }
}
