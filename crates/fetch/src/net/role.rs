//! Trades AWS keys for those of a role, which `object_store` does only for a web identity.

use http::header::CONTENT_TYPE;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use shardfeed_error::Error;

use crate::net::Fault;
use crate::net::cloud::Transport;
use crate::settings::env;

/// `endpoint` is a server other than Amazon's; such a one answers for STS too.
pub(super) async fn assume(
    role: &str,
    keys: &AwsCredential,
    region: &str,
    endpoint: Option<String>,
    transport: &Transport,
) -> Result<AwsCredential, Fault> {
    let endpoint =
        env("AWS_ENDPOINT_URL_STS").or(endpoint).unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com"));
    let fields =
        [("Action", "AssumeRole"), ("Version", "2011-06-15"), ("RoleArn", role), ("RoleSessionName", "shardfeed")];
    let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let invalid = || Error::usage("the endpoint, region or keys cannot be used in a request");
    let url = url::Url::parse(&endpoint).map_err(|_| invalid())?;
    let request = http::Request::post(url.as_str()).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let mut request = request.body(form.into()).map_err(|_| invalid())?;
    AwsAuthorizer::new(keys, "sts", region).try_authorize(&mut request, None).map_err(|_| invalid())?;

    let response = transport.exchange(request).await.map_err(|fault| {
        let error = fault.error.within(format_args!("cannot assume the role `{role}`"));
        Fault::of(fault.class, error.with_hint("check ROLE_ARN, and that the keys may assume it"))
    })?;
    let bytes = response.into_body().bytes().await.unwrap_or_default();
    let answer = String::from_utf8_lossy(&bytes);
    let field = |name: &str| {
        let value = answer.split_once(&format!("<{name}>")).and_then(|(_, rest)| rest.split('<').next());
        value
            .map(|value| value.trim().to_owned())
            .ok_or_else(|| Fault::transient(format!("STS gave no {name} for `{role}`")))
    };
    Ok(AwsCredential {
        key_id: field("AccessKeyId")?,
        secret_key: field("SecretAccessKey")?,
        token: Some(field("SessionToken")?),
    })
}
