//! Where the ids of a token file lie, and their type: by llm.c's header, by NumPy's, or by what the user says.

use std::ops::Range;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::TokenType;

use super::plan::{Cutting, damaged};
use super::probe::number;

const LLM_C_HEADER: u64 = 1024;
const NUMPY_MAGIC: &[u8] = b"\x93NUMPY";
const GPT2_END_OF_TEXT: u32 = 50256;
/// The first is the one that begins a text.
const LLAMA3_SPECIAL_IDS: Range<u32> = 128_000..128_256;

pub(super) struct Ids {
    pub dtype: TokenType,
    pub bytes: Range<u64>,
    /// The id that stands before each document, in a format that has one.
    pub opener: Option<u32>,
    /// Of an array with two dimensions.
    pub row_length: Option<u64>,
}

/// The type of the ids, if these are the first bytes of one of llm.c's files.
pub(super) fn llm_c_type(head: &[u8]) -> Option<TokenType> {
    match [number(head.get(..4)?), number(head.get(4..8)?)] {
        [20_240_520, 1] => Some(TokenType::Uint16),
        [20_240_801, 7] => Some(TokenType::Uint32),
        _ => None,
    }
}

impl Ids {
    pub(super) fn of(name: &str, head: &[u8], size: u64, cutting: Cutting) -> Result<Self> {
        let ids = match llm_c_type(head) {
            Some(dtype) => Self::of_llm_c(dtype, head, cutting),
            None if head.starts_with(NUMPY_MAGIC) => Self::of_numpy(head).ok_or_else(|| {
                Error::unreadable(format!(
                    "`{name}` is not a NumPy array of little-endian integers in one or two dimensions"
                ))
                .with_hint("save the ids as one array of uint16 or uint32")
            })?,
            None => return Self::of_bare(name, size, cutting),
        };
        cutting.agreed(name, ids.dtype)?;
        if ids.bytes.end != size {
            return Err(damaged(
                name,
                format_args!("its header promises {} bytes, and it has {size}", ids.bytes.end),
            ));
        }
        Ok(ids)
    }

    fn of_bare(name: &str, size: u64, cutting: Cutting) -> Result<Self> {
        let dtype = cutting.token_dtype.ok_or_else(|| {
            Error::usage(format!("`{name}` does not say the type of its ids"))
                .with_hint("give token_dtype: usually uint16 for a vocabulary of up to 65,536 ids, and else uint32")
        })?;
        if !size.is_multiple_of(dtype.bytes()) {
            let cause = format_args!("its {size} bytes are no whole number of {} ids", dtype.name());
            return Err(damaged(name, cause).with_hint("check token_dtype, or fetch or write the file again"));
        }
        Ok(Self {
            dtype,
            bytes: 0..size,
            opener: None,
            row_length: None,
        })
    }

    fn of_llm_c(dtype: TokenType, head: &[u8], cutting: Cutting) -> Self {
        let opener = match dtype {
            TokenType::Uint16 => cutting.eos_id.unwrap_or(GPT2_END_OF_TEXT),
            // Llama 3's EOS is never in these files.
            _ => cutting
                .eos_id
                .filter(|id| !LLAMA3_SPECIAL_IDS.contains(id))
                .unwrap_or(LLAMA3_SPECIAL_IDS.start),
        };
        let tokens = head.get(8..12).map_or(0, number);
        Self {
            dtype,
            bytes: LLM_C_HEADER..LLM_C_HEADER + tokens * dtype.bytes(),
            opener: Some(opener),
            row_length: None,
        }
    }

    /// The header is a Python dict, such as `{'descr': '<u2', 'fortran_order': False, 'shape': (7,), }`.
    fn of_numpy(head: &[u8]) -> Option<Self> {
        let start = if *head.get(6)? == 1 { 10 } else { 12 };
        let end = start + number(head.get(8..start)?) as usize;
        let header = str::from_utf8(head.get(start..end)?).ok()?.replace(' ', "");
        let between = |before: &str, after: char| Some(header.split_once(before)?.1.split_once(after)?.0);
        let dtype = match between("'descr':'", '\'')? {
            "|u1" => TokenType::Uint8,
            "|i1" => TokenType::Int8,
            "<u2" => TokenType::Uint16,
            "<i2" => TokenType::Int16,
            "<u4" => TokenType::Uint32,
            "<i4" => TokenType::Int32,
            "<u8" => TokenType::Uint64,
            "<i8" => TokenType::Int64,
            _ => return None,
        };
        let shape = between("'shape':(", ')')?
            .split_terminator(',')
            .map(|len| len.parse().ok());
        let (tokens, row_length): (u64, _) = match shape.collect::<Option<Vec<u64>>>()?[..] {
            [tokens] => (tokens, None),
            [rows, length] if header.contains("'fortran_order':False") => (rows.checked_mul(length)?, Some(length)),
            _ => return None,
        };
        Some(Self {
            dtype,
            bytes: end as u64..tokens.checked_mul(dtype.bytes())?.checked_add(end as u64)?,
            opener: None,
            row_length,
        })
    }
}
