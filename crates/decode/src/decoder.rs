//! Tells a shard's format, and runs its reader and the recipe's stages.

use std::sync::atomic::AtomicU64;

use shardfeed_error::{Cancel, Result, catch_panic};
use shardfeed_manifest::{Counts, FileFormat, Reading, Recipe, Rules, ShardRecipe};
use shardfeed_table::{Block, TableWriter};

use crate::detect;
use crate::findings::Findings;
use crate::formats::reader;
use crate::input::Input;
use crate::job::{Depth, Job};
use crate::meter::Meter;
use crate::pool::Pool;
use crate::shard_file::ShardFile;
use crate::stages::{self, TableStage};

/// The files of one table.
pub struct Shard<'a> {
    pub name: &'a str,
    pub data: &'a mut dyn Input,
    /// The names and bytes of the files that belong with it.
    pub companions: Vec<(&'a str, &'a mut dyn Input)>,
    pub recipe: &'a ShardRecipe,
}

#[derive(Debug)]
pub struct Decoded {
    /// In row order.
    pub blocks: Vec<Block>,
    /// The schema is empty where there are no rows.
    pub counts: Counts,
}

/// Decodes shards by one recipe, several at once if need be.
pub struct Decoder {
    recipe: Recipe,
    stages: Vec<Box<dyn TableStage>>,
    pool: Pool,
}

impl Decoder {
    pub fn new(recipe: &Recipe, tokenizer_json: Option<&[u8]>, pool: Pool) -> Result<Self> {
        Ok(Self {
            recipe: recipe.clone(),
            stages: stages::of(recipe, tokenizer_json, pool.threads())?,
            pool,
        })
    }

    /// With no `writer`, only counts. `progress` grows by the bytes of the shard's files as they are decoded.
    pub fn decode(
        &self,
        shard: Shard,
        writer: Option<&TableWriter>,
        progress: &AtomicU64,
        cancel: &Cancel,
    ) -> Result<Decoded> {
        let findings = Findings::default();
        let meter = Meter::new(shard.name, progress, cancel);
        let job = Job {
            name: shard.name,
            recipe: &self.recipe,
            shard: shard.recipe,
            stages: &self.stages,
            depth: Depth::Counts,
            pool: &self.pool,
            writer,
            meter: &meter,
            findings: &findings,
            cancel,
        };
        let meters: Vec<_> = shard
            .companions
            .iter()
            .map(|(name, _)| Meter::new(name, progress, cancel))
            .collect();
        let share = self.pool.share();
        let part = catch_panic(&format!("decoding `{}`", shard.name), || {
            if let Some(format) = self.recipe.file_format.filter(|format| format.has_pieces()) {
                return reader(format).read(&job, ShardFile::stored(shard.data, &meter), Vec::new());
            }
            let mut data = ShardFile::open(shard.data, &meter, &share)?;
            let format = detect::format(shard.name, self.recipe.file_format, &mut data.stream)?;
            let format = format.ok_or_else(|| detect::unknown(shard.name))?;
            let mut companions = Vec::new();
            for ((name, input), meter) in shard.companions.into_iter().zip(&meters) {
                let mut file = ShardFile::open(input, meter, &share)?;
                detect::format(name, None, &mut file.stream)?;
                companions.push(file);
            }
            reader(format).read(&job, data, companions)
        })?;
        let expected = self.stages.iter().flat_map(|stage| stage.expects(shard.recipe));
        let counts = Counts {
            unseen: expected.filter(|path| !findings.has_seen(path)).collect(),
            rows: part.rows,
            source_rows: Some(part.source_rows),
            largest_id: self.recipe.is_pretokenised().then(|| findings.largest_id()),
            tokens: self.recipe.has_tokens().then_some(part.tokens),
            skipped_rows: (self.recipe.skips_bad_rows() || self.recipe.task().is_some())
                .then_some(part.skipped + findings.skipped()),
            truncated: findings.truncated(),
            packed: shard.recipe.best_fit.map(|fit| (fit, part.excerpts.pack(fit).counts)),
            schema: part.schema,
            rules: match (shard.recipe.by_first_rules, findings.is_revised()) {
                (true, _) => Rules::First,
                (false, false) => Rules::Either,
                (false, true) => Rules::Revised,
            },
            guesses: findings.into_guesses(),
        };
        Ok(Decoded {
            blocks: part.blocks,
            counts,
        })
    }
}

/// Looks for damage in a file that has no digest, by decoding all of it. A format that is not known passes.
pub fn check(name: &str, recipe: &Recipe, data: &mut dyn Input, pool: &Pool, cancel: &Cancel) -> Result<()> {
    let format = recipe.file_format;
    let progress = AtomicU64::new(0);
    let meter = Meter::new(name, &progress, cancel);
    let recipe = &Recipe {
        on_bad_row: recipe.on_bad_row,
        reading: Reading {
            token_column: None,
            ..recipe.reading.clone()
        },
        ..Recipe::default()
    };
    let job = Job {
        name,
        recipe,
        shard: &ShardRecipe::default(),
        stages: &stages::of(recipe, None, 1)?,
        depth: Depth::Everything,
        pool,
        writer: None,
        meter: &meter,
        findings: &Findings::default(),
        cancel,
    };
    let share = pool.share();
    catch_panic(&format!("checking `{name}`"), || {
        let mut data = ShardFile::open(data, &meter, &share)?;
        match detect::format(name, format, &mut data.stream)?.map(reader) {
            Some(reader) if !(reader.trusts_checksum() && data.stream.has_checksum()) => {
                reader.read(&job, data, Vec::new()).map(drop)
            }
            _ => data.stream.drain(),
        }
    })
}

/// Whether today's rules could read otherwise a file of which release 1's found `counts`.
pub fn may_be_revised(format: Option<FileFormat>, counts: &Counts) -> bool {
    format.is_some_and(|format| reader(format).may_be_revised(counts))
}
