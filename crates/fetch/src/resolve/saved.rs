//! A folder that `datasets` wrote with `save_to_disk`. It lists its own files, and its cache files are not among them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::FileFormat;

use crate::SourceFile;
use crate::file::Naming;
use crate::resolve::context::ListContext;
use crate::resolve::listing::Layout;
use crate::resolve::memo::{Fresh, Question};

const MAX_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct State {
    #[serde(rename = "_data_files")]
    files: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
struct Listed {
    filename: String,
}

#[derive(Serialize, Deserialize)]
struct Dictionary {
    splits: Vec<String>,
}

impl ListContext<'_> {
    /// Takes out of `files` what saved datasets do not list. A `DatasetDict` also says what the splits are.
    pub(super) fn apply_saved(&self, files: &mut Vec<SourceFile>) -> Result<Option<Layout>> {
        let is_arrow = |file: &SourceFile| FileFormat::from_name(&file.name) == Some(FileFormat::Arrow);
        if !files.iter().any(|file| file.naming == Naming::Found && is_arrow(file)) {
            return Ok(None);
        }
        let folder_of = |file: &SourceFile| file.name[..file.name.rfind('/').map_or(0, |at| at + 1)].to_owned();
        let is_named = |file: &SourceFile, base: &str| file.name == folder_of(file) + base;
        let states: Vec<SourceFile> = files
            .iter()
            .filter(|file| is_named(file, "state.json"))
            .cloned()
            .collect();
        for file in states {
            let Some(State { files: listed }) = self.small_json(&file)? else {
                continue;
            };
            let folder = folder_of(&file);
            let place = |file: &SourceFile| listed.iter().position(|it| file.name[folder.len()..] == it.filename);
            files.retain(|other| other.name != file.name);
            let is_unlisted = |it: &mut SourceFile| folder_of(it) == folder && is_arrow(it) && place(it).is_none();
            let unlisted: Vec<SourceFile> = files.extract_if(.., is_unlisted).collect();
            let why = format!("`{}` does not list it", file.name);
            self.decisions
                .tell_left_out(unlisted.iter().map(|file| file.name.as_str()), &why);
            let names: Vec<String> = listed.iter().map(|it| format!("{folder}{}", it.filename)).collect();
            self.tell_unmatched(&names, files, &file.name)?;
        }
        let Some(file) = files.iter().find(|file| file.name == "dataset_dict.json") else {
            return Ok(None);
        };
        let layout = |Dictionary { splits }| {
            splits
                .into_iter()
                .map(|name| (name.clone(), vec![name + "/*"]))
                .collect()
        };
        Ok(self.small_json(file)?.map(layout))
    }

    /// `None` if it is another kind of file by that name.
    fn small_json<T: Serialize + DeserializeOwned>(&self, file: &SourceFile) -> Result<Option<T>> {
        let Some(place) = file.origin.as_ref().filter(|_| file.size < Some(MAX_BYTES)) else {
            return Ok(None);
        };
        let parse = |bytes: bytes::Bytes| Ok::<_, Error>(serde_json::from_slice(&bytes).ok());
        let topic = ["saved", &file.key().to_string()];
        let read = self.remembered(&Question::new(place, &topic, Fresh::Always), async |retries| {
            self.document(place, MAX_BYTES, retries, parse).await
        });
        match read {
            // Release 1 did not keep it, and what that fetched still opens offline.
            Err(error) if error.kind == shardfeed_error::Kind::Offline => Ok(None),
            read => read,
        }
    }
}
