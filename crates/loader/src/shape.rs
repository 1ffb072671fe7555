//! What a Loader's batches are made of, which follows from its sources' schemas.

use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Manifest};

use crate::categories;
use crate::classes::{self, Classes};
use crate::config::LoaderConfig;
use crate::layout::BatchLayout;
use crate::packing::Packing;
use crate::sources::{common_recipe, common_schema, split_of};
use crate::vetting::Expected;

const MAX_BATCH_BYTES: u64 = 32 << 30;
/// What choosing and locating a row takes while its batch is gathered.
const BOOKKEEPING_BYTES: u64 = 96;

pub(crate) struct Shape {
    pub layout: Arc<BatchLayout>,
    /// What the ring gathers: `layout`, unless the consumer keeps the samples.
    pub ring_layout: Arc<BatchLayout>,
    pub classes: Classes,
    /// Set if only some tables have had a say in the columns.
    pub expected: Option<Arc<Expected>>,
}

/// Whether the manifests say what the columns are.
pub(crate) fn has_schemas(sources: &[Arc<Manifest>]) -> bool {
    let has_schema = |source: &Arc<Manifest>| split_of(source).is_ok_and(|(_, split)| split.schema.is_some());
    sources.iter().all(has_schema)
}

impl Shape {
    pub(crate) fn new(sources: &[Arc<Manifest>], config: &LoaderConfig, packing: &dyn Packing) -> Result<Self> {
        Ok(Self::with_schema(sources, config, packing)?.0)
    }

    /// `seen` has, for each source that has no schema, that of its first tables or of another source's.
    pub(crate) fn of_first_tables(
        sources: &[Arc<Manifest>],
        seen: impl Fn(usize) -> Vec<Column>,
        config: &LoaderConfig,
        packing: &dyn Packing,
    ) -> Result<Self> {
        let with_schema = |(at, source): (usize, &Arc<Manifest>)| {
            let mut source = Manifest::clone(source);
            for split in source.splits.values_mut() {
                split.schema.get_or_insert_with(|| seen(at));
            }
            Arc::new(source)
        };
        let sources: Vec<_> = sources.iter().enumerate().map(with_schema).collect();
        let (shape, schema) = Self::with_schema(&sources, config, packing)?;
        Ok(Self {
            expected: Some(Arc::new(Expected::new(schema, config, common_recipe(&sources)?))),
            ..shape
        })
    }

    fn with_schema(
        sources: &[Arc<Manifest>],
        config: &LoaderConfig,
        packing: &dyn Packing,
    ) -> Result<(Self, Vec<Column>)> {
        let schema = common_schema(sources, config, packing)?;
        let layout = Arc::new(BatchLayout::new(&schema, common_recipe(sources)?, config, packing)?);
        let shape = Self {
            ring_layout: if config.resident {
                Arc::new(BatchLayout::numbers_only(config))
            } else {
                layout.clone()
            },
            classes: [
                classes::of_columns(&schema, sources, &layout.outputs),
                categories::names_of(&layout.categories),
            ]
            .concat(),
            expected: None,
            layout,
        };
        Ok((shape, schema))
    }

    pub(crate) fn check_batch(&self, rows: u64) -> Result<()> {
        let row_bytes = (self.layout.row_bytes() as u64).saturating_add(BOOKKEEPING_BYTES);
        if rows.saturating_mul(row_bytes) > MAX_BATCH_BYTES {
            let message = format!(
                "a batch of {rows} rows would take more than {} GiB",
                MAX_BATCH_BYTES >> 30
            );
            return Err(Error::usage(message).with_hint("lower batch_size"));
        }
        Ok(())
    }
}
