//! What a spec comes to: the files of each split, the recipe, and the manifest that records them.

use std::collections::BTreeMap;

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_fetch::{Listing, SourceFile};
use shardfeed_manifest::{
    BadRows, Column, Counts, Digest, FileEntry, Manifest, Recipe, ShardFiles, Split, group_shards, merge_schemas,
};
use shardfeed_table::TOKENS;

use crate::Spec;
use crate::context::Context;
use crate::image_size;
use crate::spec::sorted;
use crate::tokenizer::Tokenizer;

pub(crate) struct Plan {
    pub listing: Listing,
    pub recipe: Recipe,
    pub tokenizer: Option<Tokenizer>,
    shards: BTreeMap<String, Vec<ShardFiles>>,
}

/// One shard of a plan.
#[derive(Clone, Copy)]
pub(crate) struct Shard<'a> {
    pub split: &'a str,
    pub index: usize,
    pub data: &'a SourceFile,
    pub labels: Option<&'a SourceFile>,
    /// What a manifest says of the data file, if its counts hold for this recipe.
    pub promised: Option<&'a FileEntry>,
}

impl<'a> Shard<'a> {
    pub(crate) fn files(self) -> impl Iterator<Item = &'a SourceFile> {
        std::iter::once(self.data).chain(self.labels)
    }
}

/// What preparing a shard found out.
#[derive(Clone)]
pub(crate) struct Facts {
    /// The digest and size of each of its files.
    pub blobs: Vec<(Digest, u64)>,
    pub counts: Option<Counts>,
}

impl Plan {
    pub(crate) fn resolve(context: &Context, spec: &Spec, cancel: &Cancel) -> Result<Self> {
        let _asking = context.activity.asking.raise();
        let listing = match &spec.manifest {
            Some(manifest) => context.fetcher.resolve_manifest(manifest.clone(), &spec.selection, cancel)?,
            None => context.fetcher.resolve(&spec.selection, spec.revalidate, cancel)?,
        };
        let pinned = listing.manifest.as_ref().map(|manifest| manifest.recipe.clone()).unwrap_or_default();
        if listing.manifest.is_some() {
            image_size::require_same(&spec.image_size, &pinned.image_size, "the manifest")?;
        }
        let tokenizer = Tokenizer::settle(context, spec, pinned.tokenizer.as_ref(), cancel)?;
        let mut recipe = Recipe {
            file_format: spec.selection.file_format.or(pinned.file_format),
            columns: spec.columns.clone().or(pinned.columns),
            on_bad_row: spec.on_bad_row.or(pinned.on_bad_row).filter(|choice| *choice == BadRows::Skip),
            tokenizer: tokenizer.as_ref().map(|tokenizer| tokenizer.recipe.clone()),
            image_size: if spec.image_size.is_empty() { pinned.image_size } else { spec.image_size.clone() },
        };
        // Which rows are bad could depend on the columns read, and a Loader's choice of columns must not renumber rows.
        let may_narrow = recipe.columns.is_none() && recipe.tokenizer.is_none() && !recipe.skips_bad_rows();
        if let Some(wanted) = spec.wanted_columns.as_ref().filter(|wanted| may_narrow || !holds(&recipe, wanted)) {
            recipe.columns = Some(wanted.clone());
        }
        if recipe.tokenizer.is_some() {
            recipe.columns = sorted(recipe.columns.into_iter().flatten().filter(|name| name != TOKENS));
        }
        let grouped = |files: &[SourceFile]| group_shards(files.iter().map(|file| file.name.as_str()));
        let shards = listing.splits.iter().map(|(name, files)| (name.clone(), grouped(files))).collect();
        Ok(Self { listing, recipe, tokenizer, shards })
    }

    pub(crate) fn split_names(&self) -> impl Iterator<Item = &String> {
        self.shards.keys()
    }

    pub(crate) fn shard_count(&self, split: &str) -> Result<usize> {
        self.shards.get(split).map(Vec::len).ok_or_else(|| Manifest::no_such_split(split, self.split_names()))
    }

    pub(crate) fn shard(&self, split: &str, index: usize) -> Result<Shard<'_>> {
        let missing = || Error::usage(format!("the split `{split}` has no shard {index}"));
        let (split, shards) = self.shards.get_key_value(split).ok_or_else(missing)?;
        let (at, files) = (shards.get(index).ok_or_else(missing)?, &self.listing.splits[split]);
        let promised = self.promised(split).and_then(|promised| promised.files.get(at.data));
        Ok(Shard { split, index, data: &files[at.data], labels: at.labels.map(|labels| &files[labels]), promised })
    }

    pub(crate) fn shards_of(&self, split: &str) -> Result<Vec<Shard<'_>>> {
        (0..self.shard_count(split)?).map(|index| self.shard(split, index)).collect()
    }

    pub(crate) fn all_shards(&self) -> Vec<Shard<'_>> {
        self.split_names().filter_map(|split| self.shards_of(split).ok()).flatten().collect()
    }

    /// The source manifest's account of a split, if it was made with a recipe that gives the same rows.
    fn promised(&self, split: &str) -> Option<&Split> {
        let manifest = self.listing.manifest.as_ref()?;
        manifest.splits.get(split).filter(|_| manifest.recipe.identity() == self.recipe.identity())
    }

    /// The split with its counts and schema, if the source manifest has them all.
    pub(crate) fn counted(&self, split: &str) -> Option<Split> {
        let mut known = self.promised(split).filter(|known| known.is_counted(&self.recipe))?.clone();
        let pinned = &self.listing.manifest.as_ref()?.recipe;
        let covered = self.recipe.columns.as_ref().map_or(pinned.columns.is_none(), |wanted| holds(pinned, wanted));
        self.project(known.schema.as_mut()?);
        covered.then_some(known)
    }

    /// The keys of the tables that would do, the recipe's own first. A table of all columns serves for any few of them.
    pub(crate) fn table_keys(&self, shard: Shard, blobs: &[(Digest, u64)]) -> Vec<Digest> {
        let key = |recipe: &Recipe| recipe.table_key(&shard.data.name, blobs.iter().map(|(digest, _)| *digest));
        let mut keys = vec![key(&self.recipe)];
        if self.recipe.columns.is_some() && self.recipe.tokenizer.is_none() && !self.recipe.skips_bad_rows() {
            keys.push(key(&Recipe { columns: None, ..self.recipe.clone() }));
        }
        keys
    }

    fn project(&self, schema: &mut Vec<Column>) {
        if let (Some(columns), None) = (&self.recipe.columns, &self.recipe.tokenizer) {
            schema.retain(|column| columns.contains(&column.name));
        }
    }

    /// Joins what each shard found. `facts` are those of the split's first shards, or of all.
    pub(crate) fn assemble(&self, split: &str, facts: &[Facts]) -> Split {
        let (files, mut entries) = (&self.listing.splits[split], BTreeMap::new());
        let (mut schema, mut declared): (Option<Vec<Column>>, Option<Vec<Column>>) = (None, None);
        for (at, facts) in self.shards[split].iter().zip(facts) {
            for (position, (digest, size)) in at.all().zip(&facts.blobs) {
                let file = &files[position];
                let mut entry =
                    FileEntry { url: file.manifest_url(), ..FileEntry::new(file.name.clone(), *size, *digest) };
                if let Some(counts) = &facts.counts {
                    entry.rows = Some(counts.rows);
                    if position == at.data {
                        (entry.tokens, entry.skipped_rows) = (counts.tokens, counts.skipped_rows);
                    }
                }
                entries.insert(position, entry);
            }
            let Some(counts) = &facts.counts else { continue };
            let mut theirs = counts.schema.clone();
            self.project(&mut theirs);
            theirs.iter_mut().for_each(|column| column.set_file(&files[at.data].name));
            match &mut schema {
                // An empty shard says nothing of the rows, and speaks only if all are empty.
                _ if counts.rows == 0 => declared = declared.filter(|known| !known.is_empty()).or(Some(theirs)),
                Some(ours) => merge_schemas(ours, &theirs),
                None => schema = Some(theirs),
            }
        }
        let mut schema = schema.or(declared);
        schema.iter_mut().flatten().for_each(Column::drop_evidence);
        let mut split = Split { schema, files: entries.into_values().collect(), ..Split::default() };
        split.add_up();
        split
    }

    pub(crate) fn manifest(&self, splits: impl IntoIterator<Item = (String, Split)>) -> Manifest {
        let mut manifest = Manifest::new(self.listing.source.clone(), self.recipe.clone());
        manifest.revision.clone_from(&self.listing.revision);
        manifest.config.clone_from(&self.listing.config);
        manifest.splits = splits.into_iter().collect();
        manifest
    }
}

/// Whether the tables of `recipe` keep all of the `wanted` columns that the files have.
pub(crate) fn holds(recipe: &Recipe, wanted: &[String]) -> bool {
    let is_kept = |name: &String| match &recipe.columns {
        _ if recipe.tokenizer.is_some() && name == TOKENS => true,
        Some(columns) => columns.contains(name),
        None => recipe.tokenizer.is_none(),
    };
    wanted.iter().all(is_kept)
}
