//! Reads a piece's spans, of its index and then of its file, as if they were one file.

use std::ops::Range;
use std::path::Path;

use shardfeed_error::{Error, Result};
use shardfeed_store::Extent;

use crate::net::{Class, Fault, Reply};
use crate::place::Place;
use crate::validator::Seen;
use crate::visit::Visit;
use crate::{Fetcher, SourceFile};

struct Span<'a> {
    /// The index's name, unless it is of the file itself.
    index: Option<&'a str>,
    bytes: Range<u64>,
}

impl SourceFile {
    fn spans(&self) -> impl Iterator<Item = Span<'_>> {
        self.piece.iter().flat_map(|piece| {
            let of_index = piece.index.iter().flat_map(|index| {
                let name = Some(index.file.as_str());
                index.bytes.iter().map(move |bytes| (name, bytes))
            });
            let all = of_index.chain(piece.bytes.iter().map(|bytes| (None, bytes)));
            all.map(|(index, bytes)| Span {
                index,
                bytes: bytes.0.clone(),
            })
        })
    }

    /// Fails unless a span's file, which is at `place`, is still the one that it was cut from.
    fn check(&self, span: &Span, place: &Place, reply: &Reply) -> Result<()> {
        let Some(size) = reply.size else { return Ok(()) };
        let then = self
            .cut_from
            .as_ref()
            .and_then(|then| span.index.map_or(Some(&then.data), |_| then.index.as_ref()));
        if then.is_some_and(|then| then.contradicts(&Seen::new(place, size, reply.validator.clone()))) {
            return Err(Error::integrity(format!("`{place}` has changed since it was listed"))
                .with_hint("restore it, or prefetch the source again to take the new content"));
        }
        if size < span.bytes.end {
            let message = format!(
                "`{place}` is cut short: it has {size} bytes, and `{}` needs {}",
                self.name, span.bytes.end
            );
            return Err(Error::integrity(message).with_hint("restore the file, or write the manifest again"));
        }
        Ok(())
    }

    /// Of a piece whose file lies at `path`.
    pub(crate) fn extents(&self, path: &Path) -> Result<Vec<Extent>> {
        let extent = |span: Span| {
            let path = span
                .index
                .map_or_else(|| path.to_owned(), |name| path.with_file_name(name));
            // Whoever opens it says why it cannot be.
            if let Ok(reply) = Reply::of_path(&path, Some(0..0)) {
                self.check(&span, &Place::Path(path.clone()), &reply)?;
            }
            Ok(Extent {
                path,
                bytes: span.bytes,
            })
        };
        self.spans().map(extent).collect()
    }
}

impl Fetcher {
    /// The first of the `wanted` bytes of a piece, as far as they lie in one span. `visit` is of its file.
    pub(crate) async fn open_piece(
        &self,
        file: &SourceFile,
        visit: &Visit,
        wanted: Range<u64>,
    ) -> Result<Reply, Fault> {
        let mut before = 0;
        for span in file.spans() {
            let end = before + (span.bytes.end - span.bytes.start);
            if wanted.start >= end {
                before = end;
                continue;
            }
            let asked = span.bytes.start + (wanted.start - before)..span.bytes.start + (wanted.end.min(end) - before);
            let index = span
                .index
                .map(|name| Visit::from(file.place_beside(&visit.place, name)));
            let visit = index.as_ref().unwrap_or(visit);
            let opened = self.open(visit, Some(asked.clone())).await;
            let reply = opened.map_err(|mut fault| {
                if let Some(name) = span.index {
                    fault.error = fault.error.within(format_args!("its index `{name}`"));
                }
                fault
            })?;
            file.check(&span, &visit.place, &reply)
                .map_err(|error| Fault::of(Class::Refused, error))?;
            let mut reply = reply.narrowed(&asked)?;
            reply.range = reply
                .range
                .map(|sent| wanted.start..wanted.start + (sent.end - sent.start));
            reply.size = file.size;
            // Each reply was checked against the listing, so all are of one version.
            reply.validator = Some(file.origin_key().to_string());
            return Ok(reply);
        }
        Err(Fault::of(Class::Refused, Error::unreadable("the piece has no bytes")))
    }
}
