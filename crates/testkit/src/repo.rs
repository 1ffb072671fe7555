//! What the fake Hub holds: repositories, commits and files, hashed as git and LFS hash them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};
use sha2::Sha256;

/// What the Hub's default `.gitattributes` sends to LFS, in part.
const LFS_SUFFIXES: [&str; 9] = [
    ".gz",
    ".zst",
    ".bz2",
    ".xz",
    ".parquet",
    ".arrow",
    ".bin",
    ".model",
    ".safetensors",
];
const LFS_BYTES: usize = 10_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    #[default]
    Public,
    /// Anyone may list it and read its card; its files need [`crate::Hub::TOKEN`].
    Gated,
    /// Looks missing without [`crate::Hub::TOKEN`].
    Private,
}

/// A commit to make. Its files are hashed once and served from where they lie.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// `datasets/ORG/NAME` or `models/ORG/NAME`.
    pub repo: String,
    pub folder: PathBuf,
    /// The branch or tag that will point to it.
    pub revision: String,
    pub access: Access,
}

#[derive(Debug)]
pub(crate) struct RepoFile {
    pub path: PathBuf,
    pub size: usize,
    /// The git blob: of the content, or of its LFS pointer.
    pub oid: String,
    pub lfs_sha256: Option<String>,
}

pub(crate) type Commit = BTreeMap<String, RepoFile>;

#[derive(Debug, Default)]
pub(crate) struct Repo {
    pub access: Access,
    refs: HashMap<String, String>,
    commits: HashMap<String, Commit>,
}

impl Repo {
    pub(crate) fn commit(&mut self, upload: Upload) -> io::Result<String> {
        let mut files = Commit::new();
        add_folder(&upload.folder, "", &mut files)?;
        let tree: String = files
            .iter()
            .map(|(name, file)| format!("{} {name}\n", file.oid))
            .collect();
        let id = hex::encode(Sha1::digest(tree));
        self.access = upload.access;
        self.refs.insert(upload.revision, id.clone());
        self.commits.insert(id.clone(), files);
        Ok(id)
    }

    pub(crate) fn find(&self, revision: &str) -> Option<(&String, &Commit)> {
        self.commits
            .get_key_value(self.refs.get(revision).map_or(revision, String::as_str))
    }
}

fn add_folder(folder: &Path, prefix: &str, files: &mut Commit) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if path.is_dir() {
            add_folder(&path, &format!("{name}/"), files)?;
            continue;
        }
        let content = fs::read(&path)?;
        let size = content.len();
        let in_lfs = size > LFS_BYTES || LFS_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        let lfs_sha256 = in_lfs.then(|| hex::encode(Sha256::digest(&content)));
        let blob = lfs_sha256
            .as_ref()
            .map_or(content, |sha256| lfs_pointer(sha256, size).into_bytes());
        let oid = hex::encode(
            Sha1::new_with_prefix(format!("blob {}\0", blob.len()))
                .chain_update(blob)
                .finalize(),
        );
        files.insert(
            name,
            RepoFile {
                path,
                size,
                oid,
                lfs_sha256,
            },
        );
    }
    Ok(())
}

fn lfs_pointer(sha256: &str, size: usize) -> String {
    format!("version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n")
}

impl RepoFile {
    /// The Hub stars out the LFS digests of a gated repository for those who may not read it.
    pub(crate) fn entry(&self, name: &str, masked: bool) -> Value {
        let mut entry = json!({"type": "file", "oid": self.oid, "size": self.size, "path": name});
        if let Some(sha256) = &self.lfs_sha256 {
            let oid = if masked { "*".repeat(64) } else { sha256.clone() };
            entry["lfs"] = json!({"oid": oid, "size": self.size, "pointerSize": lfs_pointer(sha256, self.size).len()});
        }
        entry
    }
}

/// The entries under `folder`, folders first, or `None` if there is no such folder.
pub(crate) fn tree(commit: &Commit, folder: &str, recursive: bool, masked: bool) -> Option<Vec<Value>> {
    let prefix = if folder.is_empty() {
        String::new()
    } else {
        format!("{}/", folder.trim_end_matches('/'))
    };
    let inside = || commit.iter().filter(|(name, _)| name.starts_with(&prefix));
    let listed = |name: &str| {
        name.strip_prefix(&prefix)
            .is_some_and(|rest| recursive || !rest.contains('/'))
    };
    let parents = inside().flat_map(|(name, _)| name.match_indices('/').map(|(at, _)| &name[..at]));
    let folders: BTreeSet<&str> = parents.filter(|name| listed(name)).collect();
    let entries: Vec<Value> = (folders.into_iter())
        .map(|name| json!({"type": "directory", "oid": hex::encode(Sha1::digest(name)), "size": 0, "path": name}))
        .chain(
            inside()
                .filter(|(name, _)| listed(name))
                .map(|(name, file)| file.entry(name, masked)),
        )
        .collect();
    (folder.is_empty() || !entries.is_empty()).then_some(entries)
}
