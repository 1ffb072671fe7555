//! From the sources' manifests to their tables' supply, an order, and the stream that a state must match.

use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_feed::Feed;
use shardfeed_manifest::{Digest, Manifest};
use shardfeed_order::{Chosen, Cursor, Order, ShardSizes, Stream};

use crate::classes::SharedClasses;
use crate::config::LoaderConfig;
use crate::fingerprint::{Fingerprints, sliced_rows};
use crate::layout::BatchLayout;
use crate::lengths::{require_counts_for_windows, sorted_by_length};
use crate::packing::Packing;
use crate::sources::{common_recipe, name_of};
use crate::split::MappedSplit;
use crate::stats::Notice;

pub(crate) struct Setup<'a> {
    pub feed: &'a dyn Feed,
    pub sources: &'a [Arc<Manifest>],
    pub config: &'a LoaderConfig,
    pub packing: &'a Arc<dyn Packing>,
    pub notices: Vec<Notice>,
}

impl Setup<'_> {
    /// It may wait for the tables at the ends of a slice, and for those that a packing must count.
    pub(crate) fn splits(&mut self) -> Result<Vec<MappedSplit>> {
        let classes = SharedClasses::of(self.sources);
        self.notices
            .extend(classes.iter().map(|classes| Notice::Warning(classes.describe())));
        let vocabulary = common_recipe(self.sources)?.tokenizer.clone().map(Arc::new);
        let mut splits = Vec::new();
        for (at, source) in self.sources.iter().enumerate() {
            classes
                .iter()
                .try_for_each(|classes| classes.refuse_conditions_on_labels(source))?;
            let renumbering = classes.as_ref().and_then(|classes| classes.renumbering(source));
            let mut split = MappedSplit::new(source, self.packing.clone(), renumbering, vocabulary.clone())?;
            split.name_in_mix = (self.sources.len() > 1).then(|| name_of(source));
            require_counts_for_windows(&split, self.config)?;
            if let Some(rows) = sliced_rows(source, at, self.config)? {
                split.narrow(rows, self.feed, at)?;
            }
            if self.config.order.streamed.is_none() {
                split.count(self.feed, at)?;
            }
            if split.is_counted() {
                let checked = self.packing.check(&split.counts());
                self.notices.extend(checked.map_err(|error| self.about(source, error))?);
            }
            splits.push(split);
        }
        Ok(splits)
    }

    fn about(&self, source: &Manifest, error: Error) -> Error {
        if self.sources.len() > 1 {
            error.within(name_of(source))
        } else {
            error
        }
    }

    /// There is no `layout` yet if nothing is known of the columns.
    pub(crate) fn order(
        &self,
        splits: &[MappedSplit],
        sizes: Vec<ShardSizes>,
        layout: Option<&BatchLayout>,
    ) -> Result<Chosen> {
        let mut chosen = self.config.order.choose(sizes, self.config.seq_len)?;
        if let Some(layout) = layout {
            chosen.order = sorted_by_length(chosen.order, self.config, splits, layout, self.feed)?;
        }
        Ok(chosen)
    }

    /// A source that joins later is part of a state only from then on.
    pub(crate) fn cursor(&mut self, order: &dyn Order, fingerprints: &Fingerprints) -> Cursor {
        let config = &self.config.order;
        let mut stream = Stream {
            fingerprint: fingerprints.of_first(config.mix.as_ref().map_or(1, |plan| plan.weights.len())),
            indices: fingerprints.indices.clone().unwrap_or_default(),
            samples: order.samples(),
            shuffle: config.shuffle,
            seed: config.seed,
            seq_len: self.packing.sequence_length().unwrap_or(0) as u64,
            packing: self.packing.describe(),
            ..Stream::default()
        };
        order.describe(&mut stream);
        let mut changes = order.changes();
        for change in changes.iter_mut().filter(|change| !change.joining.is_empty()) {
            let joining = Digest::of_parts(&fingerprints.each[change.joining.clone()]);
            let earlier = &fingerprints.each[..change.joining.start];
            for at in change
                .joining
                .clone()
                .filter(|at| earlier.contains(&fingerprints.each[*at]))
            {
                self.notices.push(Notice::Warning(format!(
                    "{} joins as a new source, and repeats the samples of an earlier one; to change that one's \
                     weight, spell it as the first phase does",
                    name_of(&self.sources[at])
                )));
            }
            change.text += &format!(" with new data {joining:.16}");
        }
        if let Some((end, last)) = order.end().zip(changes.last()).filter(|(end, last)| last.at > *end) {
            self.notices.push(Notice::Warning(format!(
                "max_passes ends the stream at sample {end}, so the phase at {} never begins",
                last.at
            )));
        }
        Cursor::new(stream).of_mixture(changes, order.end())
    }
}
