//! The socket's file: binding it, reaching it, and greeting whoever is behind it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use shardfeed_error::{Error, IoContext, Result};

use crate::frame::{self, MAX_HELLO_BYTES};
use crate::wire::{Hello, PROTOCOL, Reply, Request, reply, request};

/// What `sockaddr_un` holds.
const LONGEST_ADDRESS: usize = 107;
const DEFAULT_NAME: &str = "shardfeed.sock";

fn runtime_folder() -> Option<PathBuf> {
    std::env::var_os("XDG_RUNTIME_DIR")
        .map(PathBuf::from)
        .filter(|folder| folder.is_dir())
}

fn private_folder() -> PathBuf {
    std::env::temp_dir().join(format!("shardfeed-{}", rustix::process::geteuid().as_raw()))
}

/// The default socket, if a daemon of this user listens there. It creates nothing.
pub(crate) fn default_in_use() -> Option<PathBuf> {
    let path = runtime_folder().unwrap_or_else(private_folder).join(DEFAULT_NAME);
    let is_own = fs::symlink_metadata(&path).ok()?.uid() == rustix::process::geteuid().as_raw();
    (is_own && connect(&path).is_ok()).then_some(path)
}

/// The socket of `serve`, `wait` and `status` where none is named.
pub fn default_socket() -> Result<PathBuf> {
    if let Some(folder) = runtime_folder() {
        return Ok(folder.join(DEFAULT_NAME));
    }
    let uid = rustix::process::geteuid().as_raw();
    let folder = private_folder();
    let _ = DirBuilder::new().mode(0o700).create(&folder);
    if fs::symlink_metadata(&folder).doing("create", &folder)?.uid() != uid {
        return Err(Error::other(format!("`{}` belongs to another user", folder.display()))
            .with_hint("name a socket with --socket"));
    }
    Ok(folder.join(DEFAULT_NAME))
}

/// Calls `call` with a name for `path` that fits in a socket address.
fn addressed<T>(path: &Path, call: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let is_too_long = path.as_os_str().len() > LONGEST_ADDRESS;
    let Some((folder, name)) = path.parent().zip(path.file_name()).filter(|_| is_too_long) else {
        return call(path);
    };
    let folder = File::from(rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    call(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}

pub(crate) fn connect(path: &Path) -> io::Result<UnixStream> {
    addressed(path, |path| UnixStream::connect(path))
}

/// An error that carries our [`Error`] is a refusal, and trying again will not help.
pub(crate) fn greet(stream: &UnixStream) -> io::Result<()> {
    frame::send(
        stream,
        &Request {
            id: 0,
            body: Some(request::Body::Hello(Hello::ours())),
        },
        None,
    )?;
    match frame::receive::<Reply>(stream, MAX_HELLO_BYTES).map(|(reply, _)| reply.body) {
        Ok(Some(reply::Body::Hello(hello))) if hello.protocol == PROTOCOL => Ok(()),
        Ok(Some(reply::Body::Failure(failure))) => Err(Error::from(failure).into()),
        Err(cause) if cause.kind() != ErrorKind::InvalidData => Err(cause),
        _ => Err(Error::other(format!(
            "what listens there does not speak shardfeed's protocol {PROTOCOL}"
        ))
        .with_hint("check the socket's path, and run the same version of shardfeed on both ends")
        .into()),
    }
}

/// The error to give up with at once, if `cause` is not one that a starting daemon would give.
pub(crate) fn refusal(path: &Path, cause: &io::Error) -> Option<Error> {
    let error = match cause.kind() {
        ErrorKind::PermissionDenied => {
            Error::other(cause.to_string()).with_hint("the socket is for its owner and group; in a pod, set fsGroup")
        }
        ErrorKind::InvalidInput | ErrorKind::InvalidData => Error::other(cause.to_string()),
        _ => Error::carried_by(cause)?,
    };
    Some(error.within(format_args!("cannot use the daemon at `{}`", path.display())))
}

/// Removes the socket's file when dropped.
pub struct BoundSocket {
    path: PathBuf,
    inode: u64,
}

/// Replaces a stale socket, and nothing else.
pub(crate) fn bind(path: &Path) -> Result<(UnixListener, BoundSocket)> {
    let path = std::path::absolute(path).doing("find", path)?;
    let refuse = |why: &str| {
        Err(Error::usage(format!("cannot serve at `{}`: {why}", path.display())).with_hint("choose another --socket"))
    };
    match fs::symlink_metadata(&path) {
        Ok(meta) if !meta.file_type().is_socket() => return refuse("it exists, and is not a socket"),
        Ok(_)
            if !connect(&path)
                .is_err_and(|cause| matches!(cause.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound)) =>
        {
            return refuse("a daemon is already serving there");
        }
        _ => {}
    }
    let folder = path.parent().unwrap_or(Path::new("/"));
    fs::create_dir_all(folder).doing("create", folder)?;
    // It gets its name only once its permissions are right.
    let hidden = folder.join(format!(".shardfeed-{}.sock", std::process::id()));
    let _ = fs::remove_file(&hidden);
    let listener = addressed(&hidden, |path| UnixListener::bind(path)).doing("bind", &path)?;
    let mut bound = BoundSocket {
        inode: fs::metadata(&hidden).doing("bind", &path)?.ino(),
        path: hidden,
    };
    fs::set_permissions(&bound.path, Permissions::from_mode(0o660))
        .and_then(|()| fs::rename(&bound.path, &path))
        .doing("bind", &path)?;
    bound.path = path;
    Ok((listener, bound))
}

impl BoundSocket {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for BoundSocket {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|meta| meta.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
