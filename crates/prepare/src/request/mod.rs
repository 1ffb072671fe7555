//! Options to a [`DatasetSpec`]. Nothing here opens the cache.

pub(crate) mod choice;
pub(crate) mod image_size;
mod mix;
mod mix_toml;
mod opening;
mod options;
pub(crate) mod reading;
pub(crate) mod restated;
mod settings;
mod spec;
mod tokenizer_files;
pub(crate) mod tuning;

pub use mix::{MixFile, only_mix_file};
pub use opening::Request;
pub(crate) use options::sorted;
pub use options::{CACHE_OPTIONS, DATASET_OPTIONS, OptionInfo, Options, environment_sources, keywords};
pub use settings::Settings;
pub(crate) use settings::TableDir;
pub use spec::DatasetSpec;
pub use tokenizer_files::TokenizerFiles;
pub(crate) use tokenizer_files::{TOKENIZER_JSON, no_tokenizer_json};
pub use tuning::read_chat_template;
