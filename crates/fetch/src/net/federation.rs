//! Google's `external_account`: trades another provider's token for Google's own, as AIP-4117 sets out.

use std::collections::BTreeMap;
use std::path::Path;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde::Deserialize;
use serde_json::{Value, json};
use shardfeed_error::{Error, IoContext};

use crate::net::Fault;
use crate::net::transport::Transport;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

#[derive(Deserialize)]
pub(super) struct ExternalAccount {
    audience: String,
    subject_token_type: String,
    token_url: String,
    service_account_impersonation_url: Option<String>,
    workforce_pool_user_project: Option<String>,
    credential_source: CredentialSource,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct CredentialSource {
    file: Option<String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    format: TokenFormat,
    /// Set where the token is a signed AWS request.
    environment_id: Option<String>,
}

#[derive(Deserialize, Default)]
struct TokenFormat {
    /// Without it the whole text is the token.
    subject_token_field_name: Option<String>,
}

impl ExternalAccount {
    /// `None` for a file of any other kind.
    pub(super) fn read(path: &Path) -> Result<Option<Self>, Error> {
        let Some(file) = std::fs::read(path)
            .ok()
            .and_then(|text| serde_json::from_slice::<Value>(&text).ok())
        else {
            return Ok(None);
        };
        let parse = || {
            serde_json::from_value(file.clone()).map_err(|_| {
                Error::usage(format!("`{}` lacks a field of an external account", path.display()))
                    .with_hint("write it again with `gcloud iam workload-identity-pools create-cred-config`")
            })
        };
        (file["type"] == "external_account").then(parse).transpose()
    }

    pub(super) async fn access_token(&self, transport: &Transport) -> Result<String, Fault> {
        let subject_token = self.subject_token(transport).await?;
        let project = self
            .workforce_pool_user_project
            .as_ref()
            .map(|name| json!({ "userProject": name }).to_string());
        let fields = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("audience", &self.audience),
            ("scope", SCOPE),
            ("subject_token_type", &self.subject_token_type),
            ("subject_token", &subject_token),
        ];
        let fields = fields
            .into_iter()
            .chain(project.as_deref().map(|options| ("options", options)));
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        let request = http::Request::post(&self.token_url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let federated = field(&ask(transport, request, form).await?, "access_token")?;
        let Some(url) = &self.service_account_impersonation_url else {
            return Ok(federated);
        };
        let request = http::Request::post(url)
            .header(CONTENT_TYPE, "application/json")
            .header(AUTHORIZATION, format!("Bearer {federated}"));
        field(
            &ask(transport, request, json!({ "scope": [SCOPE] }).to_string()).await?,
            "accessToken",
        )
    }

    async fn subject_token(&self, transport: &Transport) -> Result<String, Fault> {
        let source = &self.credential_source;
        let text = match (&source.file, &source.url) {
            (Some(path), _) => std::fs::read_to_string(path).doing("read", Path::new(path))?,
            (_, Some(url)) if source.environment_id.is_none() => {
                let with_header = |request: http::request::Builder, (name, value)| request.header(name, value);
                ask(
                    transport,
                    source.headers.iter().fold(http::Request::get(url), with_header),
                    String::new(),
                )
                .await?
            }
            _ => {
                return Err(
                    Error::usage("this external account's token comes from neither a file nor a URL")
                        .with_hint("set GOOGLE_BEARER_TOKEN to the output of `gcloud auth print-access-token`")
                        .into(),
                );
            }
        };
        match &source.format.subject_token_field_name {
            Some(name) => field(&text, name),
            None => Ok(text.trim().to_owned()),
        }
    }
}

async fn ask(transport: &Transport, request: http::request::Builder, body: String) -> Result<String, Fault> {
    let request = request
        .body(body.into())
        .map_err(|_| Error::usage("an external account's URL or header is invalid"))?;
    let response = transport.exchange(request).await.map_err(|fault| Fault {
        error: fault.error.within("cannot get a token for the external account"),
        ..fault
    })?;
    Ok(String::from_utf8_lossy(&response.into_body().bytes().await.unwrap_or_default()).into_owned())
}

fn field(json: &str, name: &str) -> Result<String, Fault> {
    let value = serde_json::from_str::<Value>(json)
        .ok()
        .and_then(|object| Some(object[name].as_str()?.to_owned()));
    value.ok_or_else(|| Fault::transient(format!("the external account's token came without `{name}`")))
}
