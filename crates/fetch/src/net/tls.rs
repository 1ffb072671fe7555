//! Builds HTTP clients, and decides whom they trust.

use std::path::Path;
use std::sync::Arc;

use reqwest::{Client, redirect};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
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
    let proxy_is_secure = (["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]
        .into_iter()
        .filter_map(env))
    .any(|proxy| proxy.starts_with("https://"));
    let trusted = if route == Route::Secure || proxy_is_secure {
        trusted_certificates()?
    } else {
        Vec::new()
    };
    #[allow(deprecated, reason = "the other provider needs CMake and takes minutes to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let tls = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let tls = tls.map_err(|cause| failed(&cause))?;
    let tls = match WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build() {
        Ok(usual) => tls
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { usual, trusted })),
        Err(_no_roots) => tls.with_root_certificates(RootCertStore::empty()),
    };
    let builder = Client::builder()
        .tls_backend_preconfigured(tls.with_no_client_auth())
        .redirect(redirect::Policy::none())
        .user_agent(concat!("shardfeed/", env!("CARGO_PKG_VERSION")));
    if route == Route::Direct {
        builder.no_proxy()
    } else {
        builder
    }
    .build()
    .map_err(|cause| failed(&cause))
}

fn trusted_certificates() -> Result<Vec<CertificateDer<'static>>> {
    let system = rustls_native_certs::load_native_certs();
    if let Some(path) = env("SSL_CERT_FILE").filter(|_| system.certs.is_empty()) {
        return Err(Error::usage(format!(
            "SSL_CERT_FILE names `{path}`, in which no certificate can be read"
        ))
        .with_hint("it must be a readable file of PEM certificates"));
    }
    let extra = (EXTRA_BUNDLES.into_iter().filter_map(env))
        .flat_map(|path| rustls_native_certs::load_certs_from_paths(Some(Path::new(&path)), None).certs);
    Ok(system.certs.into_iter().chain(extra).collect())
}

/// The usual checks, except that a server may show one of the trusted certificates itself, as OpenSSL allows.
///
/// `openssl req -x509` marks what it makes as a CA, and many in-house servers use just that.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        match self.usual.verify_server_cert(shown, chain, name, ocsp, now) {
            // This complaint comes after the check of the dates and before that of the name.
            Err(cause) if format!("{cause:?}").contains("CaUsedAsEndEntity") && self.trusted.contains(shown) => {
                verify_server_name(&ParsedCertificate::try_from(shown)?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.usual.verify_tls12_signature(message, shown, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.usual.verify_tls13_signature(message, shown, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
