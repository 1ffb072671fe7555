//! Decides whether a source is a media folder, and puts packs in place of its files if so.

use std::collections::BTreeSet;
use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{FileFormat, MediaKind};

use super::archives::container_of;
use super::census::{Census, is_metadata};
use super::classes::{self, Beside, Top};
use super::packs::Packer;
use super::samples::Samples;
use super::tar_layout::is_webdataset;
use super::tree::{Origin, Tree, folder_of, is_visible};
use crate::archive::Container;
use crate::file::Naming;
use crate::pack::Holder;
use crate::resolve::card_options::CardOptions;
use crate::resolve::context::ListContext;
use crate::resolve::data_files::is_note;
use crate::resolve::found::Found;
use crate::resolve::listing::Layout;
use crate::resolve::pattern::{Globs, base_name, split_folder};
use crate::resolve::splits::wanted;
use crate::{MediaOptions, SourceFile};

/// The packs, and the classes in the order of their labels.
type Packed = (Vec<SourceFile>, Vec<String>);

impl ListContext<'_> {
    fn asks_for_metadata(&self) -> bool {
        let options = &self.selection.media;
        options
            .metadata
            .as_ref()
            .map_or(options.reading.path_column.is_some(), |given| {
                given != MediaOptions::NONE
            })
    }

    fn is_forced(&self) -> bool {
        self.selection.file_format == Some(FileFormat::Images) || self.asks_for_metadata()
    }

    fn may_be_media(&self) -> bool {
        !self.selection.every_file
            && self
                .selection
                .file_format
                .is_none_or(|format| format == FileFormat::Images)
    }

    /// `None` unless it is a media folder.
    pub(in crate::resolve::sources) fn packs_of_folder(&self, folder: &str) -> Result<Option<Packed>> {
        if !self.may_be_media() {
            return Ok(None);
        }
        match Tree::of_folder(folder.as_ref(), &self.fetcher.net.progress, self.cancel) {
            // The ordinary listing has its own say on what cannot be read.
            Err(_) if !self.is_forced() => self.cancel.check().map(|()| None),
            tree => self.packs_of(&tree?, folder),
        }
    }

    /// Whether any of the files is media, or a zip archive.
    pub(in crate::resolve::sources) fn has_media(&self, found: &Found) -> bool {
        let is_media =
            |name: &str| MediaKind::of(name) != MediaKind::Other || container_of(name) == Some(Container::Zip);
        self.may_be_media() && found.files.iter().any(|file| is_media(&file.name))
    }

    /// What a resolver `found`, with packs in place of its files if they are a media folder's.
    pub(in crate::resolve::sources) fn packed(&self, found: Found) -> Result<Found> {
        if found.files.iter().any(SourceFile::is_pack) {
            return Ok(found);
        }
        let chooses_files = wanted(self.selection)?.iter().any(|want| want.glob.is_some());
        let tree = if self.may_be_media() && (self.is_forced() || !chooses_files) {
            self.tree_of(&found)?
        } else {
            None
        };
        let packed = tree.map(|tree| self.packs_of(&tree, &found.source)).transpose()?;
        let Some((files, classes)) = packed.flatten() else {
            if self.asks_for_metadata() {
                let message = format!(
                    "metadata is joined to a media folder, and `{}` is not read as one",
                    found.source
                );
                return Err(Error::usage(message).with_hint("name the folder or the archive that holds the files"));
            }
            return Ok(found);
        };
        let splits: BTreeSet<&str> = files.iter().map(|file| folder_of(&file.name)).collect();
        let layout = splits
            .into_iter()
            .map(|split| (split.to_owned(), vec![format!("{split}/*")]));
        Ok(Found {
            layout: Some(layout.collect()),
            files,
            classes,
            card: CardOptions::default(),
            ..found
        })
    }

    fn tree_of(&self, found: &Found) -> Result<Option<Tree>> {
        let mut files = found.files.clone();
        self.drop_ignored(&mut files)?;
        files.retain(|file| is_visible(&file.name));
        let mirrors = self.mirrors()?;
        for file in &mut files {
            file.mirrors = mirrors.clone();
        }
        let is_beside = |file: &&SourceFile| {
            let is_table =
                self.asks_for_metadata() && FileFormat::from_name(&file.name).is_some_and(|it| it != FileFormat::Tar);
            is_note(&file.name) || is_metadata(&file.name) || is_table
        };
        let containers: Vec<_> = files
            .iter()
            .filter(|file| !is_beside(file))
            .map(|file| container_of(&file.name))
            .collect();
        let container = match containers[..] {
            // Shards in a folder are WebDataset, however few.
            [Some(Container::Tar)] if files.len() == 1 && found.all_named => Some(Container::Tar),
            [_, ..] if containers.iter().all(|it| *it == Some(Container::Zip)) => Some(Container::Zip),
            _ => None,
        };
        if let Some(container) = container {
            let mut archives: Vec<SourceFile> = files
                .extract_if(.., |file| container_of(&file.name) == Some(container))
                .collect();
            if let Some(checksums) = &self.selection.checksums {
                self.apply_checksums(checksums, archives.iter_mut())?;
            }
            self.revalidate_pins(archives.iter_mut())?;
            if container == Container::Tar && !self.is_forced() && !self.may_be_media_tar(&archives[0])? {
                return Ok(None);
            }
            return self.tree_of_archives(&archives, &files, container).map(Some);
        }
        if files.iter().any(|file| file.size.is_none()) || files.iter().all(|file| file.naming == Naming::Exact) {
            return Ok(None);
        }
        let top = match &found.layout {
            Some(layout) => top_by_card(layout, &files)?,
            // The Hub's names begin at the top of the repository, whatever folder was named.
            None if found.revision.is_some() => Top::Found,
            None => Top::Named,
        };
        let mut tree = Tree::new(Origin::Listing, top);
        for file in files {
            tree.add(file.name.clone(), Holder::File(Arc::new(file)));
        }
        Ok(Some(tree))
    }

    /// What it decides is only told if the tree turns out to be a media folder.
    fn packs_of(&self, tree: &Tree, source: &str) -> Result<Option<Packed>> {
        let trial = self.aside(self.selection);
        let Some(packed) = trial.try_packs(tree)?.filter(|(files, _)| !files.is_empty()) else {
            if tree.origin == Origin::Archive(Container::Zip) {
                return Err(
                    Error::unreadable(format!("`{source}` is a zip archive, and holds no media folder"))
                        .with_hint("unpack it; to have any kind of file as bytes, give --file-format images"),
                );
            }
            return Ok(None);
        };
        if !self.selection.ignore.is_empty() {
            return Err(
                Error::usage(format!("--ignore does not apply to the media folder `{source}`"))
                    .with_hint("choose with --where \"path NOT LIKE 'cat/%'\", or move those files away"),
            );
        }
        if self.selection.checksums.is_some() && !matches!(tree.origin, Origin::Archive(_)) {
            return Err(
                Error::usage(format!("--checksums does not apply to the media folder `{source}`"))
                    .with_hint("pin its files with a manifest: `shardfeed prefetch SOURCE -o FILE`"),
            );
        }
        trial
            .decisions
            .take()
            .into_iter()
            .for_each(|decision| self.decisions.add(decision));
        Ok(Some(packed))
    }

    fn try_packs(&self, tree: &Tree) -> Result<Option<Packed>> {
        let census = Census::of(tree);
        let owned = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect::<Vec<_>>();
        let by_first_rules = || classes::by_first_rules(&tree.folders, &owned(census.images()));
        let mut packer = Packer {
            tree,
            join: None,
            kind: MediaKind::Image,
            is_revised: false,
            decisions: &self.decisions,
            progress: &self.fetcher.net.progress,
        };
        if self.selection.media.by_first_rules {
            return cut(&packer, Samples::without_rows(MediaKind::Image, by_first_rules())).map(Some);
        }
        let Some((media, stands_alone)) = self.media_of(tree, &census) else {
            return Ok(None);
        };
        let is_off = self.selection.media.metadata.as_deref() == Some(MediaOptions::NONE);
        let join = if is_off {
            None
        } else {
            self.join(tree, &census.metadata, media)?
        };
        let samples = match &join {
            Some(join) => Samples::joined(tree, join, &self.decisions),
            None if !stands_alone => return Ok(None),
            None => {
                let beside = if census.data.is_empty() {
                    Beside::Nothing
                } else {
                    Beside::Tables
                };
                let arranged = classes::arrange(&tree.folders, &owned(media), &tree.top, beside, &self.decisions);
                Samples::without_rows(MediaKind::of(media[0]), arranged)
            }
        };
        let mut used: BTreeSet<&str> = samples.names().chain(census.metadata.iter().copied()).collect();
        let is_joined = |name: &&str| {
            join.iter()
                .flat_map(|it| &it.table_names)
                .any(|it| base_name(it) == base_name(name))
        };
        used.extend(census.data.iter().copied().filter(is_joined));
        census.tell_left_out(&used, &self.decisions);
        packer.join = join.as_ref();
        packer.kind = samples.kind;
        packer.is_revised = !samples.agree_with(&by_first_rules());
        let reads_as_ever = tree.origin == Origin::LocalFolder && !packer.is_revised && !samples.classes.is_empty();
        if let Some(join) = join.as_ref().filter(|join| reads_as_ever && !join.is_asked_for) {
            join.leave_out_numbers_with_gaps(samples.lack_rows(), &self.decisions);
        }
        cut(&packer, samples).map(Some)
    }

    /// The files that may be the samples, and whether they are even if no metadata names them.
    fn media_of<'c, 'a>(&self, tree: &Tree, census: &'c Census<'a>) -> Option<(&'c [&'a str], bool)> {
        let images = census.images();
        let commonest = census.commonest();
        let stands_alone = census.stands_alone(commonest, tree.origin);
        // A local folder has always been read for its images, so only a flood of other media changes that.
        let is_of_images = tree.origin == Origin::LocalFolder && images.len() > census.data.len();
        if is_of_images && !(stands_alone && commonest.len() > 2 * images.len()) {
            return Some((images, true));
        }
        if self.is_forced() {
            let media = if commonest.is_empty() {
                census.commonest_of_any()
            } else {
                commonest
            };
            return (!media.is_empty()).then_some((media, true));
        }
        let is_tar = tree.origin == Origin::Archive(Container::Tar);
        if self.selection.token_dtype.is_some()
            || is_tar && is_webdataset(tree.files.keys().map(String::as_str), commonest)
        {
            return None;
        }
        let may_be_described = !census.metadata.is_empty() && census.outnumbers_rivals(commonest);
        (stands_alone || may_be_described).then_some((commonest, stands_alone))
    }
}

fn cut(packer: &Packer, samples: Samples) -> Result<Packed> {
    let mut files = Vec::new();
    for (split, own) in &samples.splits {
        files.extend(packer.packs(split, own)?);
    }
    Ok((files, samples.classes))
}

fn top_by_card(layout: &Layout, files: &[SourceFile]) -> Result<Top> {
    let mut splits = Vec::new();
    for (split, globs) in layout {
        let globs: Vec<&str> = globs.iter().map(|glob| glob.trim_start_matches("./")).collect();
        let folders: BTreeSet<&str> = globs.iter().map(|glob| split_folder(glob).0).collect();
        let home = match Vec::from_iter(folders)[..] {
            [folder] if !folder.is_empty() => format!("{folder}/"),
            _ => String::new(),
        };
        let globs = Globs::new(globs)?;
        let own = files
            .iter()
            .map(|file| &file.name)
            .filter(|name| name.starts_with(&home) && globs.matches(name));
        splits.push((split.clone(), home.clone(), own.cloned().collect()));
    }
    Ok(Top::Card(splits))
}
