//! Opens a file, or a range of it, at any kind of place.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use http::StatusCode;
use url::Url;

use crate::fetcher::Fetcher;
use crate::net::{Ask, Class, Fault, Reply};
use crate::place::Place;

/// A place, and where it last redirected to. Going straight there spares the Hub a call for each range.
pub(crate) struct Visit {
    pub place: Place,
    redirected: RefCell<Option<Url>>,
    /// Its `/resolve` sends the bytes itself.
    is_direct: Cell<bool>,
}

impl From<Place> for Visit {
    fn from(place: Place) -> Self {
        Self {
            place,
            redirected: RefCell::default(),
            is_direct: Cell::default(),
        }
    }
}

impl Fetcher {
    /// The server may answer a range with the whole file.
    pub(crate) async fn open(&self, visit: &Visit, range: Option<Range<u64>>) -> Result<Reply, Fault> {
        match &visit.place {
            Place::Http(url) => {
                self.open_url(
                    visit,
                    Ask {
                        range,
                        ..Ask::get(url.clone())
                    },
                )
                .await
            }
            Place::Hub(repo, path) => {
                let opened = self
                    .open_url(
                        visit,
                        Ask {
                            range,
                            ..repo.file(path)?
                        },
                    )
                    .await;
                opened.map_err(|fault| repo.explain(fault))
            }
            Place::Object(bucket, key) => self.clouds.open(bucket, key, range).await,
            Place::Path(path) => Reply::of_path(path, range).map_err(|cause| {
                Fault::new(Class::Refused, cause.to_string())
                    .with_hint("check the path and its permissions, or name another place with --mirror")
            }),
        }
    }

    async fn open_url(&self, visit: &Visit, mut ask: Ask) -> Result<Reply, Fault> {
        let redirected = visit.redirected.borrow().clone();
        if let Some(url) = redirected {
            match self.net.follow(&ask, &url).await {
                Ok(response) => return Reply::of_response(response),
                Err(fault) => {
                    visit.redirected.take();
                    if !matches!(fault.status(), Some(400..=410)) {
                        return Err(fault);
                    }
                }
            }
        }
        ask.resolves_whole = !visit.is_direct.get();
        let mut response = self.net.follow(&ask, &ask.url).await?;
        if ask.range_at(response.url()) != ask.range.as_ref() {
            visit.is_direct.set(true);
            ask.resolves_whole = false;
            response = self.net.follow(&ask, &ask.url).await?;
        }
        // Only a range is followed by more requests, and a redirect to a sign-in page must not be remembered.
        if response.status() == StatusCode::PARTIAL_CONTENT && response.url().as_str() != ask.url.as_str() {
            let has_password = !ask.url.username().is_empty() && response.url().origin() == ask.url.origin();
            visit
                .redirected
                .replace((!has_password).then(|| response.url().clone()));
        }
        Reply::of_response(response)
    }
}
