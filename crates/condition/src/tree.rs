//! The part of SQL that a condition may use.

use std::collections::HashSet;

use arrow_array::ArrayRef;

/// Both count from 1, and the column counts characters.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place {
    pub line: u64,
    pub column: u64,
}

#[derive(Debug)]
pub(crate) struct Fault {
    pub place: Place,
    pub cause: String,
    pub hint: Option<&'static str>,
}

impl Place {
    pub(crate) fn fault(self, cause: impl ToString) -> Fault {
        Fault {
            place: self,
            cause: cause.to_string(),
            hint: None,
        }
    }
}

impl Fault {
    pub(crate) fn with_hint(self, hint: &'static str) -> Self {
        Self {
            hint: Some(hint),
            ..self
        }
    }
}

#[derive(Debug)]
pub(crate) struct Node {
    pub term: Term,
    pub place: Place,
}

/// The same condition may be spaced otherwise.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.term == other.term
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Term {
    /// With dots between a column and its members.
    Column(String),
    /// It has one row.
    Literal(ArrayRef),
    Not(Box<Node>),
    Join(Junction, Vec<Node>),
    Compare(Comparison, Box<[Node; 2]>),
    /// The value, then its bounds.
    Between(Box<[Node; 3]>),
    In(Box<Node>, Vec<Node>, Option<Set>),
    /// The pattern's escape is a backslash.
    Like(Box<Node>, String, Case),
    IsNull(Box<Node>),
    Calculate(Arithmetic, Box<[Node; 2]>),
    Call(Function, Box<Node>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Junction {
    And,
    Or,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Function {
    Negate,
    Length,
    Lower,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Case {
    Matters,
    Ignored,
}

/// The items of an `IN` list that are all of one type.
#[derive(Debug, PartialEq)]
pub(crate) enum Set {
    Integers(HashSet<i64>),
    Texts(HashSet<String>),
}

impl Node {
    pub(crate) fn children(&self) -> Vec<&Self> {
        match &self.term {
            Term::Column(_) | Term::Literal(_) => Vec::new(),
            Term::Not(only) | Term::Like(only, ..) | Term::IsNull(only) | Term::Call(_, only) => vec![only],
            Term::Join(_, parts) => parts.iter().collect(),
            Term::Compare(_, pair) | Term::Calculate(_, pair) => pair.iter().collect(),
            Term::Between(parts) => parts.iter().collect(),
            Term::In(value, items, _) => std::iter::once(&**value).chain(items).collect(),
        }
    }
}

impl Comparison {
    pub(crate) fn negated(self) -> Self {
        match self {
            Self::Equal => Self::Unequal,
            Self::Unequal => Self::Equal,
            Self::Less => Self::AtLeast,
            Self::AtMost => Self::Greater,
            Self::Greater => Self::AtMost,
            Self::AtLeast => Self::Less,
        }
    }

    /// With its sides swapped.
    pub(crate) fn mirrored(self) -> Self {
        match self {
            Self::Equal | Self::Unequal => self,
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
        }
    }
}
