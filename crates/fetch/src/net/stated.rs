//! The checksum that a server states in its reply: S3's, Google's, Azure's or HTTP's own.

use std::io::{self, Read};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use crc_fast::CrcAlgorithm;
use http::HeaderMap;
use shardfeed_error::Cancel;
use shardfeed_manifest::{Checksum, Hasher};
use shardfeed_store::hash_reader;

use crate::net::header;

const CRCS: [(&str, CrcAlgorithm, usize); 3] = [
    ("crc64nvme", CrcAlgorithm::Crc64Nvme, 8),
    ("crc32c", CrcAlgorithm::Crc32Iscsi, 4),
    ("crc32", CrcAlgorithm::Crc32IsoHdlc, 4),
];

#[derive(Debug, Clone)]
pub(crate) struct Stated {
    /// Where it came from.
    pub header: String,
    sum: Sum,
    /// An ETag is an MD5 on most servers that make it look like one, but not on all.
    pub is_certain: bool,
}

#[derive(Debug, Clone)]
enum Sum {
    Crc(CrcAlgorithm, u64),
    Digest(Checksum),
}

fn sum_named(name: &str, encoded: &str) -> Option<Sum> {
    // The sum of an upload in parts ends in `-N`, and so is no Base64.
    let bytes = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    if let Some((_, algorithm, _)) = CRCS
        .iter()
        .find(|(known, _, len)| *known == name && *len == bytes.len())
    {
        return Some(Sum::Crc(
            *algorithm,
            bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)),
        ));
    }
    matches!((name, bytes.len()), ("md5", 16) | ("sha256", 32))
        .then(|| Checksum::from_hex(&hex::encode(bytes)).map(Sum::Digest))?
}

impl Stated {
    /// The checksum of the whole file. Some headers describe only the body, and count where that `is_whole`.
    pub(crate) fn of(headers: &HeaderMap, is_whole: bool) -> Option<Self> {
        let certain = |header: &str, sum| {
            Some(Self {
                header: header.to_owned(),
                sum,
                is_certain: true,
            })
        };
        let named = |name: &str, algorithm: &str| certain(name, sum_named(algorithm, header(headers, name)?)?);
        let amazon = || {
            let is_of_parts = header(headers, "x-amz-checksum-type") == Some("COMPOSITE");
            let mut algorithms = CRCS
                .iter()
                .map(|crc| crc.0)
                .chain(["sha256"])
                .filter(|_| is_whole && !is_of_parts);
            algorithms.find_map(|algorithm| named(&format!("x-amz-checksum-{algorithm}"), algorithm))
        };
        let google = || {
            let lists = headers
                .get_all("x-goog-hash")
                .iter()
                .filter_map(|list| list.to_str().ok());
            let sums = lists
                .flat_map(|list| list.split(','))
                .filter_map(|pair| pair.trim().split_once('='));
            // It describes the bytes as they are stored, and Google may have unpacked those.
            let is_unpacked = header(headers, "x-goog-stored-content-encoding") == Some("gzip")
                && !headers.contains_key("content-encoding");
            let sums = sums
                .filter(|_| !is_unpacked)
                .filter_map(|(algorithm, sum)| sum_named(algorithm, sum));
            certain("x-goog-hash", sums.min_by_key(|sum| matches!(sum, Sum::Digest(_)))?)
        };
        amazon()
            .or_else(google)
            .or_else(|| named("x-ms-blob-content-md5", "md5"))
            .or_else(|| named("content-md5", "md5").filter(|_| is_whole))
    }

    /// S3's ETag is the MD5 of an object that was uploaded in one part, unless a key of the user's encrypts it.
    pub(crate) fn of_etag(headers: &HeaderMap) -> Option<Self> {
        let is_encrypted = header(headers, "x-amz-server-side-encryption").is_some_and(|how| how != "AES256")
            || headers.contains_key("x-amz-server-side-encryption-customer-algorithm");
        let md5 =
            Checksum::from_hex(header(headers, "etag")?.trim_matches('"')).filter(|sum| sum.sha256().is_none())?;
        (!is_encrypted).then(|| Self {
            header: "ETag".into(),
            sum: Sum::Digest(md5),
            is_certain: false,
        })
    }

    pub(crate) fn fits(&self, mut file: impl Read, cancel: &Cancel) -> io::Result<bool> {
        match &self.sum {
            Sum::Digest(sum) => Ok(hash_reader(file, Hasher::new(Some(sum), 0), cancel)?.satisfy(sum)),
            Sum::Crc(algorithm, sum) => {
                let mut crc = crc_fast::Digest::new(*algorithm);
                io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut file), &mut crc)?;
                Ok(crc.finalize() == *sum)
            }
        }
    }
}
