//! Inflates gzip on the calling thread, and on several once the file is whole and cores are idle.
//!
//! Those threads guess where blocks begin, which takes half as much CPU again. Both ways check each member's CRC.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use flate2::bufread::MultiGzDecoder;
use rapidgzip_core::{Decoder, DecoderReader, ReadAt};
use shardfeed_error::Error;

use crate::meter::Meter;

/// With fewer for a file, parsing and tokenising keep them busy.
const LEAST_CORES: usize = 4;
/// Each thread holds about 16 MB.
const MOST_THREADS: usize = 8;
/// rapidgzip itself uses one thread for less.
const LEAST_FILE_BYTES: u64 = 16 << 20;
/// By now, the shards that start together with this one have claimed their cores.
const HEAD_START_BYTES: u64 = 4 << 20;

/// What a stored stream can offer to be inflated sooner.
pub(crate) trait Spare {
    fn cores(&self) -> usize;
    /// The stream's file, if all of it is here.
    fn at_hand(&self) -> Option<File>;
}

pub(crate) struct Gunzip<'a, R> {
    serial: MultiGzDecoder<BufReader<R>>,
    meter: &'a Meter<'a>,
    /// Gone once the choice is made.
    spare: Option<Box<dyn Spare + 'a>>,
    /// What `serial` has given. The threads start from the file's start, and pass over that much.
    given: u64,
    parallel: Option<Parallel>,
}

struct Parallel {
    reader: DecoderReader,
    file: Arc<Watched>,
}

struct Watched {
    file: File,
    name: String,
    len: u64,
    furthest: AtomicU64,
    failure: OnceLock<Error>,
}

impl ReadAt for Watched {
    fn len(&self) -> io::Result<u64> {
        Ok(self.len)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (buffer.len() as u64).min(self.len.saturating_sub(offset));
        if let Err(cause) = self.file.read_exact_at(&mut buffer[..len as usize], offset) {
            let failure = Error::io(format_args!("read `{}`", self.name), cause);
            return Err(self.failure.get_or_init(|| failure).clone().into());
        }
        self.furthest.fetch_max(offset + len, Relaxed);
        Ok(len as usize)
    }
}

impl<'a, R: Read> Gunzip<'a, R> {
    pub(crate) fn new(packed: BufReader<R>, meter: &'a Meter<'a>, spare: Option<Box<dyn Spare + 'a>>) -> Self {
        Self {
            serial: MultiGzDecoder::new(packed),
            meter,
            spare,
            given: 0,
            parallel: None,
        }
    }

    fn try_parallel(&mut self) -> Option<Parallel> {
        let spare = self.spare.as_ref().filter(|_| self.given >= HEAD_START_BYTES)?;
        let cores = Some(spare.cores()).filter(|cores| *cores >= LEAST_CORES)?;
        let file = spare.at_hand()?;
        self.spare = None;
        let len = file.metadata().ok()?.len();
        // The threads start over, and from further on they would not catch up.
        if len < LEAST_FILE_BYTES || self.meter.reached() > len / 3 {
            return None;
        }
        let file = Arc::new(Watched {
            file,
            name: self.meter.name.to_owned(),
            len,
            furthest: AtomicU64::new(0),
            failure: Default::default(),
        });
        let decoder = Decoder::builder().decoder_threads(cores.min(MOST_THREADS)).build();
        Some(Parallel {
            reader: decoder.ok()?.reader(file.clone()).ok()?,
            file,
        })
    }
}

impl<R: Read> Read for Gunzip<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.parallel.is_none() {
            self.parallel = self.try_parallel();
        }
        let Some(Parallel { reader, file }) = &mut self.parallel else {
            return self.serial.read(out).inspect(|len| self.given += *len as u64);
        };
        let to_skip = std::mem::take(&mut self.given);
        let skipped = io::copy(&mut reader.by_ref().take(to_skip), &mut io::sink());
        let read = skipped.and_then(|_| reader.read(out));
        // A disk's fault is not the file's.
        let len = read.map_err(|cause| file.failure.get().map_or(cause, |failure| failure.clone().into()))?;
        // Progress and the limit on expansion follow the stored stream, so it keeps pace.
        let stored = self.serial.get_mut().get_mut();
        let behind = file.furthest.load(Relaxed).saturating_sub(self.meter.reached());
        io::copy(&mut stored.take(behind), &mut io::sink())?;
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::LazyLock;

    use flate2::{Compression, write::GzEncoder};
    use shardfeed_error::{Cancel, Kind, Result};

    use super::*;
    use crate::input::Input;
    use crate::pool::Pool;
    use crate::shard_file::ShardFile;

    static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let line = |at: u64| format!("{:x} {:x}\n", at.wrapping_mul(0x9e37_79b9_7f4a_7c15), at % 1000);
        (0..1_700_000).flat_map(|at| line(at).into_bytes()).collect()
    });
    static PACKED: LazyLock<Vec<u8>> = LazyLock::new(|| gzip(&TEXT));

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(2));
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    /// Its second half streams as zeros, so only the threads can get through it.
    struct Download<'a> {
        packed: &'a [u8],
        read: usize,
        whole_after: usize,
    }

    impl Read for Download<'_> {
        fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
            let len = (&self.packed[self.read..]).read(out)?;
            if self.read > self.packed.len() / 2 {
                out.fill(0);
            }
            self.read += len;
            Ok(len)
        }
    }

    impl Input for Download<'_> {
        fn whole(&mut self) -> Result<File> {
            let mut file = shardfeed_table::memory_file()?;
            file.write_all(self.packed).unwrap();
            Ok(file)
        }

        fn is_whole(&self) -> bool {
            self.read >= self.whole_after
        }
    }

    fn inflate(packed: &[u8], whole_after: usize, pool: &Pool) -> Result<Vec<u8>> {
        let (progress, cancel, share) = (AtomicU64::new(0), Cancel::default(), pool.share());
        let meter = Meter::new("big.gz", &progress, &cancel);
        let mut input = Download {
            packed,
            read: 0,
            whole_after,
        };
        let mut text = Vec::new();
        (ShardFile::open(&mut input, &meter, &share)?.stream).append(&mut text, 1 << 30)?;
        assert_eq!(progress.load(Relaxed), packed.len() as u64);
        Ok(text)
    }

    #[test]
    fn threads_take_over_where_the_caller_stood() {
        for whole_after in [0, PACKED.len() / 4] {
            assert!(inflate(&PACKED, whole_after, &Pool::of(8)).unwrap() == *TEXT);
        }
        let members = [&gzip(b"first\n")[..], &PACKED, &gzip(b""), &gzip(b"last\n")].concat();
        assert!(inflate(&members, 0, &Pool::of(4)).unwrap() == [b"first\n", &TEXT[..], b"last\n"].concat());
    }

    #[test]
    fn they_need_idle_cores_and_an_early_start() {
        assert!(inflate(&PACKED, PACKED.len() * 2 / 5, &Pool::of(8)).is_err());
        let pool = Pool::of(8);
        let others = [pool.share(), pool.share()];
        assert!(inflate(&PACKED, 0, &pool).is_err());
        drop(others);
        assert!(inflate(&PACKED, 0, &pool).is_ok());
    }

    #[test]
    fn they_find_damage() {
        let len = PACKED.len();
        let flipped = |at: usize| [&PACKED[..at], &[PACKED[at] ^ 1], &PACKED[at + 1..]].concat();
        let cut = |at: usize| PACKED[..at].to_vec();
        let followed = [&PACKED[..], &[0; 100]].concat();
        for damaged in [
            flipped(len - 9999),
            flipped(len - 6),
            cut(len - 9999),
            cut(len - 1),
            followed,
        ] {
            assert!(damaged.len() as u64 > LEAST_FILE_BYTES);
            let error = inflate(&damaged, 0, &Pool::of(8)).map(drop).unwrap_err();
            assert_eq!(error.kind, Kind::Unreadable);
            assert!(error.to_string().contains("`big.gz` is cut short or is not valid gzip"));
        }
    }
}
