//! Tells whether a source is Megatron's files, bare tokens or MDS, and which of its files hold the data.

use std::cell::Cell;
use std::collections::HashMap;

use shardfeed_error::{Error, Kind, Result};
use shardfeed_manifest::{FileFormat, is_compressed_name, some_of};

use super::probe::{Asker, is_absence};
use super::{headers, mds, megatron};
use crate::file::Naming;
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::data_files::is_hidden;
use crate::resolve::listing::Splits;
use crate::resolve::memo::Fresh;
use crate::resolve::pattern::{base_name, has_wildcard};
use crate::{SourceFile, absolute_source};

/// How a file of ids may end, and how those that belong with it then do.
const FILES_OF_IDS: [(&str, &[&str]); 3] = [
    (".bin", &[".idx"]),
    (".ds", &[".ds.index", ".ds.metadata", ".ds.loss"]),
    (".npy", &[".csv.gz"]),
];

/// Whether the name leaves it open that the file is of these formats.
fn may_belong(name: &str) -> bool {
    let base = base_name(name);
    base == mds::INDEX
        || base.contains(".mds")
        || base.contains(".ds.")
        || [".bin", ".idx", ".ds"].iter().any(|end| base.ends_with(end))
}

/// The file beside `file` whose name has `new` in place of the ending `old`.
fn with_ending(file: &SourceFile, old: &str, new: &str) -> SourceFile {
    let name = format!("{}{new}", file.name.strip_suffix(old).unwrap_or(&file.name));
    let origin = file.origin.as_ref().map(|place| place.sibling(base_name(&name)));
    SourceFile {
        naming: file.naming,
        mirrors: file.mirrors.clone(),
        ..SourceFile::new(name, origin)
    }
}

impl ListContext<'_> {
    /// Content decides only where `as_plain_files` has no file of another format, so that such sources list as ever.
    pub(in crate::resolve) fn format_of_pieces(
        &self,
        files: &[SourceFile],
        as_plain_files: impl FnOnce() -> Result<Splits>,
    ) -> Result<Option<FileFormat>> {
        let selection = self.selection;
        if selection.file_format.is_some() || selection.every_file {
            return Ok(selection
                .file_format
                .filter(|format| format.has_pieces() && !selection.every_file));
        }
        let is_of_no_format = |file: &SourceFile| FileFormat::from_name(&file.name).is_none();
        let is_named_for_ids = |file: &SourceFile| FILES_OF_IDS.iter().any(|(end, _)| file.name.ends_with(end));
        let may_be_bare =
            |file: &SourceFile| is_named_for_ids(file) || file.naming != Naming::Found && is_of_no_format(file);
        let is_said = selection.token_dtype.is_some() && files.iter().any(may_be_bare);
        let has_others = |splits: Splits| splits.values().flatten().any(|file| !may_belong(&file.name));
        if !is_said && (!files.iter().any(|file| may_belong(&file.name)) || as_plain_files().is_ok_and(has_others)) {
            return Ok(None);
        }
        let by_content = self.format_by_content(&self.mirrored(files.to_vec())?)?;
        Ok(by_content.or(is_said.then_some(FileFormat::Tokens)))
    }

    fn mirrored(&self, mut files: Vec<SourceFile>) -> Result<Vec<SourceFile>> {
        let mirrors = self.mirrors()?;
        files.retain(|file| file.naming != Naming::Found || !is_hidden(&file.name));
        files.iter_mut().for_each(|file| file.mirrors = mirrors.clone());
        Ok(files)
    }

    /// The first file of each kind speaks for all.
    fn format_by_content(&self, files: &[SourceFile]) -> Result<Option<FileFormat>> {
        // A file that has been fetched whole, or that is to be checked whole, is of another format.
        let is_plain = |file: &SourceFile| {
            !file.origin.as_ref().is_some_and(Place::is_local)
                && (self.selection.checksums.is_some() || self.fetcher.pin_of(file).is_some())
        };
        let first = |end: &str| {
            let ending_so = files.iter().filter(|file| file.name.ends_with(end));
            ending_so.min_by_key(|file| &file.name).filter(|file| !is_plain(file))
        };
        if let Some(index) = mds::outermost_indexes(files).first()
            && self.opens_so(index, "is mds", mds::is_index)?
        {
            return Ok(Some(FileFormat::Mds));
        }
        let unlisted = first(".bin").filter(|data| data.naming != Naming::Found);
        let index = first(".idx")
            .cloned()
            .or(unlisted.map(|data| with_ending(data, ".bin", ".idx")));
        if let Some(index) = index
            && self.opens_so(&index, "is megatron", megatron::is_index)?
        {
            return Ok(Some(FileFormat::Megatron));
        }
        if let Some(data) = first(".ds")
            && self.opens_so(&with_ending(data, ".ds", ".ds.index"), "is there", |_| true)?
        {
            return Ok(Some(FileFormat::Tokens));
        }
        let is_llm_c = |data| self.opens_so(data, "is llm.c", |head| headers::llm_c_type(head).is_some());
        Ok(first(".bin").map_or(Ok(false), is_llm_c)?.then_some(FileFormat::Tokens))
    }

    /// Whether the file is there, and `test` holds of its first bytes.
    fn opens_so(&self, file: &SourceFile, topic: &str, test: impl Fn(&[u8]) -> bool) -> Result<bool> {
        let is_absent = Cell::new(false);
        let ask = async |asker: Asker<'_>, place: &Place| {
            let head = asker.head(place).await;
            is_absent.set(head.as_ref().is_err_and(|fault| is_absence(fault, place)));
            Ok(test(&head?))
        };
        match self.look_into(file, topic, Fresh::Briefly, ask) {
            // If it is wanted after all, fetching it says what is wrong.
            Err(error) if is_absent.get() || error.kind == Kind::Offline => Ok(false),
            answer => answer,
        }
    }

    /// The source itself, unless it is the prefix of a Megatron pair or the URL of a folder of MDS.
    pub(in crate::resolve) fn completed(&self, source: &str) -> String {
        // Listing it as it is named says what is wrong.
        self.index_of(source)
            .ok()
            .flatten()
            .unwrap_or_else(|| source.to_owned())
    }

    fn index_of(&self, source: &str) -> Result<Option<String>> {
        let place_of = |source: &str| Place::parse(&absolute_source(source));
        let place = place_of(source)?;
        let is_url = matches!(place, Place::Http(_));
        let (path, query) = source.split_at(source.find('?').filter(|_| is_url).unwrap_or(source.len()));
        let names_a_file = FileFormat::from_name(path).is_some() || may_belong(path) || is_compressed_name(path);
        let is_pattern = has_wildcard(path) || path.contains('{');
        if names_a_file || is_pattern || matches!(&place, Place::Path(path) if path.exists()) {
            return Ok(None);
        }
        let file_at = |source: &str| Ok::<_, Error>(SourceFile::new("", Some(place_of(source)?)));
        let of_prefix = format!("{path}.idx{query}");
        if !path.ends_with('/') && self.opens_so(&file_at(&of_prefix)?, "is megatron", megatron::is_index)? {
            return Ok(Some(of_prefix));
        }
        let of_folder = format!("{}/{}{query}", path.trim_end_matches('/'), mds::INDEX);
        Ok((is_url && self.opens_so(&file_at(&of_folder)?, "is mds", mds::is_index)?).then_some(of_folder))
    }

    /// The files that hold the rows, each with those that belong with it.
    pub(in crate::resolve) fn data_files(&self, format: FileFormat, files: Vec<SourceFile>) -> Result<Vec<SourceFile>> {
        let files = self.mirrored(files)?;
        if format == FileFormat::Mds {
            return self.mds_shards(&files);
        }
        let listed: HashMap<&str, &SourceFile> = files.iter().map(|file| (file.name.as_str(), file)).collect();
        let kinds = &FILES_OF_IDS[..if format == FileFormat::Megatron {
            1
        } else {
            FILES_OF_IDS.len()
        }];
        let kind_of = |file: &SourceFile| kinds.iter().find(|(end, _)| file.name.ends_with(end));
        let has_known_names = format == FileFormat::Megatron || files.iter().any(|file| kind_of(file).is_some());
        let mut data = Vec::new();
        let mut left_out = Vec::new();
        for file in &files {
            let belongs_with = |(end, others): &(&str, &[&str])| {
                let other = others.iter().find(|other| file.name.ends_with(*other))?;
                Some(with_ending(file, other, end))
            };
            match (kind_of(file), kinds.iter().find_map(belongs_with)) {
                (Some((end, others)), _) => {
                    let beside = others
                        .iter()
                        .filter_map(|other| listed.get(&*with_ending(file, end, other).name));
                    data.push(SourceFile {
                        beside: beside.map(|file| (*file).clone()).collect(),
                        ..file.clone()
                    });
                }
                (None, Some(owner)) if listed.contains_key(&*owner.name) => {}
                (None, Some(owner)) if format == FileFormat::Megatron => data.push(SourceFile {
                    beside: [file.clone()].into(),
                    ..owner
                }),
                _ if file.naming == Naming::Exact => data.push(file.clone()),
                _ if !has_known_names && FileFormat::from_name(&file.name).is_none() => data.push(file.clone()),
                _ => left_out.push(file.name.as_str()),
            }
        }
        if let Some(names) = some_of(left_out) {
            self.decisions
                .mention(format!("leaving out {names}: not named as a file of token ids"));
        }
        Ok(data)
    }
}
