//! Builds HTTP clients, and decides whom they trust.

use std::path::Path;
use std::sync::Arc;

use reqwest::{Client, redirect};
use rustls::{ClientConfig, RootCertStore};
use shardfeed_error::{Error, Result};

use crate::settings::env;

/// Bundles that other tools of the trade are told of. They add to the system's roots, or to `SSL_CERT_FILE`.
const EXTRA_BUNDLES: [&str; 3] = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// Plain HTTP, which is spared the time that reading the roots takes.
    Plain,
    Secure,
    /// Plain HTTP that never goes through a proxy: peers and metadata services.
    Direct,
}

pub(crate) fn client(route: Route) -> Result<Client> {
    let failed = |cause: &dyn std::fmt::Display| Error::other(format!("cannot set up the HTTP client: {cause}"));
    let proxy_is_secure = (["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].into_iter().filter_map(env))
        .any(|proxy| proxy.starts_with("https://"));
    let roots = if route == Route::Secure || proxy_is_secure { roots()? } else { RootCertStore::empty() };
    #[allow(deprecated, reason = "the other provider needs CMake and takes minutes to build")]
    let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|cause| failed(&cause))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(redirect::Policy::none())
        .user_agent(concat!("shardfeed/", env!("CARGO_PKG_VERSION")));
    if route == Route::Direct { builder.no_proxy() } else { builder }.build().map_err(|cause| failed(&cause))
}

fn roots() -> Result<RootCertStore> {
    let system = rustls_native_certs::load_native_certs();
    if let Some(path) = env("SSL_CERT_FILE").filter(|_| system.certs.is_empty()) {
        return Err(Error::usage(format!("SSL_CERT_FILE names `{path}`, in which no certificate can be read"))
            .with_hint("it must be a readable file of PEM certificates"));
    }
    let extra = (EXTRA_BUNDLES.into_iter().filter_map(env))
        .flat_map(|path| rustls_native_certs::load_certs_from_paths(Some(Path::new(&path)), None).certs);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(system.certs.into_iter().chain(extra));
    Ok(roots)
}
