//! What a resolver finds.

use crate::SourceFile;
use crate::resolve::card::Chosen;
use crate::resolve::card_options::CardOptions;
use crate::resolve::listing::Layout;

/// A source's files, before they are put in splits.
#[derive(Default)]
pub(super) struct Found {
    pub source: String,
    pub revision: Option<String>,
    pub config: Option<String>,
    pub files: Vec<SourceFile>,
    /// From a dataset card. Without it the files' names decide.
    pub layout: Option<Layout>,
    /// The config's, below which names count.
    pub folder: String,
    pub card: CardOptions,
    pub classes: Vec<String>,
    /// The user named these files, and not just their folder, so none may be left out.
    pub all_named: bool,
}

impl Found {
    pub(super) fn new(source: String, files: Vec<SourceFile>) -> Self {
        Self {
            source,
            files,
            all_named: true,
            ..Self::default()
        }
    }

    pub(super) fn configure(
        &mut self,
        Chosen {
            name,
            folder,
            layout,
            options,
        }: Chosen,
    ) {
        self.config = Some(name).filter(|name| !name.is_empty());
        self.folder = folder;
        self.layout = layout;
        self.card = options;
    }
}

/// Files whose names are relative to one folder.
#[derive(Default)]
pub(super) struct Group {
    pub host: String,
    pub folder: String,
    pub files: Vec<SourceFile>,
    /// The user named these files, and not just their folder.
    pub all_named: bool,
    /// An image folder's.
    pub classes: Vec<String>,
}
