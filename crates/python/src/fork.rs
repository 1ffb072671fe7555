//! What a forked child does with its parent's feed.

use std::fs::File;
use std::os::fd::AsRawFd;

use shardfeed_feed::Feed;

/// Lets go of the parent's sockets and locks. Their numbers stay taken, so that nothing else in the child is mistaken
/// for them.
pub(crate) fn release_descriptors(feed: &dyn Feed) {
    let Ok(null) = File::open("/dev/null") else { return };
    for descriptor in feed.descriptors() {
        // SAFETY: the descriptor is the feed's, and the child never uses or drops the feed again.
        unsafe { libc::dup3(null.as_raw_fd(), descriptor, libc::O_CLOEXEC) };
    }
}
