//! What a spec comes to: the files of each split, the recipe, and the manifest that records them.

use std::collections::{BTreeMap, HashSet};
use std::sync::OnceLock;

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_fetch::{Listing, SourceFile, find_split};
use shardfeed_manifest::{
    BadRows, BestFit, Column, Digest, FileEntry, FileFormat, Manifest, PATH_COLUMN, Recipe, Rules, ShardFiles,
    ShardRecipe, Split, StoredIds, group_shards, merge_schemas, partitions,
};
use shardfeed_table::is_made;

use super::chosen;
use super::context::Context;
use super::info::ShardInfo;
use super::pretokenised;
use super::tokenizer::Tokenizer;
use crate::request::{DatasetSpec, image_size, reading, sorted};

pub(crate) struct ResolvedDataset {
    pub listing: Listing,
    pub recipe: Recipe,
    pub tokenizer: Option<Tokenizer>,
    /// The packing whose sequences must be counted.
    pub best_fit: Option<BestFit>,
    shards: BTreeMap<String, Vec<ShardFiles>>,
    /// For each split, once that is known: the columns whose values no one type holds.
    mixed_columns: BTreeMap<String, OnceLock<Vec<String>>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Shard<'a> {
    pub split: &'a str,
    pub index: usize,
    pub data: &'a SourceFile,
    /// The split's files, and the places among them of the data file's companions.
    listed: &'a [SourceFile],
    companions: &'a [usize],
    /// What a manifest says of the data file, if its counts hold for this recipe.
    pub promised: Option<&'a FileEntry>,
    /// A manifest has pinned the rows that release 1's rules give.
    pub by_first_rules: bool,
    pub mixed_columns: &'a [String],
}

impl<'a> Shard<'a> {
    pub(crate) fn files(self) -> impl Iterator<Item = &'a SourceFile> {
        std::iter::once(self.data).chain(self.companions())
    }

    pub(super) fn companions(self) -> impl Iterator<Item = &'a SourceFile> {
        self.companions.iter().map(move |at| &self.listed[*at])
    }
}

fn key_under(rules: Rules, key: Digest) -> Digest {
    if rules == Rules::Revised {
        Recipe::revised_key(key)
    } else {
        key
    }
}

impl ResolvedDataset {
    pub(crate) fn resolve(context: &Context, spec: &DatasetSpec, cancel: &Cancel) -> Result<Self> {
        let _asking = context.activity.asking.raise();
        let selection = chosen::chosen_selection(spec);
        let mut listing = match &spec.manifest {
            Some(manifest) => context.fetcher.resolve_manifest(manifest.clone(), &selection, cancel)?,
            None => context.fetcher.resolve(&selection, spec.revalidate, cancel)?,
        };
        let pinned = listing
            .manifest
            .as_ref()
            .map(|manifest| manifest.recipe.clone())
            .unwrap_or_default();
        if listing.manifest.is_some() {
            image_size::require_same(&spec.image_size, &pinned.image_size, "the manifest")?;
            reading::require_same(&spec.reading, &pinned.reading, "the manifest")?;
            reading::require_same_format(spec.selection.file_format, pinned.file_format, "the manifest")?;
        }
        let choice = chosen::settle(spec, &mut listing)?;
        let mut reading = reading::with_card(&spec.reading.or(&pinned.reading), &listing.card.reading)?;
        pretokenised::name_column(&mut reading, &listing)?;
        let (tokenizer, stored_ids) = if reading.token_column.is_some() {
            pretokenised::settle(context, spec, &pinned, &mut listing, cancel)?
        } else {
            (
                Tokenizer::settle(context, spec, pinned.tokenizer.as_ref(), cancel)?,
                StoredIds::default(),
            )
        };
        let has_tokens = tokenizer.is_some() || reading.token_column.is_some();
        let card = &listing.card;
        let card_columns = sorted(card.columns.iter().flatten().cloned()).filter(|_| !has_tokens);
        let on_bad_row = spec.on_bad_row.or(pinned.on_bad_row).or(card.on_bad_row);
        let mut recipe = Recipe {
            file_format: listing
                .format_of_pieces
                .or(spec.selection.file_format)
                .or(pinned.file_format),
            columns: spec.columns.clone().or(pinned.columns).or(card_columns),
            on_bad_row: on_bad_row.filter(|choice| *choice == BadRows::Skip),
            tokenizer: tokenizer.as_ref().map(|tokenizer| tokenizer.recipe.clone()),
            image_size: if spec.image_size.is_empty() {
                pinned.image_size
            } else {
                spec.image_size.clone()
            },
            reading,
            choice,
            stored_ids,
            table_schema: [&pinned.table_schema[..], &card.table_schema].concat(),
        };
        // Which rows are bad could depend on the columns read, and a Loader's choice of columns must not renumber rows.
        let may_narrow = recipe.columns.is_none() && !has_tokens && !recipe.skips_bad_rows();
        if let Some(wanted) = spec
            .wanted_columns
            .as_ref()
            .filter(|wanted| may_narrow || !holds(&recipe, wanted))
        {
            recipe.columns = Some(wanted.clone());
        }
        if has_tokens {
            recipe.columns = sorted(
                recipe
                    .columns
                    .iter()
                    .flatten()
                    .filter(|name| !is_made(&recipe, name))
                    .cloned(),
            );
        }
        let grouped = |files: &[SourceFile]| group_shards(files.iter().map(|file| file.name.as_str()));
        let shards = listing
            .splits
            .iter()
            .map(|(name, files)| (name.clone(), grouped(files)))
            .collect();
        let mixed_columns = listing
            .splits
            .keys()
            .map(|name| (name.clone(), OnceLock::new()))
            .collect();
        let resolved = Self {
            listing,
            recipe,
            tokenizer,
            best_fit: spec.best_fit,
            shards,
            mixed_columns,
        };
        for (name, mixed) in resolved
            .mixed_columns
            .iter()
            .filter(|(name, _)| resolved.counted(name).is_some())
        {
            let columns = resolved
                .promised(name)
                .into_iter()
                .flat_map(|split| split.schema.iter().flatten());
            let names = columns
                .filter(|column| column.kind == Column::JSON)
                .map(|column| column.name.clone());
            let is_named = |name: &String| {
                resolved
                    .recipe
                    .reading
                    .json_columns
                    .iter()
                    .flatten()
                    .any(|named| named == name)
            };
            mixed.get_or_init(|| sorted(names.filter(|name| !is_named(name))).unwrap_or_default());
        }
        Ok(resolved)
    }

    /// The split that a user means by `name`.
    pub(crate) fn find_split(&self, name: &str) -> Result<&str> {
        find_split(name, self.split_names(), &self.listing.source)
            .ok_or_else(|| Manifest::no_such_split(name, self.split_names()))
    }

    /// Takes the columns that clash in `counted` to be kept as JSON, unless the split's are already known.
    pub(crate) fn settle_mixed_columns(&self, split: &str, counted: &Split) -> &[String] {
        let Some(schema) = &counted.schema else {
            return self.known_mixed_columns(split);
        };
        let format = |file: &FileEntry| self.recipe.file_format.or_else(|| FileFormat::from_name(&file.name));
        let is_json = counted
            .files
            .iter()
            .all(|file| format(file).is_none_or(|format| format == FileFormat::Json));
        let clashing = schema
            .iter()
            .filter(|column| is_json && column.describe_clash().is_some());
        self.mixed_columns[split].get_or_init(|| sorted(clashing.map(|column| column.name.clone())).unwrap_or_default())
    }

    fn known_mixed_columns(&self, split: &str) -> &[String] {
        self.mixed_columns[split].get().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn split_names(&self) -> impl Iterator<Item = &String> {
        self.shards.keys()
    }

    pub(crate) fn shard_count(&self, split: &str) -> Result<usize> {
        self.shards
            .get(split)
            .map(Vec::len)
            .ok_or_else(|| Manifest::no_such_split(split, self.split_names()))
    }

    pub(crate) fn shard(&self, split: &str, index: usize) -> Result<Shard<'_>> {
        let missing = || Error::usage(format!("the split `{split}` has no shard {index}"));
        let (split, shards) = self.shards.get_key_value(split).ok_or_else(missing)?;
        let at = shards.get(index).ok_or_else(missing)?;
        let files = &self.listing.splits[split];
        let pinned = self
            .listing
            .manifest
            .as_ref()
            .and_then(|manifest| manifest.splits.get(split)?.files.get(at.data));
        Ok(Shard {
            split,
            index,
            data: &files[at.data],
            listed: files,
            companions: &at.companions,
            promised: pinned.filter(|_| self.promised(split).is_some()),
            by_first_rules: self.recipe.reading.is_empty()
                && self.recipe.choice.is_empty()
                && pinned.is_some_and(|entry| entry.rows.is_some() && !entry.revised),
            mixed_columns: self.known_mixed_columns(split),
        })
    }

    pub(crate) fn shards_of(&self, split: &str) -> Result<Vec<Shard<'_>>> {
        (0..self.shard_count(split)?)
            .map(|index| self.shard(split, index))
            .collect()
    }

    pub(crate) fn all_shards(&self) -> Vec<Shard<'_>> {
        self.split_names()
            .filter_map(|split| self.shards_of(split).ok())
            .flatten()
            .collect()
    }

    /// The source manifest's account of a split, if it was made with a recipe that gives the same rows.
    fn promised(&self, split: &str) -> Option<&Split> {
        let manifest = self.listing.manifest.as_ref()?;
        manifest
            .splits
            .get(split)
            .filter(|_| manifest.recipe.identity() == self.recipe.identity())
    }

    /// The split with its counts and schema, if the source manifest has them all.
    pub(crate) fn counted(&self, split: &str) -> Option<Split> {
        let mut known = self
            .promised(split)
            .filter(|known| known.is_counted(&self.recipe))?
            .clone();
        let pinned = &self.listing.manifest.as_ref()?.recipe;
        let covered = self
            .recipe
            .columns
            .as_ref()
            .map_or(pinned.columns.is_none(), |wanted| self.is_held_by(pinned, wanted));
        self.project(known.schema.as_mut()?);
        let is_packed = self.best_fit.is_none() || self.best_fit == self.pinned_fit();
        (covered && is_packed).then_some(known)
    }

    /// As [`holds`]. A media folder's tables have `path` only where it is named.
    pub(crate) fn is_held_by(&self, recipe: &Recipe, wanted: &[String]) -> bool {
        let is_media = || {
            self.listing
                .splits
                .values()
                .filter_map(|files| files.first())
                .any(SourceFile::is_pack)
        };
        let lacks_path = recipe.columns.is_none() && wanted.iter().any(|name| name == PATH_COLUMN) && is_media();
        holds(recipe, wanted) && !lacks_path
    }

    fn pinned_fit(&self) -> Option<BestFit> {
        let manifest = self.listing.manifest.as_ref()?;
        manifest
            .best_fit
            .filter(|_| manifest.recipe.identity() == self.recipe.identity())
    }

    pub(crate) fn shard_recipe(&self, shard: Shard) -> ShardRecipe {
        // Columns that are not kept beside a tokenizer's ids change nothing, so its tables and states stay good.
        let reads_all = !self.recipe.has_tokens() || !self.recipe.choice.is_empty();
        let counts = |key: &str| !shard.by_first_rules && (reads_all || self.recipe.keeps(key));
        let partitions = partitions(&shard.data.name).filter(|(key, _)| counts(key));
        ShardRecipe {
            by_first_rules: shard.by_first_rules,
            partitions: partitions
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect(),
            mixed_columns: shard.mixed_columns.to_vec(),
            side: self.recipe.choice.side_of(shard.split).map(|_| shard.split.to_owned()),
            best_fit: self.best_fit,
            layout: shard.data.piece.as_ref().map(|piece| piece.layout.clone()),
        }
    }

    /// The key of the table that the recipe makes of a shard by these rules.
    pub(crate) fn table_key(&self, shard: Shard, blobs: &[(Digest, u64)], rules: Rules) -> Digest {
        key_under(rules, self.key_by(&self.recipe, shard, blobs))
    }

    /// The keys of the tables that would do, the recipe's own first. A table of all columns serves for any few of them.
    pub(crate) fn table_keys(&self, shard: Shard, blobs: &[(Digest, u64)]) -> Vec<Digest> {
        let is_narrowed = self.recipe.columns.is_some() && !self.recipe.has_tokens() && !self.recipe.skips_bad_rows();
        let whole = is_narrowed.then(|| Recipe {
            columns: None,
            ..self.recipe.clone()
        });
        let whole = whole.filter(|whole| self.is_held_by(whole, self.recipe.columns.as_deref().unwrap_or_default()));
        let rules: &[Rules] = if shard.by_first_rules {
            &[Rules::First]
        } else {
            &[Rules::Revised, Rules::Either]
        };
        let recipes = std::iter::once(&self.recipe).chain(&whole);
        recipes
            .map(|recipe| self.key_by(recipe, shard, blobs))
            .flat_map(|key| rules.iter().map(move |rules| key_under(*rules, key)))
            .collect()
    }

    fn key_by(&self, recipe: &Recipe, shard: Shard, blobs: &[(Digest, u64)]) -> Digest {
        recipe.table_key(
            &shard.data.name,
            &self.shard_recipe(shard),
            blobs.iter().map(|blob| blob.0),
        )
    }

    fn project(&self, schema: &mut Vec<Column>) {
        if let Some(columns) = self.recipe.columns.as_ref().filter(|_| !self.recipe.has_tokens()) {
            let columns: HashSet<&String> = columns.iter().collect();
            schema.retain(|column| columns.contains(&column.name));
        }
    }

    /// As a card, a preset or the source manifest does, unless the files have done so.
    fn name_classes(&self, column: &mut Column) {
        let pinned = self
            .listing
            .manifest
            .iter()
            .flat_map(|manifest| manifest.splits.values());
        let declared = self
            .listing
            .card
            .features
            .iter()
            .chain(pinned.filter_map(|split| split.schema.as_ref()));
        if column.classes.is_empty() && column.leaf().kind.contains("int") {
            let named = declared
                .flatten()
                .find(|other| !other.classes.is_empty() && other.name == column.name);
            column.classes = named.map(|other| other.classes.clone()).unwrap_or_default();
        }
    }

    /// Joins what each shard found. `info` are those of the split's first shards, or of all.
    pub(crate) fn assemble(&self, split: &str, info: &[ShardInfo]) -> Split {
        let files = &self.listing.splits[split];
        let mut entries = BTreeMap::new();
        let (mut schema, mut declared): (Option<Vec<Column>>, Option<Vec<Column>>) = (None, None);
        // A row that was bad may be good as JSON.
        let keeps_more_rows = self.recipe.skips_bad_rows() && !self.known_mixed_columns(split).is_empty();
        for (at, info) in self.shards[split].iter().zip(info) {
            for (position, (digest, size)) in at.all().zip(&info.blobs) {
                let file = &files[position];
                let mut entry = FileEntry {
                    url: file.manifest_url(),
                    piece: file.piece.clone(),
                    ..FileEntry::new(file.name.clone(), *size, *digest)
                };
                entry.revised = file.revised;
                if let Some(counts) = &info.counts {
                    entry.revised |= counts.rules == Rules::Revised || keeps_more_rows;
                    entry.rows = Some(counts.rows);
                    if position == at.data {
                        entry.tokens = counts.tokens;
                        entry.largest_id = counts.largest_id;
                        entry.skipped_rows = counts.skipped_rows;
                        entry.packed = match self.best_fit {
                            Some(_) => counts.packed.map(|(_, packed)| packed),
                            None => self.promised(split).and_then(|known| known.files.get(position)?.packed),
                        };
                    }
                }
                entries.insert(position, entry);
            }
            let Some(counts) = &info.counts else { continue };
            let mut theirs = counts.schema.clone();
            self.project(&mut theirs);
            theirs
                .iter_mut()
                .for_each(|column| column.set_file(&files[at.data].name));
            match &mut schema {
                // An empty shard says nothing of the rows, and speaks only if all are empty.
                _ if counts.rows == 0 => declared = declared.filter(|known| !known.is_empty()).or(Some(theirs)),
                Some(ours) => merge_schemas(ours, &theirs),
                None => schema = Some(theirs),
            }
        }
        let mut schema = schema.or(declared);
        for column in schema.iter_mut().flatten() {
            column.drop_evidence();
            self.name_classes(column);
        }
        let mut split = Split {
            schema,
            files: entries.into_values().collect(),
            ..Split::default()
        };
        split.add_up();
        split
    }

    pub(crate) fn manifest(&self, splits: impl IntoIterator<Item = (String, Split)>) -> Manifest {
        let mut manifest = Manifest::new(
            self.listing.source.clone(),
            self.recipe.clone(),
            splits.into_iter().collect(),
        );
        manifest.revision.clone_from(&self.listing.revision);
        manifest.config.clone_from(&self.listing.config);
        manifest.best_fit = self.best_fit.or(self.pinned_fit());
        manifest.classes.clone_from(&self.listing.classes);
        manifest
    }
}

/// Whether the tables of `recipe` keep all of the `wanted` columns that the files have.
pub(crate) fn holds(recipe: &Recipe, wanted: &[String]) -> bool {
    let kept: Option<HashSet<&String>> = recipe.columns.as_ref().map(|columns| columns.iter().collect());
    let is_kept = |name: &String| match &kept {
        _ if is_made(recipe, name) => true,
        Some(columns) => columns.contains(name),
        None => !recipe.has_tokens(),
    };
    wanted.iter().all(is_kept)
}
