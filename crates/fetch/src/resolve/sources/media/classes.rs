//! Which split and class each file of a media folder belongs to. For plain folders the numbers are torchvision's.

use std::collections::{BTreeMap, BTreeSet};

use shardfeed_manifest::{MediaKind, some_of};

use crate::resolve::decisions::Decisions;
use crate::resolve::split_names::{loose_split, split_named};

/// A folder by such a name that holds all of a split's images is not their class.
const WRAPPERS: [&str; 8] = [
    "data",
    "image",
    "images",
    "img",
    "imgs",
    "jpegimages",
    "photos",
    "pictures",
];
/// The same for other kinds of files.
const OTHER_WRAPPERS: [&str; 8] = ["audio", "audios", "clips", "files", "video", "videos", "wav", "wavs"];
pub(super) const NO_LABEL: &str = "get no label";
const TO_RELABEL: &str =
    "for labels, give each class a folder, with those of each split under `train`, `val` or `test`";

/// The label and the path of each image.
pub(super) type Labelled = Vec<(Option<usize>, String)>;

#[derive(Default)]
pub(super) struct Arranged {
    pub classes: Vec<String>,
    pub splits: BTreeMap<String, Labelled>,
}

/// A folder that holds images of one split, in class folders or directly.
struct Root<'a> {
    split: &'a str,
    /// Empty, or with a slash at its end.
    path: String,
    images: Vec<&'a str>,
}

impl<'a> Root<'a> {
    fn class_of(&self, image: &'a str) -> Option<&'a str> {
        Some(image[self.path.len()..].split_once('/')?.0)
    }

    fn filled_classes(&self) -> BTreeSet<&'a str> {
        self.images.iter().filter_map(|image| self.class_of(image)).collect()
    }

    /// Its subfolders, with images or without.
    fn subfolders<'f>(&self, folders: &'f BTreeSet<String>) -> impl Iterator<Item = &'f str> {
        let below = folders.iter().filter_map(|folder| folder.strip_prefix(&self.path));
        below.filter(|name| !name.contains('/'))
    }

    fn is_wrapper(&self, folder: &str) -> bool {
        let is_image = |name: &&str| MediaKind::of(name) == MediaKind::Image;
        WRAPPERS.contains(&folder) || OTHER_WRAPPERS.contains(&folder) && !self.images.iter().any(is_image)
    }

    /// Steps into the folders that hold everything, as an archive's `imagenette2/` does.
    fn below_lone_folders(mut self) -> Self {
        while let [only] = self.filled_classes().into_iter().collect::<Vec<_>>()[..]
            && self.images.iter().all(|image| self.class_of(image).is_some())
            && split_named(only).is_none()
        {
            self.path = format!("{}{only}/", self.path);
        }
        self
    }

    /// Steps into `images/`, and into the second folder of `seg_train/seg_train/`.
    fn unwrapped(mut self) -> Self {
        while let [only] = self.filled_classes().into_iter().collect::<Vec<_>>()[..]
            && self.images.iter().all(|image| self.class_of(image).is_some())
            && (self.is_wrapper(&only.to_lowercase()) || self.path.ends_with(&format!("{only}/")))
        {
            self.path = format!("{}{only}/", self.path);
        }
        self
    }

    /// A root for each subfolder that `split_of` knows.
    fn divide(&self, split_of: fn(&str) -> Option<&'static str>) -> Vec<Self> {
        let mut roots = BTreeMap::<&str, Self>::new();
        for image in &self.images {
            if let Some((top, split)) = self.class_of(image).and_then(|top| Some((top, split_of(top)?))) {
                let path = || format!("{}{top}/", self.path);
                roots
                    .entry(top)
                    .or_insert_with(|| Self {
                        split,
                        path: path(),
                        images: Vec::new(),
                    })
                    .images
                    .push(image);
            }
        }
        roots.into_values().collect()
    }

    /// The subfolders as splits, if all that have images are named just so.
    fn plain_splits(&self) -> Option<Vec<Self>> {
        Some(self.divide(split_named)).filter(|roots| !roots.is_empty() && roots.len() == self.filled_classes().len())
    }

    /// The same for `x_train` and `Test`. A `bullet_train` is a class, so it takes two splits, and nothing else.
    fn loose_splits(&self) -> Option<Vec<Self>> {
        let roots = self.divide(loose_split);
        let splits: BTreeSet<&str> = roots.iter().map(|root| root.split).collect();
        let has_classes = roots
            .iter()
            .any(|root| root.split == "train" && !root.filled_classes().is_empty());
        (splits.len() > 1 && (has_classes || roots.len() == self.filled_classes().len())).then_some(roots)
    }
}

fn whole(images: &[String]) -> Root<'_> {
    Root {
        split: "train",
        path: String::new(),
        images: images.iter().map(String::as_str).collect(),
    }
}

/// Only the `classed` roots get labels. Returns the images that are in no class too.
fn number<'a>(roots: &[(Root<'a>, bool)], classes: BTreeSet<&str>) -> (Arranged, Vec<&'a str>) {
    let classes: Vec<String> = classes.into_iter().map(str::to_owned).collect();
    let (mut splits, mut loose) = (BTreeMap::<_, Vec<(Option<usize>, &str)>>::new(), Vec::new());
    for (root, is_classed) in roots {
        let label = |image| {
            classes
                .binary_search_by(|known| Some(&known[..]).cmp(&root.class_of(image)))
                .ok()
        };
        let labelled = root
            .images
            .iter()
            .map(|image| (label(image).filter(|_| *is_classed), *image));
        splits.entry(root.split).or_default().extend(labelled);
    }
    for images in splits.values_mut() {
        if images.iter().any(|(label, _)| label.is_some()) {
            loose.extend(
                images
                    .extract_if(.., |(label, _)| label.is_none())
                    .map(|(_, name)| name),
            );
        }
        images.sort_unstable_by(|(a, x), (b, y)| (a, x.rsplit_once('/'), x).cmp(&(b, y.rsplit_once('/'), y)));
    }
    let owned = |images: Vec<(_, &str)>| {
        images
            .into_iter()
            .map(|(label, name)| (label, name.to_owned()))
            .collect()
    };
    (
        Arranged {
            classes,
            splits: splits
                .into_iter()
                .map(|(split, images)| (split.to_owned(), owned(images)))
                .collect(),
        },
        loose,
    )
}

/// What release 1 made of the folder, which its manifests have pinned.
pub(super) fn by_first_rules(folders: &BTreeSet<String>, images: &[String]) -> Arranged {
    let top = whole(images);
    let splits = top.plain_splits();
    let class_of = |folder: &'_ str| match folder.split_once('/') {
        Some((top, class)) => {
            (splits.is_some() && split_named(top).is_some() && !class.contains('/')).then_some(top.len() + 1)
        }
        None => splits.is_none().then_some(0),
    };
    let classes = folders
        .iter()
        .filter_map(|folder| Some(&folder[class_of(folder)?..]))
        .collect();
    let roots: Vec<_> = splits
        .unwrap_or_else(|| vec![top])
        .into_iter()
        .map(|root| (root, true))
        .collect();
    number(&roots, classes).0
}

/// Where a source's splits and classes begin.
pub(super) enum Top {
    /// In the folder that the user named.
    Named,
    /// Below any folders that hold everything.
    Found,
    /// A card gives each split's name, its folder, which is empty or ends in a slash, and its files.
    Card(Vec<(String, String, BTreeSet<String>)>),
}

/// What else says what the files are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Beside {
    Nothing,
    /// Other data, which may be their labels.
    Tables,
    /// A table that gives their labels.
    Labels,
}

fn roots_of<'a>(images: &'a [String], top: &'a Top, decisions: &Decisions) -> Vec<Root<'a>> {
    let top = match top {
        Top::Named => whole(images).unwrapped(),
        Top::Found => whole(images).below_lone_folders(),
        Top::Card(splits) => {
            let root = |(split, path, own): &'a (String, String, BTreeSet<String>)| Root {
                split,
                path: path.clone(),
                images: images
                    .iter()
                    .filter(|it| own.contains(*it))
                    .map(String::as_str)
                    .collect(),
            };
            return splits.iter().map(root).filter(|root| !root.images.is_empty()).collect();
        }
    };
    match (top.plain_splits(), top.loose_splits()) {
        (Some(roots), _) => roots,
        (None, Some(roots)) => {
            for Root { path, split, .. } in &roots {
                decisions.tell(format!(
                    "taking `{path}` for the split `{split}`, and not for a class; rename it if it is one"
                ));
            }
            roots
        }
        (None, None) => {
            let like_splits = top
                .filled_classes()
                .into_iter()
                .filter(|name| split_named(&name.to_lowercase()).is_some());
            if let Some(names) = some_of(like_splits) {
                decisions.tell(format!(
                    "taking {names} for classes, not splits, because other folders have images too"
                ));
            }
            vec![top]
        }
    }
}

pub(super) fn arrange(
    folders: &BTreeSet<String>,
    images: &[String],
    top: &Top,
    beside: Beside,
    decisions: &Decisions,
) -> Arranged {
    let roots = roots_of(images, top, decisions);
    let is_in_a_root = |image: &&str| roots.iter().any(|root| image.starts_with(&root.path));
    decisions.tell_left_out(
        images.iter().map(String::as_str).filter(|it| !is_in_a_root(it)),
        "it is in no split's folder",
    );

    let roots: Vec<Root> = roots.into_iter().map(Root::unwrapped).collect();
    let filled: Vec<BTreeSet<&str>> = roots.iter().map(Root::filled_classes).collect();
    let has_several = filled.iter().any(|classes| classes.len() > 1);
    // A lone folder that no other split has, such as `test/unknown`, holds images with no class.
    let is_classed = |at: usize| match filled[at].iter().collect::<Vec<_>>()[..] {
        _ if beside == Beside::Labels => false,
        [] => false,
        [only] if has_several => filled.iter().filter(|others| others.contains(only)).count() > 1,
        [_] => beside == Beside::Nothing || filled.iter().flatten().collect::<BTreeSet<_>>().len() > 1,
        _ => true,
    };
    let roots: Vec<(Root, bool)> = roots
        .into_iter()
        .enumerate()
        .map(|(at, root)| (root, is_classed(at)))
        .collect();
    let classed = roots.iter().filter(|(_, is_classed)| *is_classed);
    let classes: BTreeSet<&str> = classed.flat_map(|(root, _)| root.subfolders(folders)).collect();
    tell_of_classes(&roots, &classes, &filled, decisions);
    let (arranged, loose) = number(&roots, classes);
    decisions.tell_left_out(loose, "it is in no class's folder");
    arranged
}

fn tell_of_classes(roots: &[(Root, bool)], classes: &BTreeSet<&str>, filled: &[BTreeSet<&str>], decisions: &Decisions) {
    for ((root, is_classed), own) in roots.iter().zip(filled) {
        let absent = classes.iter().copied().filter(|class| !own.contains(class));
        if !(*is_classed || root.path.is_empty() && own.is_empty()) {
            decisions.tell(format!("the images in `{}` {NO_LABEL}; {TO_RELABEL}", root.path));
        } else if let Some(names) = some_of(absent).filter(|_| *is_classed && root.split == "train") {
            decisions.tell(format!(
                "{names} takes a class's number, though `train` has no image of it; remove it if it is none"
            ));
        }
    }
    match some_of(classes.iter().copied()) {
        Some(name) if classes.len() == 1 => {
            decisions.tell(format!("every image is of the one class {name}; {TO_RELABEL}"))
        }
        Some(names) => decisions.mention(format!("numbering the classes {names} from 0, in that order")),
        None => {}
    }
}
