//! The options that choose a split's rows.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Number;
use shardfeed_error::{Error, Result};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choice {
    /// SQL, as it was written.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// The splits that are carved out of [`Self::REST`], with their shares of it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub holdout: BTreeMap<String, Number>,
    /// Sorted. With none, the whole row is hashed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holdout_key: Vec<String>,
}

impl Choice {
    pub const REST: &str = "train";

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn shares(&self) -> impl Iterator<Item = (&String, f64)> {
        self.holdout
            .iter()
            .map(|(name, share)| (name, share.as_f64().unwrap_or(f64::NAN)))
    }

    pub fn check_shares(&self) -> Result<()> {
        if self.holdout.contains_key(Self::REST) {
            return Err(Error::usage(format!(
                "holdout carves new splits out of `{}`, which keeps the rest",
                Self::REST
            ))
            .with_hint("name only the new ones, as in validation=0.05"));
        }
        if self.shares().all(|(_, share)| share > 0.0) && self.shares().map(|(_, share)| share).sum::<f64>() < 1.0 {
            return Ok(());
        }
        Err(
            Error::usage("the shares of holdout must be above 0, and add up to less than 1")
                .with_hint("give fractions of the rows, as in validation=0.05"),
        )
    }

    /// The part of `[0, 1)` in which the hashes of a split's rows lie. `None` if holdout leaves the split alone.
    pub fn side_of(&self, split: &str) -> Option<Range<f64>> {
        let mut start = 0.0;
        for (name, share) in self.shares() {
            if name == split {
                return Some(start..start + share);
            }
            start += share;
        }
        (split == Self::REST && !self.holdout.is_empty()).then_some(start..1.0)
    }

    pub(crate) fn identity(&self) -> impl Iterator<Item = String> {
        let condition = self
            .condition
            .iter()
            .map(|text| format!("where={}", without_spacing(text)));
        let shares = self.shares().map(|(name, share)| format!("holdout={share}:{name}"));
        condition
            .chain(shares)
            .chain(self.holdout_key.iter().map(|column| format!("holdout_key={column}")))
    }
}

/// Drops the spaces that part neither two words nor two signs, so that respacing a condition keeps its states.
fn without_spacing(condition: &str) -> String {
    // A comment or another kind of quote would need a parser.
    if ["--", "/*", "$", "\\"].iter().any(|mark| condition.contains(mark)) {
        return condition.to_owned();
    }
    let is_sign = |character: char| "<>=!+-*/%(),".contains(character);
    let mut kept = String::new();
    let mut quote = None;
    let mut follows_space = false;
    for character in condition.chars() {
        if quote.is_none() && character.is_whitespace() {
            follows_space = true;
            continue;
        }
        if std::mem::take(&mut follows_space) && kept.ends_with(is_sign) == is_sign(character) {
            kept.push(' ');
        }
        kept.push(character);
        quote = match quote {
            None => Some(character).filter(|it| matches!(it, '\'' | '"')),
            open => open.filter(|open| *open != character),
        };
    }
    kept
}
