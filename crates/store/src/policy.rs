//! What a cache's users have settled for all who use it: its limit, and the files that stay.
//!
//! `policy-v1/` holds `limit`, a list for each pin, and an empty file under the name of each pinned blob and table.

use std::collections::HashSet;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use shardfeed_error::{Cancel, Error, IoContext, Result};
use shardfeed_manifest::Digest;

use crate::Store;

pub const POLICY: &str = "policy-v1";
const LIMIT: &str = "limit";
const LIST_SUFFIX: &str = ".pin";

impl Store {
    fn policy_path(&self, name: &str) -> PathBuf {
        self.root().join(POLICY).join(name)
    }

    /// The limit that belongs to the cache.
    pub fn own_limit(&self) -> Result<Option<u64>> {
        let path = self.policy_path(LIMIT);
        let text = match fs::read_to_string(&path) {
            Err(_) if !path.exists() => return Ok(None),
            read => read.doing("read", &path)?,
        };
        let invalid = |_| {
            Error::usage(format!("`{}` does not hold a number of bytes", path.display()))
                .with_hint("set it again with `shardfeed cache limit SIZE`")
        };
        text.trim().parse().map(Some).map_err(invalid)
    }

    pub fn set_own_limit(&self, limit: Option<u64>) -> Result<()> {
        self.require_writable()?;
        match limit {
            Some(limit) => self.write_policy(LIMIT, &format!("{limit}\n")),
            None => remove_if_there(&self.policy_path(LIMIT)),
        }
    }

    pub fn is_pinned(&self, name: Digest) -> bool {
        self.policy_path(&name.to_string()).exists()
    }

    /// Keeps these blobs and tables, those that come later too, until `id` is unpinned.
    pub fn pin(&self, id: Digest, names: &HashSet<Digest>) -> Result<()> {
        self.require_writable()?;
        let _turn = self.lock_briefly(Digest::of(POLICY.as_bytes()), &Cancel::default(), &|| ())?;
        let list: String = names.iter().map(|name| format!("{name}\n")).collect();
        self.write_policy(&format!("{id}{LIST_SUFFIX}"), &list)?;
        for name in names.iter().filter(|name| !self.is_pinned(**name)) {
            let path = self.policy_path(&name.to_string());
            self.create_new(&path).doing("create", &path)?;
        }
        Ok(())
    }

    /// Says whether there was such a pin. What another pin lists stays pinned.
    pub fn unpin(&self, id: Digest) -> Result<bool> {
        self.require_writable()?;
        let _turn = self.lock_briefly(Digest::of(POLICY.as_bytes()), &Cancel::default(), &|| ())?;
        let list = self.policy_path(&format!("{id}{LIST_SUFFIX}"));
        let was_pinned = list.exists();
        remove_if_there(&list)?;
        let mut listed = HashSet::new();
        for (_, path) in self.names_in(POLICY).filter(|(name, _)| name.ends_with(LIST_SUFFIX)) {
            listed.extend(
                fs::read_to_string(&path)
                    .doing("read", &path)?
                    .lines()
                    .map(str::to_owned),
            );
        }
        self.names_in(POLICY)
            .filter(|(name, _)| name.parse::<Digest>().is_ok() && !listed.contains(name))
            .try_for_each(|(_, path)| remove_if_there(&path))?;
        Ok(was_pinned)
    }

    pub fn unpin_all(&self) -> Result<()> {
        self.require_writable()?;
        let mut pins = self.names_in(POLICY).filter(|(name, _)| name != LIMIT);
        pins.try_for_each(|(_, path)| remove_if_there(&path))
    }

    fn write_policy(&self, name: &str, text: &str) -> Result<()> {
        let path = self.policy_path(name);
        let temp = self.temp("policy")?;
        self.create_folder(POLICY)
            .and_then(|()| temp.file().write_all(text.as_bytes()))
            .and_then(|()| temp.file().sync_all())
            .and_then(|()| fs::rename(temp.path(), &path))
            .doing("write", &path)
    }
}

fn remove_if_there(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.doing("remove", path),
    }
}
