//! The fast path, through the parts of `tokenizers` 1.
//!
//! Its own `encode_into` gives other ids than transformers after an added token, and where Unigram scores tie.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;
use tokenizers::normalizers::metaspace::MetaspaceNormalizer;
use tokenizers::pipeline::{
    Model, Normalizer, PipelineModel, PipelineModelScratch, PipelineToken, PipelineTokenizer, PreTokenizer,
    PreTokenizerScratch, Segment, Span, SpecialSegmentIterator, normalize_all,
};

use super::edges::Edges;
use super::file::TokenizerFile;
use super::frame::{Content, Frame, Slot, Texts};
use super::marked::Marked;
use super::stable::Stable;
use super::tokenizer::{Cause, Encoder, Tokenizer};
use super::words::WordCache;

/// The word caches of all threads together: 64 MB.
const ALL_WORD_SLOTS: usize = 1 << 21;

pub(super) struct Pipeline {
    parts: PipelineTokenizer,
    exact_model: Option<PipelineModel>,
    metaspace: Option<MetaspaceNormalizer>,
    largest_id: u32,
    /// The text of each added token that takes no spaces from before it.
    added_texts: HashMap<u32, String>,
    /// Ids above `largest_id` then stand for bytes that the vocabulary lacks.
    has_stand_ins: bool,
    /// For the rare texts that only it gets right. It is loaded from `json` when the first of them comes.
    stable: OnceLock<Result<Stable, String>>,
    json: Vec<u8>,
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
        let first_stand_in = largest_id.checked_add(1).ok_or("its ids are too large")?;
        let has_stand_ins = file.stand_in_for_missing_bytes(first_stand_in);
        let exact_model = file.exact_model()?;
        let metaspace = file.upgrade()?;
        let stripping = file.tokens_that_strip_before();
        let parts = tokenizers::from_json(&file.into_json()?)?;
        // The post-processor's ids need not be in the vocabulary, and the reader may number added tokens anew.
        let frame = &parts.get_post_processor().single;
        let framing = frame.prefix.iter().chain(&frame.suffix).map(|(token, _)| token.id());
        let largest_id = framing
            .chain(parts.get_added_vocabulary().get_vocab().into_values())
            .fold(largest_id, u32::max);
        if has_stand_ins && largest_id >= first_stand_in {
            return Err("its ids cannot be told from the stand-ins".into());
        }
        let word_slots = (ALL_WORD_SLOTS / threads.next_power_of_two()).clamp(1 << 12, 1 << 18);
        let added = parts.get_added_vocabulary().get_vocab().into_iter();
        let added = added.filter(|(text, _)| !stripping.contains(text));
        Ok(Self {
            added_texts: added.map(|(text, id)| (id, text)).collect(),
            parts,
            exact_model,
            metaspace,
            largest_id,
            has_stand_ins,
            stable: OnceLock::new(),
            json: json.to_vec(),
            word_slots,
            idle: Mutex::default(),
        })
    }

    fn stable(&self) -> Result<Box<dyn Encoder + '_>, Cause> {
        let load = || Stable::load(&self.json).map_err(|cause| cause.to_string());
        Ok(self
            .stable
            .get_or_init(load)
            .as_ref()
            .map_err(String::as_str)?
            .encoder())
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

    fn frame(&self, texts: Texts) -> Result<Frame, Cause> {
        let processor = self.parts.get_post_processor();
        let template = match texts {
            Texts::One => &processor.single,
            Texts::Pair => &processor.pair,
        };
        let ids = |tokens: &[(PipelineToken, u8)]| {
            let slot = |(token, type_id): &(PipelineToken, u8)| Slot {
                content: Content::Id(token.id()),
                type_id: *type_id,
            };
            tokens.iter().map(slot).collect::<Vec<_>>()
        };
        let text = |at, type_id| Slot {
            content: Content::Text(at),
            type_id,
        };
        let mut slots = ids(&template.prefix);
        slots.push(text(0, template.a_type_id));
        slots.extend(ids(&template.infix));
        slots.extend(template.b_type_id.map(|type_id| text(1, type_id)));
        slots.extend(ids(&template.suffix));
        if texts == Texts::Pair && template.b_type_id.is_none() {
            return Err("its post-processor has no place for a second text".into());
        }
        if slots
            .iter()
            .any(|slot| matches!(slot.content, Content::Id(id) if id > self.largest_id))
        {
            return Err("its post-processor adds an id to pairs that is not in its vocabulary".into());
        }
        Ok(Frame(slots))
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

    /// The steps of `PipelineTokenizer::encode_into`, with our word cache before the model.
    fn push_document(&mut self, text: &str) -> Result<(), Cause> {
        for segment in SpecialSegmentIterator::new(text, self.pipeline.parts.get_added_vocabulary(), false, false) {
            match segment {
                Segment::Text { text, input_offset } => self.push_segment(text, input_offset)?,
                Segment::SpecialToken(id) => self.ids.push(id),
            }
        }
        Ok(())
    }

    /// `text` lies between special tokens, `start` bytes into the document.
    fn push_segment(&mut self, text: &str, start: usize) -> Result<(), Cause> {
        let parts = &self.pipeline.parts;
        let text = normalize_all(parts.get_normalizers(), text, start)?;
        for segment in SpecialSegmentIterator::new(&text, parts.get_added_vocabulary(), true, false) {
            match segment {
                Segment::Text { text, input_offset } => self.encode_words(text, start + input_offset)?,
                Segment::SpecialToken(id) => self.ids.push(id),
            }
        }
        Ok(())
    }

    /// A bound within the segment is between tokens if the text before it alone gives the same first ids.
    fn push_with_edges(&mut self, text: &str, start: usize, edges: &mut Edges) -> Result<(), Cause> {
        let first = self.ids.len();
        edges.place(start, first);
        self.push_segment(text, start)?;
        let end = self.ids.len();
        while let Some(bound) = edges
            .wanted()
            .filter(|bound| (start..start + text.len()).contains(bound))
        {
            self.push_segment(&text[..bound - start], start)?;
            let tokens = self.ids.len() - end;
            let is_between = self.ids[first..end].starts_with(&self.ids[end..]);
            self.ids.truncate(end);
            if !is_between {
                break;
            }
            edges.place(bound, first + tokens);
        }
        Ok(())
    }

    fn met_missing_byte(&self) -> bool {
        self.pipeline.has_stand_ins && self.ids.iter().copied().max() > Some(self.pipeline.largest_id)
    }

    /// Where a special token starts and ends, if the one before it, or the text, ended at `after`.
    fn extent(&self, text: &str, id: u32, after: usize) -> Option<Range<usize>> {
        let token = self.pipeline.added_texts.get(&id)?;
        // The token before may have taken the spaces that follow it.
        let rest = [&text[after..], text[after..].trim_start()];
        let start = text.len() - rest.into_iter().find(|rest| rest.starts_with(token))?.len();
        Some(start..start + token.len())
    }
}

impl Encoder for PipelineEncoder<'_> {
    fn encode(&mut self, text: &str) -> Result<&[u32], Cause> {
        let frame = &self.pipeline.parts.get_post_processor().single;
        self.ids.clear();
        self.ids.extend(frame.prefix.iter().map(|(token, _)| token.id()));
        self.push_document(text)?;
        self.ids.extend(frame.suffix.iter().map(|(token, _)| token.id()));
        if self.met_missing_byte() {
            self.ids = self.pipeline.stable()?.encode(text)?.to_vec();
        }
        Ok(&self.ids)
    }

    fn encode_bare(&mut self, text: &str) -> Result<&[u32], Cause> {
        self.ids.clear();
        self.push_document(text)?;
        if self.met_missing_byte() {
            self.ids = self.pipeline.stable()?.encode_bare(text)?.to_vec();
        }
        Ok(&self.ids)
    }

    fn encode_marked(&mut self, text: &str, spans: &[Range<usize>]) -> Result<Marked, Cause> {
        // Tokenizers differ in whether a space counts as part of its token.
        if spans.iter().any(|span| text[..span.end].ends_with(' ')) {
            return self.pipeline.stable()?.encode_marked(text, spans);
        }
        let mut edges = Edges::new(spans);
        let mut reached = Some(0);
        self.ids.clear();
        for segment in SpecialSegmentIterator::new(text, self.pipeline.parts.get_added_vocabulary(), false, false) {
            match segment {
                Segment::Text { text, input_offset } => {
                    self.push_with_edges(text, input_offset, &mut edges)?;
                    reached = Some(input_offset + text.len());
                }
                Segment::SpecialToken(id) => {
                    let extent = reached.and_then(|after| self.extent(text, id, after));
                    extent
                        .iter()
                        .for_each(|extent| edges.place(extent.start, self.ids.len()));
                    reached = extent.map(|extent| extent.end);
                    self.ids.push(id);
                }
            }
        }
        edges.place(text.len(), self.ids.len());
        match edges.marks(self.ids.len()).filter(|_| !self.met_missing_byte()) {
            Some(marks) => Ok(Marked {
                ids: self.ids.clone(),
                marks,
            }),
            None => self.pipeline.stable()?.encode_marked(text, spans),
        }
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
