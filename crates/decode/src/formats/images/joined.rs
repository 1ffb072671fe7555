//! The rows of metadata that go with one pack, as an Arrow stream.

use std::io::Cursor;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::ArrowError;

/// The key of the schema's metadata that names the columns of files.
const FILES: &str = "files";

pub(crate) struct Joined {
    /// The columns that each sample has a file for, in the pack's order.
    pub files: Vec<String>,
    pub batch: RecordBatch,
}

impl Joined {
    /// Manifests pin these bytes.
    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>, ArrowError> {
        let files = [(FILES.to_owned(), serde_json::json!(self.files).to_string())];
        let schema = arrow_schema::Schema::new(self.batch.schema_ref().fields().clone());
        let schema = schema.with_metadata(std::collections::HashMap::from(files));
        let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
        writer.write(&self.batch)?;
        writer.into_inner()
    }

    pub(crate) fn parse(bytes: Vec<u8>) -> Result<Self, ArrowError> {
        let lacking = || ArrowError::IpcError("it names no column of files".into());
        let batch = StreamReader::try_new(Cursor::new(bytes), None)?
            .next()
            .ok_or_else(lacking)??;
        let files = batch.schema_ref().metadata().get(FILES);
        let files = files.and_then(|names| serde_json::from_str::<Vec<String>>(names).ok());
        let files = files.filter(|names| !names.is_empty()).ok_or_else(lacking)?;
        Ok(Self { files, batch })
    }
}
