//! Lists a Hub repository at one commit, and only the folders that are needed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Checksum, Hasher};
use url::Url;

use super::resolver::Resolver;
use crate::file::Naming;
use crate::net::{Ask, Class, Fault, Reply, Repo, RepoKind, header};
use crate::place::Place;
use crate::resolve::card::{CARD_FILES, Chosen, MAX_CARD_BYTES, choose_config};
use crate::resolve::context::ListContext;
use crate::resolve::data_files::{is_hidden, naming_by};
use crate::resolve::found::Found;
use crate::resolve::listing::Layout;
use crate::resolve::listing::Listing;
use crate::resolve::memo::{Fresh, Question};
use crate::resolve::pattern::{Depth, Globs, goes_deep, has_wildcard, split_folder};
use crate::resolve::splits::{needed, wanted};
use crate::urls::split_scheme;
use crate::visit::Visit;
use crate::{Selection, SourceFile};

const MAX_PAGE_BYTES: u64 = 64 << 20;
/// Refs whose names have slashes of their own.
const SPECIAL_REFS: [&str; 2] = ["refs/convert/", "refs/pr/"];

pub(super) struct HubSource {
    pub repo: Repo,
    /// A file, folder or glob; empty for the whole repository.
    pub path: String,
}

#[derive(Serialize, Deserialize)]
pub(in crate::resolve) struct Entry {
    #[serde(rename = "type")]
    kind: String,
    pub path: String,
    #[serde(default)]
    size: u64,
    oid: Option<String>,
    lfs: Option<Lfs>,
}

#[derive(Serialize, Deserialize)]
struct Lfs {
    oid: String,
    size: u64,
}

impl HubSource {
    /// `hf://[datasets/]ORG/NAME[@REVISION][/PATH]`
    pub(super) fn parse(source: &str) -> Result<Self> {
        let rest = split_scheme(source).map_or(source, |(_, rest)| rest);
        let rest = rest.strip_prefix("datasets/").unwrap_or(rest);
        let ends = rest
            .match_indices('/')
            .map(|(at, _)| at)
            .nth(1)
            .into_iter()
            .chain(rest.find('@'));
        let (id, rest) = rest.split_at(ends.min().unwrap_or(rest.len()));
        let (revision, path) = match rest.strip_prefix('@') {
            Some(rest) => {
                let skipped = SPECIAL_REFS
                    .iter()
                    .find(|special| rest.starts_with(**special))
                    .map_or(0, |special| special.len());
                let (revision, path) = rest.split_at(rest[skipped..].find('/').map_or(rest.len(), |at| skipped + at));
                (
                    Some(percent_encoding::percent_decode_str(revision).decode_utf8_lossy()),
                    path,
                )
            }
            None => (None, rest),
        };
        let repo = Repo::new(RepoKind::Dataset, id.trim_end_matches('/'), revision.as_deref())?;
        Ok(Self {
            repo,
            path: path.trim_matches('/').to_owned(),
        })
    }
}

impl Entry {
    pub(in crate::resolve) fn is_file(&self) -> bool {
        self.kind == "file"
    }

    /// Absent where a gated repository hides it.
    fn checksum(&self) -> Option<Checksum> {
        let is_object_id =
            |oid: &&String| matches!(oid.len(), 40 | 64) && oid.bytes().all(|byte| byte.is_ascii_hexdigit());
        match &self.lfs {
            Some(lfs) => lfs.oid.parse().ok().map(Checksum::Sha256),
            None => self
                .oid
                .as_ref()
                .filter(is_object_id)
                .map(|oid| Checksum::GitBlob(oid.to_ascii_lowercase())),
        }
    }

    pub(in crate::resolve) fn file(&self, repo: &Arc<Repo>) -> SourceFile {
        let checksum = self.checksum();
        SourceFile {
            size: Some(self.lfs.as_ref().map_or(self.size, |lfs| lfs.size)),
            version: checksum.is_none().then(|| repo.revision.clone()),
            checksum,
            ..SourceFile::new(&self.path, Some(Place::Hub(repo.clone(), self.path.clone())))
        }
    }
}

pub(super) struct Hub;

impl Resolver for Hub {
    fn claims(&self, source: &str) -> bool {
        split_scheme(source).is_some_and(|(scheme, _)| scheme == "hf")
    }

    fn joins(&self) -> bool {
        true
    }

    fn list(&self, cx: &ListContext, sources: &[String]) -> Result<Listing> {
        let sources = sources
            .iter()
            .map(|source| HubSource::parse(source))
            .collect::<Result<Vec<_>>>()?;
        let found = cx.hub(&sources, Fresh::Briefly, None)?;
        if cx.selection.splits.is_empty() || !cx.has_media(&found) {
            return cx.arrange(cx.packed(found)?);
        }
        // The splits of a media folder share one numbering of classes, so all of them count.
        let all = Selection {
            splits: Vec::new(),
            ..cx.selection.clone()
        };
        let whole = cx.packed(cx.aside(&all).hub(&sources, Fresh::Briefly, None)?)?;
        cx.arrange(if whole.files.iter().any(SourceFile::is_pack) {
            whole
        } else {
            found
        })
    }
}

impl ListContext<'_> {
    /// With `layout`, the splits' globs are known already and the card is not read.
    pub(super) fn hub(&self, sources: &[HubSource], fresh: Fresh, layout: Option<Layout>) -> Result<Found> {
        let Some(named) = sources
            .first()
            .map(|source| &source.repo)
            .filter(|repo| sources.iter().all(|source| source.repo == **repo))
        else {
            return Err(Error::usage(
                "several Hub sources must be in one repository, at one revision",
            ));
        };
        let repo = self.at_commit(named, fresh)?;
        let at = if named.revision == "main" {
            String::new()
        } else {
            format!("@{}", named.revision.replace('/', "%2F"))
        };
        let names = sources
            .iter()
            .map(|source| format!("{named}{at}/{}", source.path).trim_end_matches('/').to_owned());
        let mut found = Found::new(names.collect::<Vec<_>>().join("\n"), Vec::new());
        found.revision = Some(repo.revision.clone());
        let has_paths = sources.iter().all(|source| !source.path.is_empty());
        if (has_paths || self.selection.every_file) && self.selection.config.is_none() {
            for source in sources {
                self.add_path(
                    &mut found,
                    &repo,
                    if source.path.is_empty() { "**" } else { &source.path },
                )?;
            }
            return Ok(found);
        }
        let chosen = match layout {
            Some(layout) => Chosen {
                layout: Some(layout),
                ..Chosen::default()
            },
            None => self.config_of(&repo)?,
        };
        found.configure(chosen);
        self.add_config(&mut found, &repo)?;
        if has_paths {
            let paths = Globs::new(
                sources
                    .iter()
                    .flat_map(|source| [source.path.clone(), format!("{}/**", source.path)]),
            )?;
            found.files.retain(|file| paths.matches(&file.name));
        }
        Ok(found)
    }

    /// Adds the files that the wanted splits need.
    fn add_config(&self, found: &mut Found, repo: &Arc<Repo>) -> Result<()> {
        let wanted = wanted(self.selection)?;
        let (placed, loose): (Vec<&str>, Vec<&str>) = wanted
            .iter()
            .filter_map(|want| want.glob)
            .partition(|glob| glob.contains('/'));
        found.files = self.matching(repo, &placed)?;
        let Some(layout) = &found.layout else {
            if placed.len() < wanted.len() || wanted.is_empty() {
                found.all_named = false;
                found.files.extend(self.files_under(repo, &found.folder, Depth::Deep)?);
            }
            return Ok(());
        };
        // A glob with no folder may match in any split's.
        let needed = needed(layout, self.selection)?;
        let searched = layout
            .iter()
            .filter(|split| !loose.is_empty() || needed.contains(split));
        let globs: Vec<&str> = searched.flat_map(|(_, globs)| globs).map(String::as_str).collect();
        found.files.extend(self.matching(repo, &globs)?);
        needed
            .iter()
            .try_for_each(|(_, globs)| self.tell_unmatched(globs, &found.files, "the card"))
    }

    fn add_path(&self, found: &mut Found, repo: &Arc<Repo>, path: &str) -> Result<()> {
        let mut files = self.matching(repo, &[path])?;
        if files.is_empty() && !has_wildcard(path) && !path.contains('{') {
            found.all_named = false;
            files = self.files_under(repo, path, Depth::Deep)?;
        }
        if files.is_empty() {
            return Err(Error::source(format!("no data file in `{repo}` matches `{path}`"))
                .with_hint("check the path and the revision"));
        }
        found.files.extend(files);
        Ok(())
    }

    fn matching(&self, repo: &Arc<Repo>, globs: &[&str]) -> Result<Vec<SourceFile>> {
        let mut folders = BTreeMap::<&str, bool>::new();
        for (folder, rest) in globs.iter().map(|glob| split_folder(glob.trim_start_matches("./"))) {
            *folders.entry(folder).or_default() |= goes_deep(rest);
        }
        let mut listed = Vec::new();
        for (folder, deep) in folders {
            listed.extend(self.files_under(repo, folder, if deep { Depth::Deep } else { Depth::Flat })?);
        }
        let globs: Vec<String> = globs
            .iter()
            .map(|glob| glob.trim_start_matches("./").to_owned())
            .collect();
        let mut files = Vec::new();
        for (glob, matches) in globs
            .iter()
            .zip(Globs::match_each(&globs, listed.iter().map(|file| &file.name[..]))?)
        {
            let matched = matches.into_iter().map(|at| &listed[at]);
            let visible = matched.filter(|file| is_hidden(glob) || !is_hidden(&file.name));
            files.extend(visible.map(|file| SourceFile {
                naming: naming_by(glob),
                ..file.clone()
            }));
        }
        Ok(files)
    }

    fn files_under(&self, repo: &Arc<Repo>, folder: &str, depth: Depth) -> Result<Vec<SourceFile>> {
        // The top has been listed already, in search of the card.
        let is_flat = || {
            self.tree(repo, "", Depth::Flat)
                .is_ok_and(|entries| entries.iter().all(Entry::is_file))
        };
        let depth = if depth == Depth::Deep && folder.is_empty() && is_flat() {
            Depth::Flat
        } else {
            depth
        };
        let entries = self.tree(repo, folder, depth)?;
        Ok(entries
            .iter()
            .filter(|entry| entry.is_file())
            .map(|entry| SourceFile {
                naming: Naming::Found,
                ..entry.file(repo)
            })
            .collect())
    }

    fn config_of(&self, repo: &Arc<Repo>) -> Result<Chosen> {
        let top = self.tree(repo, "", Depth::Flat)?;
        let wanted = self.selection.config.as_deref();
        for entry in CARD_FILES
            .iter()
            .filter_map(|file| top.iter().find(|entry| entry.path == *file))
        {
            let chosen = choose_config(&entry.path, &self.card(repo, entry)?, wanted, &self.decisions);
            if let Some(chosen) = chosen.map_err(|error| error.within(format_args!("`{repo}`")))? {
                return Ok(chosen);
            }
        }
        match wanted {
            None | Some("default") => Ok(Chosen::default()),
            Some(name) if top.iter().any(|entry| entry.path == name && !entry.is_file()) => Ok(Chosen {
                name: name.to_owned(),
                folder: name.to_owned(),
                ..Chosen::default()
            }),
            Some(name) => Err(
                Error::usage(format!("`{repo}` declares no configs, and has no folder `{name}`"))
                    .with_hint("leave out --config"),
            ),
        }
    }

    fn card(&self, repo: &Arc<Repo>, entry: &Entry) -> Result<String> {
        let place = Place::Hub(repo.clone(), entry.path.clone());
        let expected = entry.checksum();
        let verified = |bytes: bytes::Bytes| {
            let mut hasher = Hasher::new(expected.as_ref(), bytes.len() as u64);
            hasher.update(&bytes);
            let hashes = hasher.finish();
            match expected.as_ref().filter(|expected| !hashes.satisfy(expected)) {
                Some(expected) => Err(Error::integrity(format!(
                    "checksum mismatch\n  expected {expected}, received {}",
                    hashes.comparable()
                ))),
                None => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            }
        };
        let topic = ["card", &repo.revision];
        self.remembered(&Question::new(&place, &topic, Fresh::Always), async |retries| {
            self.document(&place, MAX_CARD_BYTES, retries, verified).await
        })
    }

    pub(in crate::resolve) fn at_commit(&self, repo: &Repo, fresh: Fresh) -> Result<Arc<Repo>> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        if repo.is_at_commit() {
            return Ok(Arc::new(repo.clone()));
        }
        let place = Place::Hub(Arc::new(repo.clone()), String::new());
        let topic = ["commit", &repo.revision];
        let revision = self.remembered(&Question::new(&place, &topic, fresh), async |retries| {
            let (Revision { sha }, _) = self
                .api(repo, &repo.api("revision", "", Some("expand=sha"))?, None, retries)
                .await?;
            if !(Repo {
                revision: sha.clone(),
                ..repo.clone()
            })
            .is_at_commit()
            {
                return Err(Fault::new(Class::Refused, "the Hub named no commit").about(repo, 1));
            }
            Ok(sha)
        })?;
        Ok(Arc::new(Repo {
            revision,
            ..repo.clone()
        }))
    }

    /// A folder that does not exist is empty.
    pub(in crate::resolve) fn tree(&self, repo: &Arc<Repo>, folder: &str, depth: Depth) -> Result<Vec<Entry>> {
        let place = Place::Hub(repo.clone(), folder.to_owned());
        let deep = depth == Depth::Deep;
        let topic = ["tree", &repo.revision, if deep { "deep" } else { "flat" }];
        self.remembered(&Question::new(&place, &topic, Fresh::Always), async |retries| {
            let ask = repo.api("tree", folder, deep.then_some("recursive=true"))?;
            let mut entries = Vec::<Entry>::new();
            let mut next = Some(ask.url.clone());
            let mut seen = BTreeSet::new();
            while let Some(url) = next {
                if !seen.insert(url.to_string()) {
                    return Err(Fault::new(Class::Refused, "the listing's pages go round in a circle").about(&place, 1));
                }
                let page: Vec<Entry>;
                (page, next) = match self.api(repo, &ask, Some(&url), retries).await {
                    Err(fault) if fault.code() == Some("EntryNotFound") && entries.is_empty() => break,
                    answer => answer?,
                };
                entries.extend(page);
            }
            // Hidden digests mean a gate. Its refusal is the better error, and such a listing is not worth keeping.
            if let Some(hidden) = entries
                .iter()
                .find(|entry| entry.is_file() && entry.checksum().is_none())
            {
                let visit = Visit::from(Place::Hub(repo.clone(), hidden.path.clone()));
                let ask = async || self.fetcher.open(&visit, Some(0..1)).await.map(drop);
                self.fetcher.net.retrying(&visit.place, retries, ask).await?;
            }
            Ok(entries)
        })
    }

    /// One page of an API call, and the URL of the next.
    async fn api<T: DeserializeOwned>(
        &self,
        repo: &Repo,
        ask: &Ask,
        page: Option<&Url>,
        retries: u32,
    ) -> Result<(T, Option<Url>), Fault> {
        let net = &self.fetcher.net;
        let url = page.unwrap_or(&ask.url);
        let call = async || {
            let mut reply = Reply::of_response(net.follow(ask, url).await.map_err(|fault| repo.explain(fault))?)?;
            let answer = serde_json::from_slice(&reply.read(net, MAX_PAGE_BYTES).await?).map_err(|cause| {
                Fault::transient(format!("the answer is not the Hub's: {cause}")).with_hint("check HF_ENDPOINT")
            })?;
            Ok((
                answer,
                header(&reply.headers, "link")
                    .and_then(next_link)
                    .and_then(|link| url.join(link).ok()),
            ))
        };
        net.retrying(repo, retries, call).await
    }
}

fn next_link(links: &str) -> Option<&str> {
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    links
        .find(|(_, rest)| rest.contains("rel=\"next\"") || rest.contains("rel=next"))
        .map(|(url, _)| url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_splits_into_repository_revision_and_path() {
        for (source, parts) in [
            ("hf://datasets/a/b", ["a/b", "main", ""]),
            ("hf://a/b/", ["a/b", "main", ""]),
            ("hf://datasets/squad@v1/x/*.gz", ["squad", "v1", "x/*.gz"]),
            ("hf://datasets/a/b/c@d.json", ["a/b", "main", "c@d.json"]),
            (
                "hf://datasets/a/b@refs/convert/parquet/en",
                ["a/b", "refs/convert/parquet", "en"],
            ),
            ("hf://datasets/a/b@x%2Fy", ["a/b", "x/y", ""]),
        ] {
            let HubSource { repo, path } = HubSource::parse(source).unwrap();
            assert_eq!([repo.id, repo.revision, path], parts);
        }
        assert!(HubSource::parse("hf://datasets/../x").is_err());
    }
}
