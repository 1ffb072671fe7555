//! Puts their pieces in place of a listing's token files.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{
    Checksum, Decision, Digest, FileFormat, IndexPart, Layout, Piece, is_compressed_name, some_of,
};

use super::headers::Ids;
use super::plan::{Cutting, Part, Plan};
use super::probe::{Asker, Probe};
use super::{bare, datatrove, megatron, olmo};
use crate::SourceFile;
use crate::file::Naming;
use crate::net::Fault;
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::listing::Listing;
use crate::resolve::memo::Fresh;
use crate::resolve::pattern::base_name;
use crate::validator::CutFrom;

impl ListContext<'_> {
    pub(in crate::resolve) fn cut(&self, listing: &mut Listing, cutting: Cutting) -> Result<()> {
        let format = listing.format_of_pieces.filter(|format| format.is_of_ids());
        let Some(format) = format.filter(|_| listing.manifest.is_none()) else {
            return Ok(());
        };
        // A holdout puts a file in several splits.
        let mut files: Vec<SourceFile> = listing.splits.values().flatten().cloned().collect();
        files.sort_by(|a, b| a.name.cmp(&b.name));
        files.dedup_by(|a, b| a.name == b.name);
        let cut = self.side_by_side(&files, |file| self.pieces_of(file, format, cutting))?;
        if cut.iter().all(Vec::is_empty) {
            return Err(Error::source(format!("no token is in `{}`", listing.source)).with_hint("check the source"));
        }
        let is_in_runs = |file: &&SourceFile| {
            matches!(
                &file.piece,
                Some(Piece {
                    layout: Layout::Runs { .. },
                    ..
                })
            )
        };
        let in_runs = cut.iter().filter_map(|pieces| pieces.first()).filter(is_in_runs);
        listing
            .decisions
            .extend(some_of(in_runs.map(SourceFile::whole_name)).map(|names| Decision {
                text: format!("the rows of {names} are of one length; in a flat array, --eos-id would end documents"),
                is_plain: true,
            }));
        let pieces: HashMap<&String, Vec<SourceFile>> = files.iter().map(|file| &file.name).zip(cut).collect();
        for members in listing.splits.values_mut() {
            let all = members.iter().flat_map(|file| &pieces[&file.name]);
            *members = all
                .take(self.selection.max_shards.unwrap_or(usize::MAX))
                .cloned()
                .collect();
        }
        Ok(())
    }

    /// Of several errors, that of the first file is returned.
    fn side_by_side<T: Send>(
        &self,
        files: &[SourceFile],
        work: impl Fn(&SourceFile) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let next = AtomicUsize::new(0);
        let take_turns = || {
            let turn = || {
                let at = next.fetch_add(1, Relaxed);
                let outcome = work(files.get(at)?);
                if outcome.is_err() {
                    next.fetch_max(files.len(), Relaxed);
                }
                Some((at, outcome))
            };
            std::iter::from_fn(turn).collect::<Vec<_>>()
        };
        let mut outcomes = std::thread::scope(|scope| {
            let start = |_| {
                std::thread::Builder::new()
                    .name("sf-list".into())
                    .spawn_scoped(scope, take_turns)
                    .ok()
            };
            let helpers: Vec<_> = (1..files.len().min(self.fetcher.net.settings.connections))
                .filter_map(start)
                .collect();
            let mut outcomes = take_turns();
            for helper in helpers {
                outcomes.extend(helper.join().map_err(|_| Error::panicked("listing a source"))?);
            }
            Ok::<_, Error>(outcomes)
        })?;
        outcomes.sort_by_key(|(at, _)| *at);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    fn pieces_of(&self, file: &SourceFile, format: FileFormat, cutting: Cutting) -> Result<Vec<SourceFile>> {
        if is_compressed_name(&file.name) {
            return Err(
                Error::usage(format!("`{}` is compressed, so it cannot be read in pieces", file.name))
                    .with_hint("unpack it"),
            );
        }
        let Cutting {
            shard_size,
            token_dtype,
            eos_id,
            ..
        } = cutting;
        let beside: Vec<Digest> = file.beside.iter().map(SourceFile::key).collect();
        let topic = format!("pieces {:?}", (format, shard_size, token_dtype, eos_id, beside));
        // The topic has the version of every file that counts only if their folder was listed.
        let is_settled = file.naming == Naming::Found || matches!(file.origin, Some(Place::Hub(..)));
        let fresh = if is_settled && file.mirrors.is_empty() {
            Fresh::Always
        } else {
            Fresh::Briefly
        };
        let ask = async |asker: Asker<'_>, place: &Place| plan(file, format, &asker.open(place).await?, cutting).await;
        let Plan { from, index, parts } = self.look_into(file, &topic, fresh, ask)?;
        let is_whole = matches!(&parts[..], [only] if index.is_none() && only.bytes.size() == from.data.size);
        if !is_whole && self.selection.checksums.is_some() && file.checksum.is_some() {
            return Err(Error::usage(format!(
                "--checksums are of whole files, and `{}` is read in pieces",
                file.name
            ))
            .with_hint("check it once with `sha256sum -c`, and pin its pieces with `shardfeed prefetch -o`"));
        }
        let from = Arc::new(from);
        let is_only = parts.len() == 1;
        let piece = |(number, part): (usize, Part)| {
            let piece = Piece {
                file: file.name.clone(),
                first_row: part.first_row.or((number == 0).then_some(0)),
                bytes: Some(part.bytes).filter(|_| !is_whole),
                index: index.clone().map(|file| IndexPart {
                    file,
                    bytes: part.of_index,
                }),
                layout: part.layout,
            };
            let Some(size) = piece.size() else {
                return SourceFile {
                    size: Some(from.data.size),
                    piece: Some(piece),
                    ..file.clone()
                };
            };
            SourceFile {
                name: if is_only {
                    file.name.clone()
                } else {
                    format!("{}#{number:05}", file.name)
                },
                size: Some(size),
                checksum: None,
                version: Some(version_of(file, &from, &piece)),
                piece: Some(piece),
                cut_from: Some(from.clone()),
                stale_pin: None,
                ..file.clone()
            }
        };
        Ok(parts.into_iter().enumerate().map(piece).collect())
    }
}

/// It changes whenever the piece's bytes may have. Mirrors differ between nodes, so what they say has no part in it.
fn version_of(file: &SourceFile, from: &CutFrom, piece: &Piece) -> String {
    let mut parts = vec![serde_json::json!(piece).to_string()];
    parts.extend(file.checksum.as_ref().map(Checksum::to_string).or(file.version.clone()));
    for seen in std::iter::once(&from.data).chain(&from.index) {
        parts.push(seen.size.to_string());
        let validator = seen.validator.as_ref().filter(|_| file.mirrors.is_empty());
        parts.extend(validator.map(|validator| validator.value.clone()));
    }
    Digest::of_parts(parts).to_string()
}

async fn plan(file: &SourceFile, format: FileFormat, data: &Probe<'_>, cutting: Cutting) -> Result<Plan, Fault> {
    let name = file.name.as_str();
    let base = base_name(name);
    let beside = async |name: &str| data.asker().open_if_there(&file.place_beside(data.place(), name)).await;
    let planned = |index: Option<(String, Probe)>, parts| {
        let (index, seen) = index.map(|(name, probe)| (name, probe.seen)).unzip();
        let from = CutFrom {
            data: data.seen.clone(),
            index: seen,
        };
        Ok(Plan { from, index, parts })
    };
    if format == FileFormat::Megatron {
        let index_name = format!("{}.idx", base.trim_end_matches(".bin"));
        let index = beside(&index_name).await?.ok_or_else(|| {
            Error::source(format!(
                "`{name}` has no index `{index_name}` beside it that can be read"
            ))
            .with_hint("put it there, or leave the file out with --ignore; bare ids need --file-format tokens")
        })?;
        let parts = megatron::parts((name, data), (&index_name, &index), cutting).await?;
        return planned(Some((index_name, index)), parts);
    }
    let index_name = format!("{base}.index");
    if base.ends_with(".ds")
        && let Some(index) = beside(&index_name).await?
    {
        let metadata = beside(&format!("{base}.metadata")).await?.map(|probe| probe.head);
        let parts = datatrove::parts((name, data), (&index_name, &index), metadata.as_deref(), cutting).await?;
        return planned(Some((index_name, index)), parts);
    }
    let ids = Ids::of(name, &data.head, data.size(), cutting)?;
    if ids.bytes.is_empty() {
        return planned(None, Vec::new());
    }
    if let Some(index_name) = base.strip_suffix(".npy").map(|stem| format!("{stem}.csv.gz"))
        && cutting.eos_id.is_none()
        && let Some(index) = beside(&index_name).await?
    {
        let parts = olmo::parts(name, &ids, (&index_name, &index), cutting).await?;
        return planned(Some((index_name, index)), parts);
    }
    planned(None, bare::parts(name, data, &ids, cutting).await?)
}
