//! Has Amazon's own library get the keys of a role, an SSO session or a `credential_process`, through our client.

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use object_store::aws::AwsCredential;
use shardfeed_error::Error;

use crate::net::fault::causes;
use crate::net::transport::Transport;
use crate::net::{Class, Fault};
use crate::settings::env;

/// A profile with one of these has no lasting keys of its own.
pub(super) const INDIRECT_KEYS: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "credential_process"];

pub(super) async fn of_profile(name: &str, region: String, transport: &Transport) -> Result<AwsCredential, Fault> {
    let config = ProviderConfig::without_region()
        .with_region(Some(Region::new(region)))
        .with_behavior_version(Some(BehaviorVersion::latest()))
        .with_retry_config(RetryConfig::disabled())
        .with_http_client(client(transport));
    let provider = ProfileFileCredentialsProvider::builder()
        .configure(&config)
        .profile_name(name)
        .build();
    let hint = "check the profile; if it uses SSO, run `aws sso login`";
    keys_from(&provider, format!("the AWS profile `{name}` gives no keys"), hint).await
}

/// `endpoint` is the bucket's.
pub(super) async fn assume(
    role: &str,
    keys: &AwsCredential,
    region: String,
    endpoint: Option<String>,
    transport: &Transport,
) -> Result<AwsCredential, Fault> {
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .region(Region::new(region))
        .credentials_provider(Credentials::new(
            &keys.key_id,
            &keys.secret_key,
            keys.token.clone(),
            None,
            "shardfeed",
        ))
        .retry_config(RetryConfig::disabled())
        .http_client(client(transport));
    if let Some(endpoint) = env("AWS_ENDPOINT_URL_STS").or(endpoint.filter(|endpoint| answers_for_sts(endpoint))) {
        loader = loader.endpoint_url(endpoint);
    }
    let provider = AssumeRoleProvider::builder(role)
        .session_name("shardfeed")
        .configure(&loader.load().await);
    let hint = "check ROLE_ARN, and that the keys may assume it";
    keys_from(
        &provider.build().await,
        format!("cannot assume the role `{role}`"),
        hint,
    )
    .await
}

/// MinIO and Ceph serve STS beside S3, and Amazon's regional and private S3 endpoints do not.
fn answers_for_sts(endpoint: &str) -> bool {
    let is_amazons = |host: &str| {
        [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"]
            .iter()
            .any(|end| host.ends_with(end))
    };
    !url::Url::parse(endpoint).is_ok_and(|url| url.host_str().is_some_and(is_amazons))
}

async fn keys_from(provider: &impl ProvideCredentials, what: String, hint: &str) -> Result<AwsCredential, Fault> {
    let found = provider.provide_credentials().await.map_err(|error| {
        if let Some(fault) = causes(&error).find_map(|cause| cause.downcast_ref::<Fault>()) {
            return Fault {
                error: fault.error.clone().within(&what).with_hint(hint),
                ..fault.clone()
            };
        }
        // A process's complaints may quote its secrets.
        let cause = causes(&error).last().map(ToString::to_string).unwrap_or_default();
        let cause = cause.split("Stderr").next().unwrap_or_default().trim();
        Fault::of(
            Class::Refused,
            Error::source(format!("{what}: {cause:.300}")).with_hint(hint),
        )
    })?;
    Ok(AwsCredential {
        key_id: found.access_key_id().to_owned(),
        secret_key: found.secret_access_key().to_owned(),
        token: found.session_token().map(str::to_owned),
    })
}

fn client(transport: &Transport) -> SharedHttpClient {
    let connector = SharedHttpConnector::new(transport.clone());
    http_client_fn(move |_, _| connector.clone())
}

impl HttpConnector for Transport {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let transport = self.clone();
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(broken)?;
            let request = request.map(|body| body.bytes().unwrap_or_default().to_vec().into());
            let (mut parts, body) = transport.exchange(request).await.map_err(broken)?.into_parts();
            let body = without_user(&String::from_utf8(body.bytes().await.map_err(broken)?.into()).map_err(broken)?);
            parts.headers.remove(http::header::CONTENT_LENGTH);
            HttpResponse::try_from(http::Response::from_parts(parts, body.into())).map_err(broken)
        })
    }
}

/// MinIO leaves the assumed user's ARN empty, for which the library would refuse the keys. Nothing here needs it.
fn without_user(reply: &str) -> String {
    let parts = reply
        .split_once("<AssumedRoleUser>")
        .zip(reply.split_once("</AssumedRoleUser>"));
    parts.map_or_else(
        || reply.to_owned(),
        |((before, _), (_, after))| [before, after].concat(),
    )
}

fn broken(cause: impl std::error::Error + Send + Sync + 'static) -> ConnectorError {
    ConnectorError::other(cause.into(), None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_is_not_asked_of_amazons_s3() {
        assert!(answers_for_sts("http://minio.storage:9000"));
        assert!(!answers_for_sts("https://s3.eu-west-1.amazonaws.com"));
        assert!(!answers_for_sts(
            "https://bucket.vpce-1.s3.cn-north-1.vpce.amazonaws.com.cn/"
        ));
    }
}
