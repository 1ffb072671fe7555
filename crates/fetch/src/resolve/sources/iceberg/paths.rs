//! Where the files are that a table names.

use shardfeed_error::{Error, Result};

use crate::place::Place;
use crate::redact;

/// The folder of a table's own metadata.
const METADATA: &str = "metadata";

pub(super) struct Paths<'a> {
    metadata: &'a Place,
    /// Where the table says that it is, and the folder that it has been copied to.
    moved: Option<(String, Place)>,
}

/// Iceberg does not percent-encode a path, and Hadoop writes `file:/`.
fn parse(path: &str) -> Result<Place> {
    match path.strip_prefix("file:") {
        Some(local) => Ok(Place::Path(format!("/{}", local.trim_start_matches('/')).into())),
        None => Place::parse(path),
    }
}

fn folder_of(place: &Place) -> String {
    let file = place.sibling("file").identity();
    file.rsplit_once('/').unwrap_or_default().0.to_owned()
}

impl<'a> Paths<'a> {
    /// A table has been copied if its manifest list was written to its own `metadata` folder, and that is not this one.
    pub(super) fn new(metadata: &'a Place, location: &str, manifest_list: &str) -> Self {
        let location = format!("{}/", location.trim_end_matches('/'));
        let folder = folder_of(metadata);
        let is_elsewhere = parse(manifest_list).map_or(true, |list| folder_of(&list) != folder);
        let is_moved = is_elsewhere
            && manifest_list.starts_with(&format!("{location}{METADATA}/"))
            && folder.ends_with(&format!("/{METADATA}"));
        Self {
            metadata,
            moved: is_moved.then(|| (location, metadata.folder().folder())),
        }
    }

    pub(super) fn is_moved(&self) -> bool {
        self.moved.is_some()
    }

    /// A table on a server may not send its reader to this machine's files, nor any table to a web address.
    pub(super) fn place_of(&self, path: &str) -> Result<Place> {
        let refused = || {
            Error::unreadable(format!(
                "the table names `{}`, which a table in its place may not",
                redact(path)
            ))
            .with_hint("keep its files in its own folder, or in a bucket beside it")
        };
        if path.split('/').any(|part| part == "..") {
            return Err(refused());
        }
        if let Some((location, folder)) = &self.moved
            && let Some(below) = path.strip_prefix(location)
        {
            return Ok(folder.join(below.trim_start_matches('/')));
        }
        match (self.metadata, parse(path)?) {
            (Place::Path(_), place @ (Place::Path(_) | Place::Object(..)))
            | (Place::Object(..), place @ Place::Object(..)) => Ok(place),
            _ => Err(refused()),
        }
    }
}
