//! Writes a media folder's pack, in place of a download.

use std::io::{BufWriter, Write};
use std::sync::atomic::Ordering::Relaxed;

use shardfeed_error::{Cancel, Error, IoContext, Result};
use shardfeed_manifest::{Hasher, IMAGE_PACK_MAGIC, PackedImage};
use shardfeed_store::Blob;

use crate::pack::{Holder, Listed, Pack, Unlisted};
use crate::{Fetcher, SourceFile};

const BUFFER_BYTES: usize = 1 << 20;

impl Fetcher {
    pub(crate) fn pack(&self, file: &SourceFile, pack: &Pack<SourceFile>, cancel: &Cancel) -> Result<Blob> {
        self.store
            .require_writable()
            .map_err(|error| error.within(format_args!("cannot pack `{}`", file.name)))?;
        let blob = match pack {
            Pack::Listed(listed) => self.write_pack(file, listed, cancel)?,
            Pack::Rows(bytes) => self.store.put_blob(bytes)?,
            Pack::Within(source) => return self.pack_again(file, source, cancel),
        };
        self.pin(file, &blob, None).map(|()| blob)
    }

    fn pack_again(&self, file: &SourceFile, source: &Unlisted<SourceFile>, cancel: &Cancel) -> Result<Blob> {
        let list = || {
            let listing = self.resolve(&source.selection, false, cancel)?;
            Ok(listing.splits.into_values().flatten().collect())
        };
        let packs = source.packs.get_or_init(list).as_ref().map_err(Error::clone)?;
        let same = packs.iter().find(|other| other.name == file.name);
        let pack = same
            .and_then(|same| same.pack.as_ref())
            .ok_or_else(|| source.changed())?;
        let blob = self.pack(file, pack, cancel)?;
        if Some(blob.digest) != self.known_digest(file) {
            return Err(source.changed());
        }
        Ok(blob)
    }

    fn write_pack(&self, file: &SourceFile, listed: &Listed<SourceFile>, cancel: &Cancel) -> Result<Blob> {
        let heads = listed
            .members
            .iter()
            .map(|it| PackedImage::new(&it.name, it.label, it.size));
        let mut heads = heads.collect::<Result<Vec<_>>>()?.into_iter().zip(&listed.members);
        let shown = (!listed.is_local).then(|| self.net.progress.begin(&file.name, file.size));
        let temp = self.store.temp("blob")?;
        let mut hasher = Hasher::new(None, 0);
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, temp.file());
        let mut write = |bytes: &[u8]| {
            hasher.update(bytes);
            shown.iter().for_each(|shown| shown.lock().done += bytes.len() as u64);
            out.write_all(bytes).doing("write", temp.path())
        };
        write(IMAGE_PACK_MAGIC)?;
        self.read_members(&listed.members, cancel, |content| {
            let (head, member) = heads.next().ok_or_else(|| Error::panicked("writing a pack"))?;
            [&head.to_bytes()[..], member.name.as_bytes(), content]
                .into_iter()
                .try_for_each(&mut write)
        })?;
        out.flush().doing("write", temp.path())?;
        // After the last pack of a split, an unpacked archive would only take room.
        if listed.left.load(Relaxed) == 0 || listed.left.fetch_sub(1, Relaxed) == 1 {
            for member in &listed.members {
                if let Holder::Archive { archive, .. } = &member.holder {
                    archive.unpacked.lock().take();
                }
            }
        }
        self.store.publish_blob(&temp, hasher.finish().sha256)
    }
}
