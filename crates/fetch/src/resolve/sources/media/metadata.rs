//! Joins the rows of tables to a tree's files, by name.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use shardfeed_error::{Error, IoContext, Result};
use shardfeed_manifest::{Digest, MediaKind, some_of};
use shardfeed_store::{Lookup, Verify};

use super::tree::{Tree, folder_of, plain_name};
use crate::pack::{Holder, Member};
use crate::readers::Tables;
use crate::resolve::context::ListContext;
use crate::resolve::decisions::Decisions;
use crate::resolve::pattern::base_name;
use crate::resolve::split_names::loose_split;
use crate::{Selection, SourceFile, redact};

const FILE_NAME: &str = "file_name";
const OF_PARTNER: &str = "_file_name";
/// A table is held in memory while it is joined.
const MAX_METADATA_BYTES: u64 = 1 << 30;
/// The record of the blob that a member of an archive was copied to.
const MEMBER: &str = "member";

pub(super) struct Join<'a> {
    pub tables: Box<dyn Tables>,
    pub table_names: Vec<String>,
    /// The option named the table.
    pub is_asked_for: bool,
    /// The tables' columns of names. The first names a sample's own file, and the others its partners, such as a mask.
    pub keys: Vec<String>,
    /// By each sample's own file.
    pub rows: BTreeMap<&'a str, Vec<Row<'a>>>,
    left_out: OnceCell<Vec<String>>,
}

pub(super) struct Row<'a> {
    pub number: usize,
    pub table: usize,
    pub partners: Vec<Option<&'a str>>,
}

impl Join<'_> {
    pub(super) fn has_column(&self, name: &str) -> bool {
        self.tables
            .files()
            .iter()
            .any(|(_, columns)| columns.iter().any(|column| column == name))
    }

    /// The columns that the files come in.
    pub(super) fn file_columns(&self, kind: MediaKind) -> Vec<String> {
        let name = |key: &String| key.strip_suffix(OF_PARTNER).unwrap_or(kind.column()).to_owned();
        self.keys.iter().map(name).collect()
    }

    /// No tensor holds a null, so such a column would stop a program that has always read this folder.
    pub(super) fn leave_out_numbers_with_gaps(&self, lacks_rows: bool, decisions: &Decisions) {
        let numbers = self.tables.numbers().into_iter();
        let with_gaps = numbers.filter_map(|(name, has_null)| (has_null || lacks_rows).then_some(name));
        let left_out = self.left_out.get_or_init(|| with_gaps.collect());
        let why = "numbers of the metadata that some files lack; to read them, name the table with --metadata";
        decisions.tell_left_out(left_out.iter().map(String::as_str), why);
    }

    /// The files take the place of their names, but an id that the user named is kept.
    pub(super) fn is_left_out(&self, column: &str) -> bool {
        let is_name = column == FILE_NAME || column.ends_with(OF_PARTNER);
        let is_among = |names: &[String]| names.iter().any(|name| name == column);
        is_name && is_among(&self.keys) || self.left_out.get().is_some_and(|names| is_among(names))
    }
}

/// Finds the file that a cell means.
struct Finder<'a> {
    tree: &'a Tree,
    /// By their last part, with its extension and without. Only a table that was asked for may name files so.
    short: HashMap<&'a str, Vec<&'a str>>,
}

impl<'a> Finder<'a> {
    fn find(&self, table: &str, cell: &str) -> Result<Option<&'a str>> {
        let name = plain_name(&cell.replace('\\', "/")).ok_or_else(|| {
            Error::unreadable(format!(
                "`{table}` names `{:.200}`, which is outside its folder",
                redact(cell).escape_debug().to_string()
            ))
            .with_hint(
                "write each name relative to the table, with no `..`; --metadata none reads the files without it",
            )
        })?;
        let exact = |name: &str| Some(self.tree.files.get_key_value(name)?.0.as_str());
        let beside = format!("{}/{name}", folder_of(table));
        let beside = beside.trim_start_matches('/');
        if let Some(found) = exact(beside).or_else(|| exact(beside.trim_end())) {
            return Ok(Some(found));
        }
        let name = name.trim();
        let ends_in = |long: &str, short: &str| {
            long.strip_suffix(short)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
        };
        let fits = |file: &&str| {
            let stem = file.rsplit_once('.').map_or(*file, |(stem, _)| stem);
            [*file, stem].iter().any(|own| ends_in(own, name) || ends_in(name, own))
        };
        let mut found: Vec<&str> = self
            .short
            .get(base_name(name))
            .into_iter()
            .flatten()
            .copied()
            .filter(fits)
            .collect();
        // Kaggle's `train/1.jpg` and `test/1.jpg` are told apart by the name `train.csv`.
        if found.len() > 1
            && let Some(split) = loose_split(base_name(table))
        {
            let is_of_split = |file: &&str| folder_of(file).rsplit('/').find_map(loose_split) == Some(split);
            if found.iter().any(is_of_split) {
                found.retain(is_of_split);
            }
        }
        match found[..] {
            [first, second, ..] => Err(Error::unreadable(format!(
                "`{table}` names `{name:.200}`, which may be `{first}` or `{second}`"
            ))
            .with_hint("write the folder and the extension in the table, or name one of the folders as the source")),
            _ => Ok(found.pop()),
        }
    }
}

impl ListContext<'_> {
    /// Joins the table that the options name, or else those `found`. `None` where they describe none of the files.
    pub(super) fn join<'a>(&self, tree: &'a Tree, found: &[&str], media: &[&'a str]) -> Result<Option<Join<'a>>> {
        let options = &self.selection.media;
        let path_column = options.reading.path_column.as_ref();
        let is_asked_for = options.metadata.is_some() || path_column.is_some();
        let files = match &options.metadata {
            Some(given) => vec![self.named_table(tree, given)?],
            None if found.is_empty() && is_asked_for => {
                return Err(
                    Error::usage("path_column needs a table, and the source has no metadata.csv")
                        .with_hint("name one with --metadata"),
                );
            }
            None if found.is_empty() => return Ok(None),
            None => {
                let read = |name: &&str| Ok(((*name).to_owned(), self.table_bytes(name, &tree.files[*name])?));
                found.iter().map(read).collect::<Result<_>>()?
            }
        };
        let tables = self.fetcher.readers.tables(&files, &options.reading, self.cancel)?;
        let table_names: Vec<String> = files.into_iter().map(|(name, _)| name).collect();
        let shown = some_of(table_names.iter().map(String::as_str)).unwrap_or_default();
        let give_up = |why: String| {
            if is_asked_for {
                return Err(Error::usage(format!("cannot join {shown}: {why}"))
                    .with_hint("--path-column names its column of file names"));
            }
            self.decisions.tell(format!(
                "leaving out {shown}: {why}; --path-column names its column of file names"
            ));
            Ok(None)
        };
        let mut columns: Vec<&String> = Vec::new();
        for column in tables.files().iter().flat_map(|(_, columns)| columns) {
            columns.extend((!columns.contains(&column)).then_some(column));
        }
        let own = path_column.map_or(FILE_NAME, String::as_str);
        let partners = columns
            .iter()
            .filter(|column| column.ends_with(OF_PARTNER) && **column != own);
        let own_column = columns.iter().find(|column| **column == own);
        let keys: Vec<String> = own_column
            .into_iter()
            .chain(partners)
            .map(|key| (*key).clone())
            .collect();
        if keys.is_empty() || path_column.is_some() && own_column.is_none() {
            let names: Vec<&str> = columns.iter().map(|column| column.as_str()).collect();
            return give_up(format!("it has no column `{own}`, only: {:.300}", names.join(", ")));
        }
        let mut finder = Finder {
            tree,
            short: HashMap::new(),
        };
        for file in media.iter().filter(|_| is_asked_for) {
            let base = base_name(file);
            for short in std::iter::once(base).chain(base.rsplit_once('.').map(|(stem, _)| stem)) {
                finder.short.entry(short).or_default().push(file);
            }
        }
        let cells = keys.iter().map(|key| tables.texts(key)).collect::<Result<Vec<_>>>()?;
        let of_rows = tables
            .files()
            .iter()
            .enumerate()
            .flat_map(|(at, (len, _))| std::iter::repeat_n(at, *len));
        let mut rows = BTreeMap::<&str, Vec<Row>>::new();
        let mut lacking = Vec::new();
        let mut nameless = 0;
        'rows: for (number, table) in of_rows.enumerate() {
            let mut named = Vec::new();
            for cell in cells
                .iter()
                .map(|cells| cells[number].as_deref().filter(|cell| !cell.trim().is_empty()))
            {
                match cell.map(|cell| finder.find(&table_names[table], cell)).transpose()? {
                    Some(None) => {
                        lacking.extend(cell);
                        continue 'rows;
                    }
                    file => named.push(file.flatten()),
                }
            }
            match named.remove(0) {
                Some(file) => rows.entry(file).or_default().push(Row {
                    number,
                    table,
                    partners: named,
                }),
                None => nameless += 1,
            }
        }
        let lacking = some_of(lacking);
        if rows.is_empty() {
            let examples = lacking.map(|names| format!(", such as {names}")).unwrap_or_default();
            return give_up(format!(
                "the source has none of the files that its `{}` names{examples}",
                keys[0]
            ));
        }
        if let Some(names) = lacking {
            self.decisions.tell(format!(
                "leaving out the rows of {shown} for {names}: the source has no such file"
            ));
        }
        if nameless > 0 {
            self.decisions.tell(format!(
                "leaving out the rows of {shown} whose `{}` is empty: {nameless} in all",
                keys[0]
            ));
        }
        tables
            .guesses()
            .iter()
            .for_each(|guess| self.decisions.tell(guess.clone()));
        Ok(Some(Join {
            tables,
            table_names,
            is_asked_for,
            keys,
            rows,
            left_out: OnceCell::new(),
        }))
    }

    /// It is in the source, where the folders that hold everything need not be said, or else a path or a URL.
    fn named_table(&self, tree: &Tree, given: &str) -> Result<(String, Vec<u8>)> {
        let ending = plain_name(given).map(|name| format!("/{name}"));
        let is_meant = |name: &&String| {
            ending
                .as_ref()
                .is_some_and(|end| **name == end[1..] || name.ends_with(end))
        };
        if let Some(name) = tree
            .files
            .keys()
            .filter(is_meant)
            .min_by_key(|name| name.matches('/').count())
        {
            return Ok((name.clone(), self.table_bytes(name, &tree.files[name])?));
        }
        let not_found = |error: Error| {
            error
                .within("metadata")
                .with_hint("give one table: its name in the source, its path or its URL")
        };
        let plain = Selection {
            every_file: true,
            ..Selection::default()
        };
        let found = self.aside(&plain).gather(&[given.to_owned()]).map_err(not_found)?;
        let Ok([mut file]) = <[SourceFile; 1]>::try_from(found.files) else {
            return Err(not_found(Error::usage(format!("`{}` is several files", redact(given)))));
        };
        self.revalidate_pins(std::iter::once(&mut file))?;
        let name = file.name.clone();
        let bytes = self.table_bytes(&name, &Holder::File(Arc::new(file)))?;
        Ok((name, bytes))
    }

    fn table_bytes(&self, name: &str, holder: &Holder<SourceFile>) -> Result<Vec<u8>> {
        let (fetcher, cancel) = (self.fetcher, self.cancel);
        let check_size = |size: u64| match size {
            ..=MAX_METADATA_BYTES => Ok(()),
            _ => Err(
                Error::unreadable(format!("`{name}` is larger than the limit of 1 GiB for metadata"))
                    .with_hint("save it as Parquet, or give each folder a table of its own"),
            ),
        };
        match holder {
            Holder::Folder(root) => {
                let path = root.join(name);
                check_size(path.metadata().doing("read", &path)?.len())?;
                std::fs::read(&path).doing("read", &path)
            }
            Holder::File(file) => {
                check_size(file.size.unwrap_or_default())?;
                let (blob, _) = fetcher.whole_blob::<()>(file, None, cancel)?;
                check_size(blob.size)?;
                blob.read_all()
            }
            // It is kept, or each listing would decompress the archive again.
            Holder::Archive { archive, at, size } => {
                check_size(*size)?;
                let key = Digest::of_parts([archive.digest.to_string(), at.to_string()]);
                if let Some(digest) = fetcher.store.record(MEMBER, key)
                    && let Lookup::Found(blob) = fetcher.store.blob(digest, Verify::Rehash, cancel)?
                {
                    return blob.read_all();
                }
                let member = Member {
                    name: name.to_owned(),
                    label: None,
                    size: *size,
                    holder: holder.clone(),
                };
                let mut bytes = Vec::new();
                fetcher.read_members(&[member], cancel, |content| {
                    bytes.extend_from_slice(content);
                    Ok(())
                })?;
                if fetcher.store.is_writable() {
                    fetcher
                        .store
                        .put_record(MEMBER, key, &fetcher.store.put_blob(&bytes)?.digest)?;
                }
                Ok(bytes)
            }
            Holder::Absent => Err(Error::panicked("reading metadata")),
        }
    }
}
