//! An HTTP origin that serves a folder.

use std::io;
use std::ops::Deref;
use std::path::Path;

use crate::Server;
use crate::files::reply_with_file;
use crate::http::Reply;

/// Files are opened afresh for each request, so the folder may change while it is served.
#[derive(Debug)]
pub struct Origin(Server);

impl Origin {
    pub fn start(folder: impl AsRef<Path>) -> io::Result<Self> {
        let folder = folder.as_ref().to_owned();
        let server = Server::start(move |request| {
            let path = request.path();
            if path.split('/').any(|part| part == "..") {
                return Reply::new(400, "the path leaves the folder");
            }
            reply_with_file(request, &folder.join(path.trim_start_matches('/')), None)
        });
        server.map(Self)
    }
}

impl Deref for Origin {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}
