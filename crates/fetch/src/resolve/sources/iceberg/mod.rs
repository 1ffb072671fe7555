//! `iceberg+URL`: the Parquet files of a table's current snapshot. No catalogue is asked.

mod avro;
mod metadata;
mod paths;

use std::collections::HashMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Digest, NULL_PARTITION, TableField};

use self::avro::DataFile;
use self::metadata::{MAX_FILE_BYTES, Metadata, Partition};
use self::paths::Paths;
use super::absolute::absolute_source;
use super::resolver::Resolver;
use crate::net::{Class, Fault};
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::disk::{cannot_open, local_file};
use crate::resolve::found::Found;
use crate::resolve::listing::Listing;
use crate::resolve::memo::{Fresh, Question};
use crate::resolve::pattern::base_name;
use crate::urls::ICEBERG;
use crate::{SourceFile, redact};

const IN_FOLDER_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) struct Iceberg;

/// All that the table's metadata comes to.
#[derive(Serialize, Deserialize)]
struct Table {
    location: String,
    manifest_list: String,
    snapshot_id: i64,
    columns: Vec<TableField>,
    /// The oldest first.
    files: Vec<TableFile>,
}

#[derive(Serialize, Deserialize)]
struct TableFile {
    /// Its identity partitions, as `key=value/` folders.
    folders: String,
    path: String,
    size: u64,
}

impl Resolver for Iceberg {
    fn claims(&self, source: &str) -> bool {
        source.starts_with(ICEBERG)
    }

    fn list(&self, cx: &ListContext, sources: &[String]) -> Result<Listing> {
        let source = absolute_source(&sources[0]);
        let place = Place::parse(&source[ICEBERG.len()..])?;
        let source = format!("{ICEBERG}{}", redact(&source[ICEBERG.len()..]));
        let ask = async |retries| read_table(cx, &place, retries).await;
        let table = match &place {
            Place::Path(_) => cx.fetcher.block_on(cx.cancel, ask(0))?,
            _ => cx.remembered(&Question::new(&place, &["iceberg"], Fresh::Briefly), ask)?,
        };
        let paths = Paths::new(&place, &table.location, &table.manifest_list);
        if paths.is_moved() {
            let location = redact(&table.location);
            cx.decisions.mention(format!(
                "reading the table from the folder of its metadata, and not from `{location}`"
            ));
        }
        let mut found = Found {
            revision: Some(table.snapshot_id.to_string()),
            layout: Some(vec![("train".to_owned(), vec!["**".to_owned()])]),
            ..Found::new(source, source_files(&table.files, &paths)?)
        };
        found.card.features = Some(table.columns.iter().map(|field| Column::new(&field.name, "")).collect());
        found.card.table_schema = table.columns;
        cx.arrange(found)
    }
}

async fn read_table(cx: &ListContext<'_>, place: &Place, retries: u32) -> Result<Table, Fault> {
    let about = |error: Error| Fault::of(Class::Refused, error.within(format_args!("`{place}`")));
    let metadata = read(cx, place, retries, Metadata::parse).await?;
    let snapshot = metadata.snapshot().map_err(about)?;
    let columns = metadata.columns().map_err(about)?;
    let paths = Paths::new(place, &metadata.location, &snapshot.manifest_list);
    let list = paths.place_of(&snapshot.manifest_list).map_err(about)?;
    let manifests = read(cx, &list, retries, avro::manifest_files).await?;
    let reads = manifests.iter().map(async |(manifest, size)| {
        let place = paths.place_of(&manifest.path).map_err(about)?;
        read(cx, &place, retries, |bytes| avro::data_files(bytes, manifest, *size)).await
    });
    let listed: Vec<Vec<DataFile>> = stream::iter(reads)
        .buffered(cx.fetcher.net.settings.connections)
        .try_collect()
        .await?;
    let mut files = Vec::new();
    for ((manifest, _), listed) in manifests.iter().zip(listed) {
        for file in listed {
            require_parquet_rows(&file).map_err(about)?;
            let folders = folders(&file, metadata.partitions(manifest.spec_id), &columns);
            files.push((
                file.sequence,
                TableFile {
                    folders,
                    path: file.path,
                    size: file.size,
                },
            ));
        }
    }
    files.sort_by(|(ours, a), (theirs, b)| (ours, &a.path).cmp(&(theirs, &b.path)));
    Ok(Table {
        location: metadata.location.clone(),
        manifest_list: snapshot.manifest_list.clone(),
        snapshot_id: snapshot.snapshot_id,
        columns,
        files: files.into_iter().map(|(_, file)| file).collect(),
    })
}

async fn read<T>(
    cx: &ListContext<'_>,
    place: &Place,
    retries: u32,
    parse: impl Fn(&[u8]) -> Result<T>,
) -> Result<T, Fault> {
    if let Place::Path(path) = place
        && !path.is_file()
    {
        let error = cannot_open(path, &"it is not a file")
            .with_hint("name the table's current NAME.metadata.json, and check that the table is whole");
        return Err(Fault::of(Class::Refused, error));
    }
    let retries = if place.is_local() { 0 } else { retries };
    cx.document(place, MAX_FILE_BYTES, retries, |bytes| parse(&bytes)).await
}

fn require_parquet_rows(file: &DataFile) -> Result<()> {
    let path = redact(&file.path);
    if !file.holds_rows {
        return Err(Error::unreadable(format!(
            "the table has the delete file `{path}`, and such files are not applied"
        ))
        .with_hint(
            "compact the table, with Spark's rewrite_data_files and rewrite_position_delete_files or Trino's optimize",
        ));
    }
    if !file.format.eq_ignore_ascii_case("parquet") {
        return Err(Error::unreadable(format!(
            "the table's file `{path}` is {:.20}, and not Parquet",
            file.format
        ))
        .with_hint("set write.format.default to parquet, and rewrite the table's files"));
    }
    Ok(())
}

/// The table's own folders may have old names, or buckets and days that are no columns.
fn folders(file: &DataFile, spec: &[Partition], columns: &[TableField]) -> String {
    let encode = |text| utf8_percent_encode(text, IN_FOLDER_NAME);
    let identities = spec
        .iter()
        .zip(&file.partition)
        .filter(|(part, _)| part.transform == "identity");
    let named = identities.filter_map(|(part, value)| {
        let column = columns.iter().find(|column| Some(column.id) == part.source_id)?;
        Some(format!(
            "{}={}/",
            encode(&column.name),
            encode(value.as_deref().unwrap_or(NULL_PARTITION))
        ))
    });
    named.collect()
}

fn source_files(files: &[TableFile], paths: &Paths) -> Result<Vec<SourceFile>> {
    let mut namesakes = HashMap::<_, usize>::new();
    for file in files {
        *namesakes.entry((&file.folders, base_name(&file.path))).or_default() += 1;
    }
    let source_file = |(rank, file): (usize, &TableFile)| {
        let (folders, base) = (&file.folders, base_name(&file.path));
        let name = match namesakes[&(folders, base)] {
            1 => format!("{folders}{base}"),
            _ => format!(
                "{folders}{:.12}/{base}",
                Digest::of(format!("{rank} {}", file.path).as_bytes())
            ),
        };
        let listed = match paths.place_of(&file.path)? {
            Place::Path(path) => local_file(&name, path)?,
            place => SourceFile {
                size: Some(file.size),
                ..SourceFile::new(name, Some(place))
            },
        };
        if let Some(size) = listed.size.filter(|size| *size != file.size) {
            let message = format!(
                "the table says that `{}` has {} bytes, and it has {size}",
                file.path, file.size
            );
            return Err(Error::integrity(message).with_hint("check that the table is whole"));
        }
        Ok(SourceFile { rank, ..listed })
    };
    files.iter().enumerate().map(source_file).collect()
}
