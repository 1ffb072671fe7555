//! What a rank says that it needs, and what it is told in return.

/// Shards are numbered as in [`shardfeed_manifest::Split::shards`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TableId {
    /// The source's place in a mixture, or 0.
    pub source: usize,
    pub shard: usize,
}

/// How a rank goes through its tables. It says so once, when it opens them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Scope {
    /// Any batch may need any table.
    All,
    /// One after the other, and in the next epoch again.
    #[default]
    InOrder,
    /// A few at a time, of more than a node holds.
    Window,
    /// The same, and it counts the tables itself as it reads them.
    Streamed,
}

impl Scope {
    /// A rank that asks for a mix file does not know that it is one.
    #[must_use]
    pub fn of_mixture(self) -> Self {
        if self == Self::InOrder { Self::All } else { self }
    }
}

/// What a rank holds at once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Needs {
    /// The first table that it reads of each source, or of some. These may be prepared to learn their size.
    pub first: Vec<TableId>,
    /// Of all sources together.
    pub tables: usize,
    /// Of each source. If it is empty, they may be any.
    pub by_source: Vec<usize>,
}

/// It takes the place of the rank's last one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Demand {
    /// The tables that the next batch reads, the most urgent first.
    pub now: Vec<TableId>,
    /// Those that come after them.
    pub next: Vec<TableId>,
}

impl Demand {
    pub fn tables(&self) -> impl Iterator<Item = TableId> {
        self.now.iter().chain(&self.next).copied()
    }
}

/// Which of the tables that it has read a rank may keep mapped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retain {
    All,
    /// Only those that its demand names.
    Window,
}
