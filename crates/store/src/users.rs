//! Who else uses a cache.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::Store;

const SETGID: u32 = 0o2000;
const WRITABLE_BY_ALL: u32 = 0o002;

/// The number, where this machine has no name for it.
pub fn user_name(uid: u32) -> String {
    uzers::get_user_by_uid(uid).map_or_else(|| uid.to_string(), |user| user.name().to_string_lossy().into_owned())
}

pub fn group_name(gid: u32) -> String {
    uzers::get_group_by_gid(gid).map_or_else(|| gid.to_string(), |group| group.name().to_string_lossy().into_owned())
}

impl Store {
    /// The group that its folder has been opened to. Mode 775 alone may be only the owner's umask.
    pub fn reading_group(&self) -> Option<u32> {
        let meta = fs::metadata(self.root()).ok()?;
        let is_another_group = ![0, rustix::process::getegid().as_raw()].contains(&meta.gid());
        let is_given = meta.mode() & (SETGID | WRITABLE_BY_ALL) != 0 || is_another_group;
        (is_given && meta.mode() & 0o010 != 0).then_some(meta.gid())
    }
}
