//! Sends `object_store`'s requests through our client.

use super::tls::Route;
use std::fmt;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use http::HeaderValue;
use http::header::ACCEPT_ENCODING;
use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};
use shardfeed_error::{Error, Result};
use url::Url;

use crate::net::bucket::Cloud;
use crate::net::odd_keys::mark_odd_keys;
use crate::net::{Fault, Net};

/// Carries `object_store`'s requests. A failure comes back to us inside its error, as a [`Fault`].
#[derive(Clone)]
pub(crate) struct Transport {
    pub net: Arc<Net>,
    pub cloud: Cloud,
}

impl Transport {
    pub(crate) async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, Fault> {
        let (parts, body) = request.into_parts();
        let url = Url::parse(&parts.uri.to_string()).map_err(|_| Error::usage("the store's endpoint is not a URL"))?;
        let host = url.host_str().unwrap_or_default();
        let is_metadata = host.starts_with("169.254.") || host == "metadata.google.internal";
        let mut request = reqwest::Request::new(parts.method, url);
        *request.headers_mut() = parts.headers;
        *request.body_mut() = body
            .as_bytes()
            .filter(|bytes| !bytes.is_empty())
            .cloned()
            .map(Into::into);
        let is_for_object = request.method() != http::Method::POST && request.url().query().is_none() && !is_metadata;
        let is_listing = request
            .url()
            .query_pairs()
            .any(|(key, value)| key == "list-type" || value == "list");
        if self.cloud == Cloud::Google && is_for_object {
            // Else Google unpacks an object that was stored with `Content-Encoding: gzip`.
            request
                .headers_mut()
                .insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let response = self
            .net
            .send(request, if is_metadata { Route::Direct } else { Route::Plain })
            .await?;
        if !response.status().is_success() {
            return Err(self.net.refusal(response).await);
        }
        self.net.progress.tick();
        if is_for_object || response.headers().contains_key("etag") {
            let mut response = http::Response::<reqwest::Body>::from(response);
            // `object_store` hands on the extensions, and few of the headers.
            let headers = response.headers().clone();
            response.extensions_mut().insert(headers);
            return Ok(
                response.map(|body| HttpResponseBody::new(body.map_err(|cause| carry(Fault::of_transport(cause)))))
            );
        }
        // A listing is read here, where a server that goes silent is noticed.
        let mut whole = http::Response::new(());
        *whole.status_mut() = response.status();
        *whole.headers_mut() = response.headers().clone();
        let mut body = response.bytes_stream().map_err(Fault::of_transport).boxed();
        let mut bytes = Vec::new();
        while let Some(chunk) = self.net.next_chunk(&mut body).await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(whole.map(|()| if is_listing { mark_odd_keys(bytes) } else { bytes }.into()))
    }
}

fn carry(fault: Fault) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, fault)
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.exchange(request).await.map_err(carry)
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transport").field(&self.cloud).finish()
    }
}
