//! Megatron's `.idx`: a header, each sequence's length, each one's offset in the `.bin`, and the documents' bounds.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{ByteSpan, Layout, TokenType};

use super::marks::{self, Mark};
use super::plan::{Cutting, Part, damaged, mismatched};
use super::probe::{Probe, number};
use crate::net::Fault;

const MAGIC: &[u8] = b"MMIDIDX\0\0";
const LENGTHS: u64 = 34;

pub(super) fn is_index(head: &[u8]) -> bool {
    head.starts_with(MAGIC)
}

struct Index<'a> {
    probe: &'a Probe<'a>,
    dtype: TokenType,
    sequences: u64,
    /// `None` if its writer ended none. Each sequence is then one.
    documents: Option<u64>,
}

impl<'a> Index<'a> {
    fn read(probe: &'a Probe<'a>, name: &str) -> Result<Self> {
        let refuse = |cause: &str, hint| Error::unreadable(format!("`{name}` {cause}")).with_hint(hint);
        if !probe.head.starts_with(&MAGIC[..probe.head.len().min(MAGIC.len())]) {
            return Err(refuse(
                "is not a Megatron index",
                "check the file, or give another --file-format",
            ));
        }
        let header = probe
            .head
            .get(..LENGTHS as usize)
            .ok_or_else(|| damaged(name, "it ends within its header"))?;
        if number(&header[9..17]) != 1 {
            return Err(refuse(
                "is a Megatron index of another version than 1",
                "write it with megatron-core",
            ));
        }
        let dtype = match header[17] {
            1 => TokenType::Uint8,
            2 => TokenType::Int8,
            3 => TokenType::Int16,
            4 => TokenType::Int32,
            5 => TokenType::Int64,
            8 => TokenType::Uint16,
            _ => {
                return Err(refuse(
                    "indexes floats or an unknown type, and not token ids",
                    "write it with integers",
                ));
            }
        };
        let sequences = number(&header[18..26]);
        let bounds = number(&header[26..]);
        let expected = u128::from(LENGTHS) + 12 * u128::from(sequences) + 8 * u128::from(bounds);
        let size = u128::from(probe.size());
        if sequences > 0 && size == expected + u128::from(sequences) {
            return Err(refuse(
                "is multimodal, so not all of its sequences are token ids",
                "write the text by itself",
            ));
        }
        if size != expected {
            return Err(damaged(
                name,
                format_args!("its header promises {expected} bytes, and it has {size}"),
            ));
        }
        Ok(Self {
            probe,
            dtype,
            sequences,
            documents: bounds.checked_sub(1).filter(|documents| *documents > 0),
        })
    }

    fn length_at(&self, sequence: u64) -> u64 {
        LENGTHS + 4 * sequence
    }

    fn offset_at(&self, sequence: u64) -> u64 {
        self.length_at(self.sequences) + 8 * sequence
    }

    fn bound_at(&self, document: u64) -> u64 {
        self.offset_at(self.sequences) + 8 * document
    }

    /// The size that the `.bin` must have.
    async fn data_bytes(&self) -> Result<u64, Fault> {
        let Some(last) = self.sequences.checked_sub(1) else {
            return Ok(0);
        };
        let length = self.probe.number::<4>(self.length_at(last)).await?;
        let offset = self.probe.number::<8>(self.offset_at(last)).await?;
        Ok(offset.saturating_add(length * self.dtype.bytes()))
    }

    async fn mark(&self, document: u64, data_bytes: u64) -> Result<Mark, Fault> {
        let sequence = match self.documents {
            Some(_) => self.probe.number::<8>(self.bound_at(document)).await?,
            None => document,
        };
        let byte = if sequence < self.sequences {
            self.probe.number::<8>(self.offset_at(sequence)).await?
        } else {
            data_bytes
        };
        Ok(Mark {
            document,
            sequence,
            byte,
            weight: byte
                .saturating_add(sequence.saturating_mul(12))
                .saturating_add(8 * document),
        })
    }

    fn part(&self, start: Mark, end: Mark) -> Part {
        let lengths = self.length_at(start.sequence)..self.length_at(end.sequence);
        let offsets = self.offset_at(start.sequence)..self.offset_at(end.sequence);
        let bounds = self
            .documents
            .map(|_| self.bound_at(start.document)..self.bound_at(end.document + 1));
        Part {
            first_row: Some(start.document),
            bytes: ByteSpan(start.byte..end.byte),
            of_index: [lengths, offsets].into_iter().chain(bounds).map(ByteSpan).collect(),
            layout: Layout::Megatron {
                dtype: self.dtype,
                sequences: end.sequence - start.sequence,
                documents: self.documents.map(|_| end.document - start.document),
            },
        }
    }
}

/// What lies between the cuts is checked when a piece is decoded.
pub(super) async fn parts(
    (name, data): (&str, &Probe<'_>),
    (index_name, index): (&str, &Probe<'_>),
    cutting: Cutting,
) -> Result<Vec<Part>, Fault> {
    let index = Index::read(index, index_name)?;
    cutting.agreed(index_name, index.dtype)?;
    let size = index.data_bytes().await?;
    if size != data.size() {
        let cause = format_args!("the index describes {size} bytes, and the file has {}", data.size());
        return Err(mismatched(name, index_name, cause).into());
    }
    let documents = index.documents.unwrap_or(index.sequences);
    if documents == 0 {
        return Ok(Vec::new());
    }
    let mark_of = async |document| index.mark(document, size).await;
    let start = mark_of(0).await?;
    let end = mark_of(documents).await?;
    if start.weight != 0 || end.sequence != index.sequences {
        return Err(mismatched(name, index_name, "its documents do not cover all of its sequences").into());
    }
    let disorder = || mismatched(name, index_name, "its bounds or offsets are out of order");
    let target = cutting.piece_bytes(name, end.weight)?;
    let marks = marks::choose(end, target, data.asker().width(), mark_of, disorder).await?;
    Ok(marks.windows(2).map(|two| index.part(two[0], two[1])).collect())
}
