//! From bytes to rows. A format knows no tokenizer.

mod arrow;
mod charset;
mod chunks;
mod class_labels;
mod csv;
mod format;
mod iceberg;
mod idx;
mod images;
mod json;
mod mds;
mod numpy;
mod parquet;
mod parquet_footer;
mod parquet_groups;
mod tar;
mod text;
mod token_file;
mod token_index;
mod webdataset;

use shardfeed_manifest::FileFormat;

pub use self::charset::encoding_named;
use self::format::Format;
pub(crate) use self::images::Joined;
pub use self::images::{decompress, list_tar};

pub(crate) fn reader(format: FileFormat) -> &'static dyn Format {
    match format {
        FileFormat::Json => &json::Json,
        FileFormat::Parquet => &parquet::Parquet,
        FileFormat::Arrow => &arrow::Arrow,
        FileFormat::Csv => &csv::Delimited(b','),
        FileFormat::Tsv => &csv::Delimited(b'\t'),
        FileFormat::Text => &text::Text,
        FileFormat::Tar => &webdataset::WebDataset,
        FileFormat::Images => &images::Images,
        FileFormat::Idx => &idx::Idx,
        FileFormat::Megatron | FileFormat::Tokens => &token_file::TokenFile,
        FileFormat::Mds => &mds::Mds,
        FileFormat::Numpy => &numpy::Numpy,
    }
}
