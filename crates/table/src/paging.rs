//! Reads from the disk what is about to be copied out of a mapping.
//!
//! Page faults would fetch it one place at a time, and with megabytes around each that nobody wants.

use std::mem::MaybeUninit;

/// Starts reading the pages of `bytes` that are not in memory, and does not wait for them.
#[allow(unsafe_code)]
pub fn read_ahead(bytes: &[u8]) {
    // SAFETY: these are the pages in which `bytes` lie, and this advice changes no memory.
    unsafe {
        let into_page = bytes.as_ptr().addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let start = bytes.as_ptr().wrapping_sub(into_page).cast_mut();
        libc::madvise(start.cast(), into_page + bytes.len(), libc::MADV_WILLNEED);
    }
}

/// A count that grows whenever the calling thread reads from a disk.
#[allow(unsafe_code)]
pub fn disk_activity() -> u64 {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the kernel writes one `rusage` at most, and zeros are a valid one if it writes nothing.
    let usage = unsafe {
        libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
        usage.assume_init()
    };
    (usage.ru_majflt + usage.ru_inblock) as u64
}
