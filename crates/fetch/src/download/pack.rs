//! Writes an image folder's pack, in place of a download.

use std::fs::File;
use std::io::{BufWriter, Read, Write};

use shardfeed_error::{Cancel, Error, IoContext, Result};
use shardfeed_manifest::{Hasher, IMAGE_PACK_MAGIC, PackedImage};
use shardfeed_store::Blob;

use crate::pack::{Image, Pack};
use crate::{Fetcher, SourceFile};

const BUFFER_BYTES: usize = 1 << 20;

impl Fetcher {
    pub(crate) fn pack(&self, file: &SourceFile, pack: &Pack, cancel: &Cancel) -> Result<Blob> {
        let (root, images) = match pack {
            Pack::Listed(root, images) => (root, images),
            Pack::Within(folder) => {
                let blob = self.pack(file, &folder.pack(&file.name, &self.net.progress, cancel)?, cancel)?;
                return if Some(blob.digest) == self.known_digest(file) {
                    Ok(blob)
                } else {
                    Err(folder.changed())
                };
            }
        };
        self.store
            .require_writable()
            .map_err(|error| error.within(format_args!("cannot pack `{}`", root.display())))?;
        let temp = self.store.temp("blob")?;
        let mut hasher = Hasher::new(None, 0);
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, temp.file());
        let mut write = |bytes: &[u8]| {
            hasher.update(bytes);
            out.write_all(bytes).doing("write", temp.path())
        };
        write(IMAGE_PACK_MAGIC)?;
        let mut content = Vec::new();
        for Image { name, label, size } in images.iter() {
            cancel.check()?;
            self.net.progress.tick();
            let path = root.join(name);
            let head = PackedImage::new(name, *label, *size)?;
            content.clear();
            File::open(&path)
                .and_then(|image| image.take(size + 1).read_to_end(&mut content))
                .doing("read", &path)?;
            if content.len() as u64 != *size {
                return Err(
                    Error::integrity(format!("`{}` changed while it was being read", path.display()))
                        .with_hint("run again once nothing writes to it"),
                );
            }
            [&head.to_bytes()[..], name.as_bytes(), &content]
                .into_iter()
                .try_for_each(&mut write)?;
        }
        out.flush().doing("write", temp.path())?;
        let blob = self.store.publish_blob(&temp, hasher.finish().sha256)?;
        self.pin(file, &blob, None).map(|()| blob)
    }
}
