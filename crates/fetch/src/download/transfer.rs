//! One try at getting the rest of a file from one place: as a single stream, or as ranges side by side.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{Read, Write};
use std::ops::Range;
use std::sync::atomic::Ordering;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use shardfeed_error::Error;
use shardfeed_manifest::is_compressed_name;

use crate::download::mirrors::Mirror;
use crate::download::sink::Sink;
use crate::download::state::Download;
use crate::net::{Class, Fault, Reply};

const MIB: u64 = 1 << 20;
/// A file up to this size is one plain request.
const SMALL: u64 = 8 * MIB;
/// The first request for a file of unknown size. Its reply tells the size, and whether ranges work.
const PROBE: u64 = 4 * MIB;
const SMALLEST_PIECE: u64 = 2 * MIB;
const LARGEST_PIECE: u64 = 16 * MIB;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

pub(crate) struct Try<'a> {
    pub download: &'a Download<'a>,
    pub mirror: &'a Mirror,
    pub sink: &'a Sink,
}

fn no_ranges() -> Fault {
    Fault::new(Class::NoRanges, "the server does not send the range that is asked for")
}

fn cut_short() -> Fault {
    Fault::transient("the reply ended early").with_hint("try later, or name another place with --mirror")
}

impl Try<'_> {
    pub(crate) async fn run(&self) -> Result<(), Fault> {
        let net = &*self.download.fetcher.net;
        let known = self.sink.journal().clone();
        let resuming = known.bytes_done() > 0;
        if resuming && self.sink.is_full() && self.download.expected.is_some() {
            return Ok(());
        }
        let size = if resuming { known.size } else { self.download.size };
        let asked = match size {
            // With no gap left, the last byte is asked for, to learn whether the file is still the same.
            Some(size) if resuming => Some(known.missing().first().cloned().unwrap_or(size - 1..size)),
            Some(size) if self.download.file.is_cut() => Some(0..size),
            _ if !self.mirror.serves_ranges || self.mirror.visit.place.is_local() => None,
            Some(size) => (size > SMALL).then_some(0..size),
            None => Some(0..PROBE),
        };
        let longest = size.map_or(PROBE, |size| self.piece_len(size));
        let asked = asked.map(|gap| gap.start..gap.end.min(gap.start.saturating_add(longest)));

        let connection = self.connection().await;
        let mut reply = self.open(asked.clone()).await?;
        self.mirror.encoded.set(reply.says("content-encoding", "gzip"));
        if resuming {
            self.check_part(&mut reply, asked.as_ref()).await?;
            let mut stated = self.sink.stated.lock();
            *stated = stated.take().or(reply.stated.take());
        } else if self.begin(&mut reply, asked.as_ref()).await? {
            return self.unwrap(reply).await;
        }
        let Some(first) = reply.range.clone() else {
            let mut at = 0;
            while let Some(chunk) = reply.next(net).await? {
                self.write(&mut at, &chunk)?;
            }
            drop(connection);
            return self.end_stream(at, asked.is_some() || reply.size.is_none()).await;
        };
        if self.sink.is_full() {
            return Ok(());
        }
        let queue = RefCell::new(self.pieces_besides(&first));
        let helpers = queue.borrow().len().min(if self.mirror.visit.place.is_local() {
            0
        } else {
            net.settings.connections - 1
        });
        let leader = async {
            self.drain(reply, first, &queue).await?;
            drop(connection);
            self.work(&queue).await
        };
        let mut workers: FuturesUnordered<_> = (0..helpers).map(|_| self.work(&queue).boxed_local()).collect();
        workers.push(leader.boxed_local());
        // A worker that fails stops and the others go on, which also suits a server that allows few connections.
        let mut last = cut_short();
        while let Some(outcome) = workers.next().await {
            match outcome {
                Err(fault) if matches!(fault.class, Class::Transient | Class::Unreachable | Class::Refused) => {
                    last = fault
                }
                outcome => outcome?,
            }
            if self.sink.is_full() {
                return Ok(());
            }
        }
        Err(last)
    }

    async fn open(&self, range: Option<Range<u64>>) -> Result<Reply, Fault> {
        let Download { fetcher, file, .. } = self.download;
        match range {
            Some(range) if file.is_cut() => fetcher.open_piece(file, &self.mirror.visit, range).await,
            range => fetcher.open(&self.mirror.visit, range).await,
        }
    }

    async fn connection(&self) -> Option<tokio::sync::SemaphorePermit<'_>> {
        if self.mirror.visit.place.is_local() {
            None
        } else {
            self.download.fetcher.net.connection().await
        }
    }

    fn piece_len(&self, size: u64) -> u64 {
        size.div_ceil(self.download.fetcher.net.settings.connections as u64)
            .clamp(SMALLEST_PIECE, LARGEST_PIECE)
    }

    fn pieces_besides(&self, first: &Range<u64>) -> VecDeque<Range<u64>> {
        let mut journal = self.sink.journal().clone();
        journal.add(first.clone());
        let len = self.piece_len(journal.size.unwrap_or_default());
        let cut = |gap: Range<u64>| {
            gap.clone()
                .step_by(len as usize)
                .map(move |start| start..gap.end.min(start + len))
        };
        journal.missing().into_iter().flat_map(cut).collect()
    }

    /// Takes in what the first reply says of the file, and tells whether its body has to be unwrapped.
    async fn begin(&self, reply: &mut Reply, asked: Option<&Range<u64>>) -> Result<bool, Fault> {
        let Download {
            fetcher,
            file,
            expected,
            ..
        } = self.download;
        let lower_name = file.name.to_ascii_lowercase();
        // Where there is a digest, that decides. A text file may well hold markup, so its type has a say too.
        let may_be_markup = [".html", ".htm", ".xml"]
            .iter()
            .any(|suffix| lower_name.ends_with(suffix))
            || (lower_name.ends_with(".txt") && !reply.says("content-type", "text/html"));
        if expected.is_none() && !may_be_markup && reply.is_web_page(&fetcher.net).await? {
            return Err(Reply::web_page_fault());
        }
        let wrapped = self.mirror.encoded.get() && self.is_wrapped(reply).await?;
        if let Some(range) = &reply.range {
            let is_all = Some(range.end) == reply.size;
            let can_join = self.download.can_join(reply.validator.as_ref()) && !wrapped;
            if range.start != 0 || !(is_all || (can_join && asked.is_some())) {
                return Err(no_ranges());
            }
        }
        let size = reply.size.filter(|_| !wrapped);
        if let Some(size) = size {
            self.download.check_bound(size)?;
            fetcher
                .store
                .require_space(size)
                .map_err(|error| error.within(format_args!("`{}`", file.name)))?;
        }
        if expected.is_none() {
            reply.warn_if_downgraded(&fetcher.net, &self.mirror.visit.place);
        }
        *self.sink.stated.lock() = reply.stated.take().filter(|_| !wrapped);
        let mut journal = self.sink.journal();
        journal.size = size;
        journal.validator = reply.validator.clone();
        Ok(wrapped)
    }

    /// `Content-Encoding: gzip` may mean that the server compressed the file, or only that the file is a `.gz`.
    async fn is_wrapped(&self, reply: &mut Reply) -> Result<bool, Fault> {
        let has_own_size = self.download.size.is_some() && reply.size == self.download.size;
        let head = reply.peek(&self.download.fetcher.net, 1024).await?;
        if !head.starts_with(GZIP_MAGIC) || has_own_size {
            return Ok(false);
        }
        let name = self.download.file.name.to_ascii_lowercase();
        let mut inner = [0; 2];
        let is_gzip_file = [".gz", ".gzip", ".tgz"].iter().any(|suffix| name.ends_with(suffix));
        let is_gzip_within = flate2::read::GzDecoder::new(head).read_exact(&mut inner).is_ok() && inner == GZIP_MAGIC;
        Ok((is_gzip_within || !is_gzip_file) != self.mirror.contrary)
    }

    async fn unwrap(&self, mut reply: Reply) -> Result<(), Fault> {
        let damaged = |cause| Fault::transient(format!("the server's own compression is damaged: {cause}"));
        let mut decoder = flate2::write::MultiGzDecoder::new(Vec::new());
        let mut at = 0;
        while let Some(chunk) = reply.next(&self.download.fetcher.net).await? {
            // A slice inflates to a thousand times its size at most.
            for slice in chunk.chunks(16 << 10) {
                decoder.write_all(slice).map_err(damaged)?;
                self.write(&mut at, &std::mem::take(decoder.get_mut()))?;
            }
        }
        self.write(&mut at, &decoder.finish().map_err(damaged)?)?;
        self.end_stream(at, false).await
    }

    /// `doubtful` is for a reply that could have been cut short without showing it.
    async fn end_stream(&self, len: u64, doubtful: bool) -> Result<(), Fault> {
        if self.sink.journal().size.is_some_and(|size| size != len) {
            return Err(cut_short());
        }
        let Download {
            fetcher,
            file,
            expected,
            checked,
            ..
        } = self.download;
        // Lines of text decode well wherever they end, so the server is asked for its opinion.
        if doubtful && expected.is_none() && !(*checked && is_compressed_name(&file.name)) {
            let stated = fetcher
                .head(&self.mirror.visit.place)
                .await
                .ok()
                .and_then(|head| head.size);
            if let Some(stated) = stated.filter(|stated| *stated > len) {
                let message = format!("the server sent {len} bytes of a file that it says has {stated}");
                return Err(Fault::of(Class::Corrupt, Error::integrity(message)));
            }
        }
        self.sink.journal().size = Some(len);
        Ok(())
    }

    /// Makes sure that a reply is the range that was asked for, of the file that we have a part of.
    async fn check_part(&self, reply: &mut Reply, asked: Option<&Range<u64>>) -> Result<(), Fault> {
        if reply.range.is_none() && reply.is_web_page(&self.download.fetcher.net).await? {
            return Err(Reply::web_page_fault());
        }
        if !reply
            .range
            .as_ref()
            .zip(asked)
            .is_some_and(|(got, asked)| got.start == asked.start && got.end <= asked.end)
        {
            return Err(no_ranges());
        }
        let journal = self.sink.journal();
        // Mirrors have ETags of their own, and a digest is the better judge.
        if reply.size != journal.size || (self.download.expected.is_none() && reply.validator != journal.validator) {
            return Err(
                Fault::new(Class::Changed, "the file changed while it was being fetched")
                    .with_hint("run again once nothing writes to it"),
            );
        }
        Ok(())
    }

    async fn work(&self, queue: &RefCell<VecDeque<Range<u64>>>) -> Result<(), Fault> {
        while !queue.borrow().is_empty() {
            // The piece is taken last, so that pieces start in order and the followers are kept busy.
            let _connection = self.connection().await;
            let Some(piece) = queue.borrow_mut().pop_front() else {
                break;
            };
            let opened = async {
                let mut reply = self.open(Some(piece.clone())).await?;
                self.check_part(&mut reply, Some(&piece)).await.map(|()| reply)
            };
            let reply = opened
                .await
                .inspect_err(|_| queue.borrow_mut().push_front(piece.clone()))?;
            self.drain(reply, piece, queue).await?;
        }
        Ok(())
    }

    /// Writes a piece's body, and puts what did not come back in the queue.
    async fn drain(
        &self,
        mut reply: Reply,
        piece: Range<u64>,
        queue: &RefCell<VecDeque<Range<u64>>>,
    ) -> Result<(), Fault> {
        let mut at = piece.start;
        let end = reply.range.as_ref().map_or(piece.end, |range| range.end);
        let outcome = async {
            while let Some(chunk) = reply.next(&self.download.fetcher.net).await? {
                if at + chunk.len() as u64 > end {
                    return Err(no_ranges());
                }
                self.write(&mut at, &chunk)?;
            }
            if at < end { Err(cut_short()) } else { Ok(()) }
        };
        let outcome = outcome.await;
        if at < piece.end {
            queue.borrow_mut().push_front(at..piece.end);
        }
        outcome
    }

    fn write(&self, at: &mut u64, bytes: &[u8]) -> Result<(), Fault> {
        let len = bytes.len() as u64;
        self.download.cancel.check()?;
        self.download.check_bound(*at + len)?;
        if len > 0 {
            self.sink.write(*at, bytes)?;
        }
        self.download
            .fetcher
            .net
            .progress
            .origin_bytes
            .fetch_add(len, Ordering::Relaxed);
        *at += len;
        Ok(())
    }
}
