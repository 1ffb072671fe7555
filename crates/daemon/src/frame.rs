//! Length-prefixed messages, each with at most one descriptor.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use prost::Message;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use shardfeed_manifest::MAX_MANIFEST_BYTES;

/// The largest manifest, with a tokenizer beside it.
pub(crate) const MAX_FRAME_BYTES: u64 = MAX_MANIFEST_BYTES + (128 << 20);
/// So that whatever is not our protocol is refused at its first bytes.
pub(crate) const MAX_HELLO_BYTES: u64 = 4096;

pub(crate) fn send(stream: &UnixStream, message: &impl Message, descriptor: Option<BorrowedFd>) -> io::Result<()> {
    let frame = encode(message)?;
    let mut sent = send_some(stream, &frame, descriptor, SendFlags::empty())?;
    while sent < frame.len() {
        sent += send_some(stream, &frame[sent..], None, SendFlags::empty())?;
    }
    Ok(())
}

/// `WouldBlock` means that nothing was sent. After any other error the stream is of no use.
pub(crate) fn send_now(stream: &UnixStream, message: &impl Message) -> io::Result<()> {
    let frame = encode(message)?;
    if send_some(stream, &frame, None, SendFlags::DONTWAIT)? == frame.len() {
        Ok(())
    } else {
        Err(ErrorKind::WriteZero.into())
    }
}

fn encode(message: &impl Message) -> io::Result<Vec<u8>> {
    let len = message.encoded_len();
    check_size(len as u64, MAX_FRAME_BYTES)?;
    let mut frame = Vec::with_capacity(4 + len);
    frame.extend((len as u32).to_le_bytes());
    message.encode(&mut frame)?;
    Ok(frame)
}

fn check_size(len: u64, limit: u64) -> io::Result<()> {
    if len <= limit {
        return Ok(());
    }
    Err(io::Error::new(
        ErrorKind::InvalidData,
        format!("a message of {len} bytes is over the limit of {limit}"),
    ))
}

fn send_some(stream: &UnixStream, bytes: &[u8], descriptor: Option<BorrowedFd>, flags: SendFlags) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    Ok(retry_on_intr(|| {
        sendmsg(
            stream,
            &[IoSlice::new(bytes)],
            &mut control,
            flags | SendFlags::NOSIGNAL,
        )
    })?)
}

pub(crate) fn receive<M: Message + Default>(stream: &UnixStream, limit: u64) -> io::Result<(M, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut header = [0; 4];
    let first = retry_on_intr(|| {
        recvmsg(
            stream,
            &mut [IoSliceMut::new(&mut header)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    (&mut &*stream).read_exact(&mut header[first.bytes..])?;
    let len = u64::from(u32::from_le_bytes(header));
    check_size(len, limit)?;
    // Memory grows with what arrives, not with what is claimed.
    let mut body = Vec::new();
    if stream.take(len).read_to_end(&mut body)? as u64 != len {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok((M::decode(body.as_slice())?, descriptor))
}

/// Waits until there is something to read, and says whether there is.
pub(crate) fn wait_readable(stream: &UnixStream, timeout: Option<std::time::Duration>) -> io::Result<bool> {
    let timeout = timeout
        .map(rustix::event::Timespec::try_from)
        .transpose()
        .map_err(io::Error::other)?;
    match rustix::event::poll(
        &mut [rustix::event::PollFd::new(stream, rustix::event::PollFlags::IN)],
        timeout.as_ref(),
    ) {
        Err(Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}
