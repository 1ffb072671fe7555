//! What a listing needs read, and cannot read itself: tar archives, and the tables that describe a folder's files.

use std::io::Read;

use shardfeed_error::{Cancel, Result};
use shardfeed_manifest::Reading;

pub trait Readers: Send + Sync {
    /// `files` are names with their bytes.
    fn tables(&self, files: &[(String, Vec<u8>)], reading: &Reading, cancel: &Cancel) -> Result<Box<dyn Tables>>;

    /// Tells `visit` each member's name, with its offset and size if it is a plain file.
    fn list_tar(
        &self,
        name: &str,
        input: &mut dyn Read,
        visit: &mut dyn FnMut(String, Option<(u64, u64)>) -> Result<()>,
        cancel: &Cancel,
    ) -> Result<()>;

    fn decompress(
        &self,
        name: &str,
        input: &mut dyn Read,
        take: &mut dyn FnMut(&[u8]) -> Result<()>,
        cancel: &Cancel,
    ) -> Result<()>;
}

/// The rows of several files, numbered throughout.
pub trait Tables {
    /// Each file's number of rows, and its own columns.
    fn files(&self) -> &[(usize, Vec<String>)];

    fn guesses(&self) -> &[String];

    /// The columns of numbers, each with whether it has a null.
    fn numbers(&self) -> Vec<(String, bool)>;

    fn texts(&self, column: &str) -> Result<Vec<Option<String>>>;

    /// A pack's companion. Each of `columns` is a name here and its name there, and `files` are the pack's columns.
    fn encode(&self, rows: &[Option<usize>], columns: &[(String, String)], files: &[String]) -> Result<Vec<u8>>;
}
