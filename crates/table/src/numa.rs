//! Keeps a thread, and the memory that it touches first, on one NUMA node.

use libc::c_ulong;

const WORD_BITS: usize = c_ulong::BITS as usize;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement {
    pub node: usize,
    /// The node's CPUs that this process may use. If there are none, the thread stays where it is.
    pub cpus: Vec<usize>,
}

fn mask(members: &[usize]) -> Vec<c_ulong> {
    // The spare word is for `set_mempolicy`, which ignores the last bit that it is given.
    let mut words = vec![0; members.iter().max().map_or(0, |last| last / WORD_BITS) + 2];
    members
        .iter()
        .for_each(|member| words[member / WORD_BITS] |= 1 << (member % WORD_BITS));
    words
}

impl Placement {
    /// Applies to the calling thread. It affects only speed, so a kernel or a sandbox may refuse.
    #[allow(unsafe_code)]
    pub fn settle(&self) {
        let cpus = mask(&self.cpus);
        let nodes = mask(&[self.node]);
        if !self.cpus.is_empty() {
            // SAFETY: the kernel reads the stated number of bytes from `cpus`, which has them.
            unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(&cpus[..]), cpus.as_ptr()) };
        }
        // Preferred rather than bound: a full node must not kill the job.
        // SAFETY: the kernel reads at most the stated number of bits from `nodes`, which has them.
        unsafe {
            libc::syscall(
                libc::SYS_set_mempolicy,
                libc::MPOL_PREFERRED,
                nodes.as_ptr(),
                nodes.len() * WORD_BITS,
            )
        };
    }
}
