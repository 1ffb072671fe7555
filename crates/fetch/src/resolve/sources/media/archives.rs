//! Lists the members of archives. An archive has no index that can be trusted short of itself, so it is fetched here.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use shardfeed_error::{Error, Kind, Result};
use shardfeed_manifest::{Digest, FileFormat, some_of};
use shardfeed_store::Verify;

use super::classes::Top;
use super::tar_layout::begins_as_webdataset;
use super::tree::{Origin, Tree, folder_of, is_visible, plain_name};
use crate::archive::{Archive, Container, Index, file_of};
use crate::net::{Class, Fault, Reply};
use crate::pack::Holder;
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::memo::{Fresh, Question};
use crate::resolve::pattern::base_name;
use crate::resolve::split_names::loose_split;
use crate::visit::Visit;
use crate::{Arriving, SourceFile};

const INDEX: &str = "members";
/// Enough for a few samples of WebDataset.
const PEEK_BYTES: u64 = 1 << 20;
const PEEK_MEMBERS: usize = 64;

pub(super) fn container_of(name: &str) -> Option<Container> {
    if name.to_ascii_lowercase().ends_with(".zip") {
        return Some(Container::Zip);
    }
    (FileFormat::from_name(name) == Some(FileFormat::Tar)).then_some(Container::Tar)
}

impl ListContext<'_> {
    /// False where its beginning is WebDataset's, or cannot be had: reading it as that then says why.
    pub(super) fn may_be_media_tar(&self, file: &SourceFile) -> Result<bool> {
        let first = match file.path_in_place() {
            Some(path) => File::open(path)
                .map(|mut tar| self.first_members(&file.name, &mut tar))
                .ok(),
            None => self.first_members_of_download(file)?,
        };
        self.cancel.check()?;
        Ok(first.is_some_and(|names| !names.is_empty() && !begins_as_webdataset(&names)))
    }

    fn first_members(&self, name: &str, tar: &mut dyn Read) -> Vec<String> {
        let mut names = Vec::new();
        let mut visit = |name, _| {
            names.push(name);
            match names.len() {
                PEEK_MEMBERS => Err(Error::unreadable("enough is seen")),
                _ => Ok(()),
            }
        };
        // It ends in an error, for it is given only a beginning.
        let _ = self
            .fetcher
            .readers
            .list_tar(name, &mut tar.take(PEEK_BYTES), &mut visit, self.cancel);
        names
    }

    fn first_members_of_download(&self, file: &SourceFile) -> Result<Option<Vec<String>>> {
        let fetcher = self.fetcher;
        if let Some(blob) = fetcher.cached(file, Verify::IfChanged, self.cancel)? {
            return Ok(Some(self.first_members(&file.name, &mut blob.content())));
        }
        let version = format!("{} {:?}", file.key(), file.stale_pin);
        for place in file.places() {
            let topic = ["first members", &version];
            let names = self.remembered(&Question::new(&place, &topic, Fresh::Always), async |retries| {
                let head = self.beginning(&place, retries).await?;
                Ok(self.first_members(&file.name, &mut &head[..]))
            });
            match names {
                Err(error) if matches!(error.kind, Kind::Offline | Kind::Source) => {}
                names => return names.map(Some),
            }
        }
        // Its blob may have been evicted, and its tables not.
        let index = self.known_index(file).map(|(_, index)| index.files);
        Ok(index.map(|files| files.into_iter().take(PEEK_MEMBERS).map(|file| file.0).collect()))
    }

    async fn beginning(&self, place: &Place, retries: u32) -> Result<bytes::Bytes, Fault> {
        let net = &self.fetcher.net;
        let visit = Visit::from(place.clone());
        let read = async || {
            let mut reply = match self.fetcher.open(&visit, Some(0..PEEK_BYTES)).await {
                Err(fault) if fault.class == Class::NoRanges => self.fetcher.open(&visit, None).await?,
                opened => opened?,
            };
            if reply.is_web_page(net).await? {
                return Err(Reply::web_page_fault());
            }
            reply.read(net, PEEK_BYTES).await
        };
        net.retrying(place, retries, read).await
    }

    fn known_index(&self, file: &SourceFile) -> Option<(Digest, Index)> {
        let (digest, _) = self.fetcher.pinned(file)?;
        Some((digest, self.fetcher.store.record(INDEX, digest)?))
    }

    fn index(&self, file: &SourceFile, container: Container) -> Result<(Digest, Index)> {
        if let Some(known) = self.known_index(file) {
            return Ok(known);
        }
        let (fetcher, cancel) = (self.fetcher, self.cancel);
        let of_tar = |tar: &mut dyn Read| {
            let mut index = Index::default();
            let mut visit = |name, place| {
                fetcher.net.progress.tick();
                index.add(&file.name, name, place)
            };
            fetcher
                .readers
                .list_tar(&file.name, tar, &mut visit, cancel)
                .map(|()| index)
        };
        let check = |mut arriving: Arriving| match container {
            Container::Zip => Index::of_zip(&file.name, arriving.whole()?),
            Container::Tar => of_tar(&mut arriving),
        };
        let (blob, made) = fetcher.whole_blob(file, Some(&check), cancel)?;
        if let Some(known) = fetcher.store.record(INDEX, blob.digest) {
            return Ok((blob.digest, known));
        }
        let index = match (made, container) {
            (Some(index), _) => index,
            (None, Container::Zip) => Index::of_zip(&file.name, file_of(&blob)?)?,
            (None, Container::Tar) => of_tar(&mut blob.content())?,
        };
        blob.check_untouched()?;
        fetcher.store.put_record(INDEX, blob.digest, &index)?;
        Ok((blob.digest, index))
    }

    /// The archives' members, each where its archive lies, with the `loose` files beside them.
    pub(super) fn tree_of_archives(
        &self,
        archives: &[SourceFile],
        loose: &[SourceFile],
        container: Container,
    ) -> Result<Tree> {
        let mut tree = Tree::new(Origin::Archive(container), Top::Found);
        for file in archives {
            let (digest, index) = self.index(file, container)?;
            let mut members = Vec::new();
            let mut unsafe_names = Vec::new();
            for (name, at, size) in index.files {
                match plain_name(&name) {
                    Some(name) => members.push((name, at, size)),
                    None => unsafe_names.push(name.escape_debug().to_string()),
                }
            }
            let why = "a member's name must not lead out of its archive; pack it again with relative names";
            self.decisions
                .tell_left_out(unsafe_names.iter().map(String::as_str), why);
            let why = "a link in an archive is not followed; pack with `tar --dereference --hard-dereference`";
            self.decisions
                .tell_left_out(index.links.iter().map(String::as_str), why);
            let names = members.iter().map(|member| member.0.as_str());
            let home = home_of(&file.name, names, archives.len());
            let archive = Arc::new(Archive {
                file: file.clone(),
                digest,
                container,
                unpacked: Default::default(),
            });
            let mut repeated = Vec::new();
            for (name, at, size) in members {
                let archive = archive.clone();
                if tree.add(format!("{home}{name}"), Holder::Archive { archive, at, size }) {
                    repeated.push(name);
                }
            }
            if let Some(names) = some_of(repeated.iter().map(String::as_str)) {
                self.decisions.tell(format!(
                    "`{}` repeats the name {names}; taking the last of each",
                    file.name
                ));
            }
        }
        for file in loose {
            tree.add(file.name.clone(), Holder::File(Arc::new(file.clone())));
        }
        Ok(tree)
    }
}

/// What comes before the names of an archive's members. One of several is a folder itself, if it is named for a split.
fn home_of<'a>(archive: &str, members: impl Iterator<Item = &'a str>, archives: usize) -> String {
    let stem = base_name(archive).rsplit_once('.').unwrap_or_default().0;
    let split = loose_split(stem).filter(|_| archives > 1);
    let mut tops = members
        .filter(|name| is_visible(name))
        .filter_map(|name| name.split_once('/'));
    let own = split.filter(|split| !tops.any(|(top, _)| loose_split(top) == Some(split)));
    [folder_of(archive), own.unwrap_or_default()]
        .into_iter()
        .filter(|part| !part.is_empty())
        .flat_map(|part| [part, "/"])
        .collect()
}
