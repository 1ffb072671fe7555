//! Writes a reply to its socket, at the server's rate and with the damage that the rules ask for.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::fault::Delivery;
use crate::http::Reply;
use crate::state::Shared;

const CHUNK: u64 = 256 << 10;
/// A limited connection sends this many pieces a second.
const TICKS: u64 = 100;

impl Delivery {
    /// Returns whether the connection can take another request. `entry` is the request's place in the log.
    pub(crate) fn send(
        &self,
        mut stream: &TcpStream,
        reply: Reply,
        head_only: bool,
        shared: &Shared,
        entry: usize,
    ) -> io::Result<bool> {
        let len = reply.body.len();
        let reply = match (self.chunked, self.close_delimited) {
            (true, _) => reply.with("Transfer-Encoding", "chunked"),
            (_, true) => reply.with("Connection", "close"),
            _ => reply.with("Content-Length", len),
        };
        if !self.no_head {
            stream.write_all(reply.head().as_bytes())?;
            if head_only {
                return Ok(!self.close_delimited);
            }
            let end = self.stop_after.map_or(len, |after| after.min(len));
            self.send_body(stream, &reply, end, shared, entry)?;
            if end == len {
                if self.chunked {
                    stream.write_all(b"0\r\n\r\n")?;
                }
                return Ok(!self.close_delimited);
            }
        }
        if self.linger {
            io::copy(&mut stream, &mut io::sink())?;
        }
        Ok(false)
    }

    fn send_body(
        &self,
        mut stream: &TcpStream,
        reply: &Reply,
        end: u64,
        shared: &Shared,
        entry: usize,
    ) -> io::Result<()> {
        let mut buffer = vec![0; end.min(CHUNK) as usize];
        let mut sent = 0;
        let mut due = Instant::now();
        while sent < end {
            let rate = shared.rate.load(Ordering::Relaxed);
            let mut len = (end - sent).min(if rate == 0 {
                CHUNK
            } else {
                (rate / TICKS).clamp(1, CHUNK)
            });
            if let Some(budget) = &self.budget {
                len = shared.draw(budget, len)?;
            }
            if rate > 0 {
                // A little lateness is made up for, but a pause earns no burst.
                let piece = Duration::from_secs_f64(len as f64 / rate as f64);
                due = (due + piece).max(Instant::now() - piece);
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            let piece = &mut buffer[..len as usize];
            reply.body.read_at(piece, sent)?;
            if let Some(byte) = self.flip.and_then(|at| piece.get_mut(at.checked_sub(sent)? as usize)) {
                *byte ^= 1;
            }
            // Counted first, so that the log is never behind what a client has seen.
            shared.count_sent(entry, len);
            if self.chunked {
                stream.write_all(&[format!("{len:x}\r\n").as_bytes(), piece, b"\r\n"].concat())?;
            } else {
                stream.write_all(piece)?;
            }
            sent += len;
        }
        Ok(())
    }
}
