//! Locks that let one process do a piece of work for all. They only save work, so one that misbehaves is ignored.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::fs::FlockOperation;
use rustix::io::Errno;
use shardfeed_error::{Cancel, Result};
use shardfeed_manifest::Digest;

use crate::Store;
use crate::layout::{LOCKS, is_same_file};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// A holder that has been silent this long is stopped or cut off, and is no longer waited for.
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_POLL: Duration = Duration::from_millis(25);

/// Released when dropped, or by the kernel when the process dies.
#[derive(Debug)]
pub struct Lock(Option<Held>);

#[derive(Debug)]
struct Held {
    file: File,
    path: PathBuf,
    /// Dropping it stops the heartbeat.
    heartbeat: Option<mpsc::Sender<()>>,
}

impl Store {
    /// Waits for the lock named `key`, calling `on_heartbeat` whenever its holder shows signs of life.
    pub fn lock(&self, key: Digest, cancel: &Cancel, on_heartbeat: &dyn Fn()) -> Result<Lock> {
        let mut lock = self.lock_briefly(key, cancel, on_heartbeat)?;
        lock.keep_alive();
        Ok(lock)
    }

    /// Shows no signs of life until [`Lock::keep_alive`], which spares a thread.
    pub(crate) fn lock_briefly(&self, key: Digest, cancel: &Cancel, on_heartbeat: &dyn Fn()) -> Result<Lock> {
        let path = self.root().join(LOCKS).join(key.to_string());
        let mut last_beat = [0; 8];
        let mut heard_at = Instant::now();
        let mut poll = Duration::from_millis(1);
        while self.is_writable() && heard_at.elapsed() < PATIENCE {
            cancel.check()?;
            let opened = self.create_new(&path).or_else(|cause| match cause.kind() {
                ErrorKind::AlreadyExists => File::options()
                    .read(true)
                    .write(true)
                    .open(&path)
                    .or_else(|_| File::open(&path)),
                _ => Err(ErrorKind::Unsupported.into()),
            });
            let file = match opened {
                Ok(file) => file,
                Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                Err(_) => break,
            };
            match rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) if is_same_file(&file, &path) => {
                    return Ok(Lock(Some(Held {
                        file,
                        path,
                        heartbeat: None,
                    })));
                }
                // The last holder removed this file as it left.
                Ok(()) => {}
                Err(Errno::WOULDBLOCK | Errno::INTR) => {
                    let mut beat = [0; 8];
                    if file.read_exact_at(&mut beat, 0).is_ok() && beat != last_beat {
                        last_beat = beat;
                        heard_at = Instant::now();
                        on_heartbeat();
                    }
                    std::thread::sleep(poll);
                    poll = LONGEST_POLL.min(poll * 2);
                }
                Err(cause) => {
                    tracing::debug!("going on without a lock on `{}`: {cause}", path.display());
                    let _ = fs::remove_file(&path);
                    break;
                }
            }
        }
        Ok(Lock(None))
    }
}

impl Lock {
    pub(crate) fn keep_alive(&mut self) {
        let Some(held) = self.0.as_mut().filter(|held| held.heartbeat.is_none()) else {
            return;
        };
        let (stop, stopped) = mpsc::channel();
        if let Ok(file) = held.file.try_clone() {
            let _ = std::thread::Builder::new().name("sf-heartbeat".into()).spawn(move || {
                while stopped.recv_timeout(HEARTBEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                    // The sync shows the beat to other nodes.
                    let _ = file
                        .write_all_at(&fastrand::u64(..).to_le_bytes(), 0)
                        .and_then(|()| file.sync_data());
                }
            });
        }
        held.heartbeat = Some(stop);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        // Closing is not enough: a forked child may have a copy of the descriptor.
        let _ = rustix::fs::flock(&self.file, FlockOperation::Unlock);
    }
}
