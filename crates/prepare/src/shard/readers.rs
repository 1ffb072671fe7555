//! Lends a listing the decoder's readers, for archives and a media folder's metadata.

use std::io::Read;

use shardfeed_decode::{Metadata, Pool};
use shardfeed_error::{Cancel, Result};
use shardfeed_fetch::{Readers, Tables};
use shardfeed_manifest::Reading;

pub(super) struct DecoderReaders(pub Pool);

impl Readers for DecoderReaders {
    fn tables(&self, files: &[(String, Vec<u8>)], reading: &Reading, cancel: &Cancel) -> Result<Box<dyn Tables>> {
        Ok(Box::new(DecodedTables(Metadata::read(
            files, reading, &self.0, cancel,
        )?)))
    }

    fn list_tar(
        &self,
        name: &str,
        input: &mut dyn Read,
        visit: &mut dyn FnMut(String, Option<(u64, u64)>) -> Result<()>,
        cancel: &Cancel,
    ) -> Result<()> {
        shardfeed_decode::list_tar(name, input, visit, cancel)
    }

    fn decompress(
        &self,
        name: &str,
        input: &mut dyn Read,
        take: &mut dyn FnMut(&[u8]) -> Result<()>,
        cancel: &Cancel,
    ) -> Result<()> {
        shardfeed_decode::decompress(name, input, take, cancel)
    }
}

struct DecodedTables(Metadata);

impl Tables for DecodedTables {
    fn files(&self) -> &[(usize, Vec<String>)] {
        &self.0.files
    }

    fn guesses(&self) -> &[String] {
        &self.0.guesses
    }

    fn numbers(&self) -> Vec<(String, bool)> {
        self.0.numbers()
    }

    fn texts(&self, column: &str) -> Result<Vec<Option<String>>> {
        self.0.texts(column)
    }

    fn encode(&self, rows: &[Option<usize>], columns: &[(String, String)], files: &[String]) -> Result<Vec<u8>> {
        self.0.encode(rows, columns, files)
    }
}
