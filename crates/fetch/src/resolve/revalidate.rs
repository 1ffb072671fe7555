//! Asks whether URLs that publish no digest still hold what was pinned.

use std::cell::Cell;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::Method;
use shardfeed_error::Result;
use shardfeed_store::EntryKind;

use crate::net::{Ask, Class, Fault, header, validator_of};
use crate::pins::Pin;
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::validator::Validator;
use crate::{Fetcher, SourceFile};

/// The pin will do, so a slow answer is not worth waiting for.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Head {
    pub size: Option<u64>,
    validator: Option<String>,
}

impl Fetcher {
    /// One try, and only over HTTP: other places are listed.
    pub(crate) async fn head(&self, place: &Place) -> Result<Head, Fault> {
        let Place::Http(url) = place else {
            return Ok(Head::default());
        };
        let ask = Ask {
            method: Method::HEAD,
            ..Ask::get(url.clone())
        };
        let _connection = self.net.connection().await;
        let response = tokio::time::timeout(PATIENCE, self.net.follow(&ask, url)).await;
        let response = response.map_err(|_| Fault::new(Class::Unreachable, "the server does not answer"))??;
        let headers = response.headers();
        if header(headers, "content-type").is_some_and(|kind| kind.starts_with("text/html")) {
            return Ok(Head::default());
        }
        // Servers that make a file on demand say 0.
        let size = header(headers, "content-length")
            .and_then(|len| len.parse().ok())
            .filter(|size| *size > 0);
        Ok(Head {
            size: size.filter(|_| !headers.contains_key("content-encoding")),
            validator: validator_of(headers),
        })
    }
}

impl ListContext<'_> {
    pub(super) fn revalidate_pins<'a>(&self, files: impl Iterator<Item = &'a mut SourceFile>) -> Result<()> {
        let fetcher = self.fetcher;
        if !self.revalidate || fetcher.net.settings.offline || !fetcher.store.is_writable() {
            return Ok(());
        }
        let unsigned = files.filter(|file| file.checksum.is_none() && matches!(file.origin, Some(Place::Http(_))));
        let pinned = unsigned.filter_map(|file| Some((fetcher.pin_of(file)?, file)));
        let doubted: Vec<_> = pinned.filter(|(pin, _)| pin.time < fetcher.started).collect();
        if doubted.is_empty() {
            return Ok(());
        }
        let warned = Cell::new(false);
        let gave_up = Cell::new(false);
        let ask = async |(pin, file): (Pin, &mut SourceFile)| {
            let places = file.places();
            let is_pins_own = |place: &&Place| {
                pin.validator
                    .as_ref()
                    .is_some_and(|own| *own == Validator::new(place, own.value.clone()))
            };
            let Some(place) = places
                .iter()
                .find(is_pins_own)
                .or(places.first())
                .filter(|_| !gave_up.get())
            else {
                return;
            };
            match fetcher.head(place).await {
                Ok(head) if self.has_changed(&pin, place, &head) => {
                    tracing::info!("`{place}` has changed since it was pinned");
                    file.stale_pin = Some(pin.time);
                }
                Ok(_) => {}
                Err(fault) => {
                    gave_up.set(gave_up.get() || fault.class == Class::Unreachable);
                    // Many servers refuse HEAD, and every URL that is signed for GET does.
                    if !matches!(fault.status(), Some(403 | 405 | 501)) && !warned.replace(true) {
                        tracing::warn!("cannot ask whether `{place}` has changed: {fault}; keeping to the pinned copy");
                    }
                }
            }
        };
        let all = stream::iter(doubted).for_each_concurrent(fetcher.net.settings.connections, ask);
        Ok(fetcher.block_on(self.cancel, async {
            all.await;
            Ok(())
        })?)
    }

    fn has_changed(&self, pin: &Pin, place: &Place, head: &Head) -> bool {
        let now = head.validator.clone().map(|value| Validator::new(place, value));
        match now
            .zip(pin.validator.as_ref())
            .filter(|(now, then)| now.place == then.place)
        {
            _ if head.size.is_some_and(|size| size != pin.size) => true,
            Some((now, then)) => now != *then,
            // With no way to tell and nothing cached to lose, whatever is there today is wanted.
            None => !self.fetcher.store.path(EntryKind::Blobs, pin.sha256).exists(),
        }
    }
}
