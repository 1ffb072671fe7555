//! Counts the sequences of a best-fit packing in a table that was built without them.

use shardfeed_manifest::Counts;
use shardfeed_table::{Excerpts, Loss, Table};

use super::tables::Found;
use super::work::Work;

impl Work<'_> {
    /// `None` if the shard must be decoded again to know them.
    pub(super) fn with_sequences(&self, counts: Counts, found: Option<&Found>) -> Option<Counts> {
        let is_known = |fit: &_| self.task.to_map || counts.packed.is_some_and(|(known, _)| known == *fit);
        let Some(fit) = self.resolved.best_fit.filter(|fit| !is_known(fit)) else {
            return Some(counts);
        };
        let found = found.filter(|found| found.is_mappable())?;
        let table = Table::map(&found.file, found.key).ok()?;
        let excerpts = Excerpts::of_table(&table, 0..counts.rows, fit, Loss::of(&self.resolved.recipe)).ok()?;
        Some(Counts {
            packed: Some((fit, excerpts.pack(fit).counts)),
            ..counts
        })
    }
}
