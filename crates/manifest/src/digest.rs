//! SHA-256 names everything; MD5 and git's blob hashes are only checked, because sources publish them.

use std::fmt;
use std::str::FromStr;

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use sha1::Digest as _;
use shardfeed_error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::from_output(ring::digest::digest(&SHA256, bytes))
    }

    /// Hashes a list, with lengths, so that no two lists give the same input.
    pub fn of_parts(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut hasher = Context::new(&SHA256);
        for part in parts {
            hasher.update(&(part.as_ref().len() as u64).to_le_bytes());
            hasher.update(part.as_ref());
        }
        Self::from_output(hasher.finish())
    }

    fn from_output(output: ring::digest::Digest) -> Self {
        Self(std::array::from_fn(|at| output.as_ref()[at]))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.pad(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{self}")
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| Error::unreadable(format!("`{text:.80}` is not a SHA-256 of 64 hex digits")))?;
        Ok(Self(bytes))
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

/// A digest that a source publishes. The strings are lower-case hex.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Checksum {
    Sha256(Digest),
    Md5(String),
    /// Git's object id: SHA-1, or SHA-256 in newer repositories, of `blob <size>\0` and the content.
    GitBlob(String),
}

impl Checksum {
    /// Reads the first field of a `sha256sum` or `md5sum` line.
    pub fn from_hex(text: &str) -> Option<Self> {
        match hex::decode(text).ok()?.len() {
            16 => Some(Self::Md5(text.to_ascii_lowercase())),
            32 => text.parse().ok().map(Self::Sha256),
            _ => None,
        }
    }

    pub fn sha256(&self) -> Option<Digest> {
        match self {
            Self::Sha256(digest) => Some(*digest),
            _ => None,
        }
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sha256(digest) => write!(f, "sha256:{digest}"),
            Self::Md5(hex) => write!(f, "md5:{hex}"),
            Self::GitBlob(hex) => write!(f, "git-blob:{hex}"),
        }
    }
}

/// A file's SHA-256, and its digest of the kind that the source publishes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hashes {
    pub size: u64,
    pub sha256: Digest,
    pub other: Option<Checksum>,
}

impl Hashes {
    pub fn satisfy(&self, expected: &Checksum) -> bool {
        expected.sha256() == Some(self.sha256) || self.other.as_ref() == Some(expected)
    }

    /// The digest to show beside the expected one.
    pub fn comparable(&self) -> Checksum {
        self.other.clone().unwrap_or(Checksum::Sha256(self.sha256))
    }
}

enum Second {
    None,
    Md5(md5::Md5),
    GitSha1(sha1::Sha1),
    GitSha256(Context),
}

/// Computes [`Hashes`] in one pass.
pub struct Hasher {
    size: u64,
    /// ring's has vector code for processors without SHA instructions.
    sha256: Context,
    second: Second,
}

impl Hasher {
    /// `size` is needed only for git's hashes, which begin with it.
    pub fn new(expected: Option<&Checksum>, size: u64) -> Self {
        let header = format!("blob {size}\0");
        let second = match expected {
            Some(Checksum::Md5(_)) => Second::Md5(md5::Md5::new()),
            Some(Checksum::GitBlob(hex)) if hex.len() == 64 => {
                let mut hasher = Context::new(&SHA256);
                hasher.update(header.as_bytes());
                Second::GitSha256(hasher)
            }
            Some(Checksum::GitBlob(_)) => Second::GitSha1(sha1::Sha1::new_with_prefix(header)),
            Some(Checksum::Sha256(_)) | None => Second::None,
        };
        Self {
            size: 0,
            sha256: Context::new(&SHA256),
            second,
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.sha256.update(bytes);
        match &mut self.second {
            Second::None => {}
            Second::Md5(hasher) => hasher.update(bytes),
            Second::GitSha1(hasher) => hasher.update(bytes),
            Second::GitSha256(hasher) => hasher.update(bytes),
        }
    }

    pub fn finish(self) -> Hashes {
        let other = match self.second {
            Second::None => None,
            Second::Md5(hasher) => Some(Checksum::Md5(hex::encode(hasher.finalize()))),
            Second::GitSha1(hasher) => Some(Checksum::GitBlob(hex::encode(hasher.finalize()))),
            Second::GitSha256(hasher) => Some(Checksum::GitBlob(hex::encode(hasher.finish()))),
        };
        Hashes {
            size: self.size,
            sha256: Digest::from_output(self.sha256.finish()),
            other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn published_digests_match_the_standard_tools() {
        // From `md5sum`, `git hash-object` and `sha256sum` on "hello\n".
        for expected in [
            Checksum::from_hex("B1946AC92492D2347C6235B4D2611184").unwrap(),
            Checksum::GitBlob("ce013625030ba8dba906f756967f9e9ca394464a".into()),
            Checksum::from_hex("5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03").unwrap(),
        ] {
            for (content, matches) in [(b"hello\n", true), (b"hellp\n", false)] {
                let mut hasher = Hasher::new(Some(&expected), 6);
                hasher.update(content);
                assert_eq!(hasher.finish().satisfy(&expected), matches, "{expected}");
            }
        }
    }
}
