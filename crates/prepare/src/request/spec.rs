//! A dataset's options, parsed.

use shardfeed_error::Result;
use shardfeed_fetch::{MediaOptions, Selection};
use shardfeed_manifest::{BadRows, BestFit, Choice, FileFormat, ImageSizes, Manifest, Reading, Tuning};

use super::options::{Options, sorted};
use super::tokenizer_files::TokenizerFiles;
use super::{choice, image_size, reading, tuning};

/// One dataset with one recipe. Those who ask for equal specs share all the work.
#[derive(Clone, Default, PartialEq)]
pub struct DatasetSpec {
    pub(crate) selection: Selection,
    /// Stands in for the sources.
    pub(crate) manifest: Option<Manifest>,
    /// A rank's options may only repeat a manifest's, whereas a command may choose among its rows.
    pub(crate) must_repeat_manifest: bool,
    /// Sorted.
    pub(crate) columns: Option<Vec<String>>,
    /// What a Loader reads, where that is known. It saves decoding the rest.
    pub(crate) wanted_columns: Option<Vec<String>>,
    pub(crate) on_bad_row: Option<BadRows>,
    pub(crate) tokenizer: Option<String>,
    /// Stand in for the tokenizer's name.
    pub(crate) tokenizer_files: TokenizerFiles,
    pub(crate) text_column: Option<String>,
    pub(crate) eos_id: Option<u32>,
    pub(crate) tuning: Tuning,
    /// Its sequences are counted too.
    pub(crate) best_fit: Option<BestFit>,
    pub(crate) image_size: ImageSizes,
    pub(crate) reading: Reading,
    pub(crate) choice: Choice,
    pub(crate) offline: bool,
    /// Ask the source whether it has changed, rather than trust what was pinned.
    pub(crate) revalidate: bool,
}

impl DatasetSpec {
    pub fn parse(sources: Vec<String>, options: &Options) -> Result<Self> {
        let text = |name: &str| options.text(name).map(str::to_owned);
        let bad_rows = |text: &str| match text {
            "error" => Some(BadRows::Error),
            "skip" => Some(BadRows::Skip),
            _ => None,
        };
        let reading = reading::parse(options)?;
        let selection = Selection {
            sources,
            splits: options.all("splits").to_vec(),
            config: text("config"),
            max_shards: options.number("max_shards", 1)?,
            mirrors: options.all("mirror").to_vec(),
            checksums: text("checksums"),
            copy: options.switch("copy")?,
            ignore: options.all("ignore").to_vec(),
            file_format: options.text("file_format").map(str::parse::<FileFormat>).transpose()?,
            token_dtype: reading.token_dtype.filter(|_| reading.token_column.is_none()),
            every_file: false,
            media: MediaOptions {
                metadata: reading::metadata(options),
                reading: reading.clone(),
                by_first_rules: false,
            },
        };
        let columns = options
            .all("columns")
            .iter()
            .flat_map(|names| names.split(','))
            .map(str::to_owned);
        Ok(Self {
            selection,
            columns: sorted(columns),
            on_bad_row: options.read("on_bad_row", "error or skip", bad_rows)?,
            tokenizer: text("tokenizer"),
            text_column: text("text_column"),
            tuning: tuning::parse(options)?,
            best_fit: tuning::best_fit(options)?,
            eos_id: options.number("eos_id", 0)?,
            image_size: image_size::parse(options)?,
            reading,
            choice: choice::parse(options)?,
            ..Self::default()
        })
    }

    #[must_use]
    pub fn revalidated(self) -> Self {
        Self {
            revalidate: true,
            ..self
        }
    }

    #[must_use]
    pub fn with_every_file(self) -> Self {
        Self {
            selection: Selection {
                every_file: true,
                ..self.selection
            },
            ..self
        }
    }
}
