//! What a forked child does about its parent.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::Duration;

use pyo3::prelude::*;
use shardfeed_feed::Feed;

const PARENT_POLL: Duration = Duration::from_millis(100);

/// Ends this process when `parent` has ended, even while Python is stuck.
///
/// The kernel's own signal for this would come as soon as the thread that forked has ended.
#[pyfunction]
pub(crate) fn end_with(parent: u32) -> PyResult<()> {
    let watch = move || {
        while std::os::unix::process::parent_id() == parent {
            std::thread::sleep(PARENT_POLL);
        }
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    };
    Ok(std::thread::Builder::new()
        .name("sf-parent".into())
        .spawn(watch)
        .map(drop)?)
}

/// Lets go of the parent's sockets and locks. Their numbers stay taken, so that nothing else in the child is mistaken
/// for them.
pub(crate) fn release_descriptors(feed: &dyn Feed) {
    let Ok(null) = File::open("/dev/null") else { return };
    for descriptor in feed.descriptors() {
        // SAFETY: the descriptor is the feed's, and the child never uses or drops the feed again.
        unsafe { libc::dup3(null.as_raw_fd(), descriptor, libc::O_CLOEXEC) };
    }
}
