//! Whether a file is one that others could not have had for themselves.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::net::Repo;
use crate::pack::{Holder, Pack};
use crate::place::Place;
use crate::{Fetcher, SourceFile};

const SIGNED: &str = "was read with your credentials";

impl Fetcher {
    /// Why the members of `group` may not be meant to read it, if so.
    pub fn privacy(&self, file: &SourceFile, group: u32) -> Option<&'static str> {
        let of_place = |place: Place| match place {
            Place::Path(path) => of_path(&path, group),
            Place::Hub(..) => Repo::has_token().then_some(SIGNED),
            Place::Object(bucket, _) => self.clouds.is_signed_in(&bucket).then_some(SIGNED),
            Place::Http(url) => (crate::redact::unsigned(url.as_str()) != url.as_str()).then_some(SIGNED),
        };
        match &file.pack {
            None => file.places().into_iter().find_map(of_place),
            Some(Pack::Rows(_)) => None,
            Some(Pack::Within(unlisted)) => {
                let sources = unlisted.selection.sources.iter();
                sources
                    .filter_map(|source| Place::parse(source).ok())
                    .find_map(of_place)
            }
            // The first stands for the others.
            Some(Pack::Listed(listed)) => match listed.members.first().map(|first| (&first.holder, &first.name))? {
                (Holder::Folder(folder), name) => of_path(&folder.join(name), group),
                (Holder::File(file), _) => self.privacy(file, group),
                (Holder::Archive { archive, .. }, _) => self.privacy(&archive.file, group),
                (Holder::Absent, _) => None,
            },
        }
    }
}

fn of_path(path: &Path, group: u32) -> Option<&'static str> {
    let is_closed = |path: &Path| {
        path.metadata().is_ok_and(|meta| {
            let needed = if meta.is_dir() { 0o1 } else { 0o4 };
            let granted = if meta.gid() == group {
                meta.mode() >> 3
            } else {
                meta.mode()
            };
            granted & needed == 0
        })
    };
    path.canonicalize()
        .ok()?
        .ancestors()
        .any(is_closed)
        .then_some("is closed to other users")
}
