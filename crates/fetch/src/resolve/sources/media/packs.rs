//! Cuts a split's samples into packs, and gives each its rows of metadata.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Checksum, Digest, IMAGE_PACK_EXTENSION, MediaKind, PACK_ROWS_EXTENSION};

use super::metadata::Join;
use super::samples::Sample;
use super::tree::Tree;
use crate::pack::{Holder, Listed, Member, Pack};
use crate::place::Place;
use crate::resolve::decisions::Decisions;
use crate::resolve::disk::{cannot_open, version_of};
use crate::{Progress, SourceFile};

/// A pack is a shard: enough of them to use every core, and few enough to map.
const PACK_BYTES: u64 = 128 << 20;

pub(super) struct Packer<'a> {
    pub tree: &'a Tree,
    pub join: Option<&'a Join<'a>>,
    pub kind: MediaKind,
    /// Release 1 would not give these samples.
    pub is_revised: bool,
    pub decisions: &'a Decisions,
    pub progress: &'a Progress,
}

#[derive(Default)]
struct Draft {
    members: Vec<Member<SourceFile>>,
    versions: Vec<String>,
    rows: Vec<Option<usize>>,
    bytes: u64,
}

fn is_local(holder: &Holder<SourceFile>) -> bool {
    let lies_here = |file: &SourceFile| file.places().iter().all(Place::is_local);
    match holder {
        Holder::Folder(_) | Holder::Absent => true,
        Holder::File(file) => lies_here(file),
        Holder::Archive { archive, .. } => lies_here(&archive.file),
    }
}

impl Packer<'_> {
    /// They are named `SPLIT/NUMBER.images`.
    pub(super) fn packs(&self, split: &str, samples: &[Sample]) -> Result<Vec<SourceFile>> {
        let join = self.join.filter(|_| samples.iter().any(|sample| sample.row.is_some()));
        let partners = join.map_or(0, |join| join.keys.len() - 1);
        let mut drafts = Vec::<Draft>::new();
        for sample in samples {
            self.progress.tick();
            let mut draft = drafts.pop_if(|last| last.bytes < PACK_BYTES).unwrap_or_default();
            self.add(&mut draft, Some(&sample.name), sample.label)?;
            for at in 0..partners {
                self.add(&mut draft, sample.row.and_then(|row| row.partners[at]), sample.label)?;
            }
            draft.rows.push(sample.row.map(|row| row.number));
            drafts.push(draft);
        }
        let left = Arc::new(AtomicUsize::new(drafts.len()));
        let columns = join.map(|join| self.columns(join, samples)).unwrap_or_default();
        let mut files = Vec::new();
        for (
            number,
            Draft {
                members,
                versions,
                rows,
                ..
            },
        ) in drafts.into_iter().enumerate()
        {
            let size = Pack::size_of(&members);
            let is_local = members.iter().all(|member| is_local(&member.holder));
            let left = left.clone();
            files.push(SourceFile {
                size: Some(size),
                version: Some(Digest::of_parts(versions).to_string()),
                revised: self.is_revised,
                pack: Some(Pack::Listed(Arc::new(Listed {
                    members,
                    is_local,
                    left,
                }))),
                ..SourceFile::new(format!("{split}/{number:06}.{IMAGE_PACK_EXTENSION}"), None)
            });
            if let Some(join) = join {
                let bytes = join.tables.encode(&rows, &columns, &join.file_columns(self.kind))?;
                files.push(SourceFile {
                    size: Some(bytes.len() as u64),
                    checksum: Some(Checksum::Sha256(Digest::of(&bytes))),
                    revised: self.is_revised || join.is_asked_for,
                    pack: Some(Pack::Rows(bytes.into())),
                    ..SourceFile::new(format!("{split}/{number:06}.{PACK_ROWS_EXTENSION}"), None)
                });
            }
        }
        Ok(files)
    }

    /// The columns of the tables that describe these samples, each with the name that it gets.
    fn columns(&self, join: &Join, samples: &[Sample]) -> Vec<(String, String)> {
        let tables: BTreeSet<usize> = samples.iter().filter_map(|sample| Some(sample.row?.table)).collect();
        let names: BTreeSet<&String> = tables.into_iter().flat_map(|at| &join.tables.files()[at].1).collect();
        let mut taken = join.file_columns(self.kind);
        taken.extend(
            samples
                .iter()
                .any(|sample| sample.label.is_some())
                .then(|| "label".to_owned()),
        );
        let renamed = |name: &String| {
            if !taken.contains(name) {
                return (name.clone(), name.clone());
            }
            let other = format!("metadata_{name}");
            if !join.keys.contains(name) {
                let way_out = if name == "label" {
                    "; with --metadata it takes the place of the folders'"
                } else {
                    ""
                };
                self.decisions.tell(format!(
                    "the metadata's `{name}` comes as `{other}`, for that name is taken{way_out}"
                ));
            }
            (name.clone(), other)
        };
        names
            .into_iter()
            .filter(|name| !join.is_left_out(name))
            .map(renamed)
            .collect()
    }

    fn add(&self, draft: &mut Draft, name: Option<&str>, label: Option<usize>) -> Result<()> {
        let holder = name.map_or(&Holder::Absent, |name| &self.tree.files[name]);
        let name = name.unwrap_or_default();
        let (size, version) = match holder {
            Holder::Folder(root) => {
                let path = root.join(name);
                if name.contains(char::REPLACEMENT_CHARACTER) && !path.exists() {
                    return Err(Error::usage(format!("the name of `{name}` is not UTF-8")).with_hint("rename the file"));
                }
                let meta = path.metadata().map_err(|cause| cannot_open(&path, &cause))?;
                (
                    meta.len(),
                    format!("{} {label:?} {}", path.display(), version_of(&meta)),
                )
            }
            Holder::File(file) => (
                file.size.unwrap_or_default(),
                format!("{name} {label:?} {}", file.key()),
            ),
            Holder::Archive { archive, at, size } => (*size, format!("{name} {label:?} {} {at}", archive.digest)),
            Holder::Absent => (0, String::new()),
        };
        draft.versions.push(version);
        draft.bytes += size;
        draft.members.push(Member {
            name: name.to_owned(),
            label,
            size,
            holder: holder.clone(),
        });
        Ok(())
    }
}
