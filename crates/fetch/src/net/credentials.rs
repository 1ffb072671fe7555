//! Finds each cloud's endpoint and credentials where its own tools look, and goes without where there are none.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use ini::Ini;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3};
use object_store::azure::{AzureConfigKey as Azure, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Google};
use object_store::{ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider};
use shardfeed_error::{Error, Result};

use crate::net::bucket::{Bucket, Cloud};
use crate::net::fault::fault_of;
use crate::net::federation::ExternalAccount;
use crate::net::transport::Transport;
use crate::net::{Class, Fault, aws};
use crate::settings::{env, env_flag, initializer_env};

/// A metadata service is on the machine's own link, and nearly always answers at once or never.
pub(super) const METADATA_PATIENCE: Duration = Duration::from_secs(2);
/// For a second try, once the bucket has turned out not to be public.
pub(super) const LONG_PATIENCE: Duration = Duration::from_secs(8);
const DEFAULT_REGION: &str = "us-east-1";

type Pairs = HashMap<String, String>;

pub(crate) struct Session {
    pub store: Box<dyn ObjectStore>,
    pub access: Access,
    /// Where S3 said that the bucket is.
    pub region: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Signed,
    /// With a token that runs out, and that the store does not renew.
    Fleeting,
    Anonymous,
    /// The metadata service did not answer in time, and may yet.
    AnonymousForNow,
}

pub(crate) async fn sign_in(
    bucket: &Bucket,
    transport: Transport,
    region: Option<String>,
    patience: Duration,
) -> Result<Session, Fault> {
    let session = match bucket.cloud {
        Cloud::Amazon => amazon(&bucket.name, transport, region, patience).await,
        Cloud::Google => google(&bucket.name, transport, patience).await,
        Cloud::Azure => azure(bucket, transport, patience).await.map_err(Fault::from),
    };
    session.map_err(|fault| match fault.class {
        Class::Fatal => fault.error.within(format_args!("cannot open `{bucket}`")).into(),
        _ => fault,
    })
}

/// A server other than the cloud's own, or for Azure the account's.
pub(crate) fn endpoint(cloud: Cloud) -> Option<String> {
    let (found, scheme) = match cloud {
        Cloud::Amazon => {
            let named = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]
                .into_iter()
                .find_map(env);
            (
                initializer_env("ENDPOINT")
                    .or(named)
                    .or_else(|| aws_profile().remove("endpoint_url")),
                "https",
            )
        }
        Cloud::Google => (env("STORAGE_EMULATOR_HOST").or_else(|| env("GOOGLE_BASE_URL")), "http"),
        Cloud::Azure => {
            let named = ["AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"].into_iter().find_map(env);
            (named.or_else(|| connection_string().remove("blobendpoint")), "https")
        }
    };
    found.map(|text| {
        if text.contains("://") {
            text
        } else {
            format!("{scheme}://{text}")
        }
    })
}

/// The variables with this prefix that `object_store` has a key for. Its own `from_env` takes empty ones for set.
fn variables<K: std::str::FromStr>(prefix: &str) -> impl Iterator<Item = (K, String)> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    (names.filter(move |name| name.starts_with(prefix)))
        .filter_map(|name| Some((name.to_ascii_lowercase().parse().ok()?, env(&name)?)))
}

fn no_retries() -> RetryConfig {
    RetryConfig {
        max_retries: 0,
        ..RetryConfig::default()
    }
}

fn misconfigured(cause: object_store::Error) -> Error {
    Error::usage(cause.to_string()).with_hint("check the cloud's variables and credential files")
}

fn session(store: object_store::Result<impl ObjectStore>, access: Access) -> Result<Session> {
    Ok(Session {
        store: Box::new(store.map_err(misconfigured)?),
        access,
        region: None,
    })
}

async fn probe<T>(request: impl Future<Output = object_store::Result<T>>, patience: Duration) -> Access {
    match tokio::time::timeout(patience, request).await {
        Ok(Ok(_)) => Access::Signed,
        _ => Access::AnonymousForNow,
    }
}

fn aws_profile_name() -> String {
    env("AWS_PROFILE").unwrap_or_else(|| "default".to_owned())
}

/// The keys of the chosen profile, from the config file and then the credentials file.
fn aws_profile() -> Pairs {
    let name = aws_profile_name();
    let mut pairs = Pairs::new();
    for (variable, file) in [
        ("AWS_CONFIG_FILE", "config"),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
    ] {
        let path = env(variable).or_else(|| Some(format!("{}/.aws/{file}", env("HOME")?)));
        let Some(ini) = path.and_then(|path| Ini::load_from_file_noescape(path).ok()) else {
            continue;
        };
        let sections = [name.clone(), format!("profile {name}")]
            .into_iter()
            .filter_map(|name| ini.section(Some(name)));
        pairs.extend(
            sections
                .flat_map(|section| section.iter())
                .map(|(key, value)| (key.to_ascii_lowercase(), value.to_owned())),
        );
    }
    pairs
}

async fn amazon(
    bucket: &str,
    transport: Transport,
    moved_to: Option<String>,
    patience: Duration,
) -> Result<Session, Fault> {
    let mut builder = variables("AWS_").fold(AmazonS3Builder::new(), |builder, (key, value)| {
        builder.with_config(key, value)
    });
    let mut profile = aws_profile();
    let endpoint = endpoint(Cloud::Amazon);
    let profile_exists = !profile.is_empty();
    let region = (moved_to.clone().or_else(|| initializer_env("REGION")))
        .or_else(|| env("AWS_REGION").or_else(|| env("AWS_DEFAULT_REGION")))
        .or_else(|| profile.remove("region"));
    let signing_region = region.clone().unwrap_or_else(|| DEFAULT_REGION.to_owned());
    let is_unsigned = env_flag("AWS_SKIP_SIGNATURE") || env_flag("AWS_NO_SIGN_REQUEST");
    let mut given = vec![
        (S3::Region, region),
        (S3::S3Endpoint, endpoint.clone()),
        (S3::MetadataEndpoint, env("AWS_EC2_METADATA_SERVICE_ENDPOINT")),
        (S3::AccessKeyId, initializer_env("ACCESS_KEY_ID")),
        (S3::SecretAccessKey, initializer_env("SECRET_ACCESS_KEY")),
        (S3::RoleArn, env("AWS_ROLE_ARN").or_else(|| initializer_env("ROLE_ARN"))),
    ];
    let in_environment = ["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"]
        .into_iter()
        .find_map(env);
    if in_environment.or_else(|| initializer_env("ACCESS_KEY_ID")).is_none() && !is_unsigned {
        if let Some(name) = env("AWS_PROFILE").filter(|_| !profile_exists) {
            return Err(Error::usage(format!("the AWS profile `{name}` does not exist"))
                .with_hint("check AWS_PROFILE against `aws configure list-profiles`")
                .into());
        }
        let has_own_keys = profile.contains_key("aws_access_key_id") && !profile.contains_key("role_arn");
        if !has_own_keys && aws::INDIRECT_KEYS.iter().any(|key| profile.contains_key(*key)) {
            let keys = aws::of_profile(&aws_profile_name(), signing_region.clone(), &transport).await?;
            given.push((S3::AccessKeyId, Some(keys.key_id)));
            given.push((S3::SecretAccessKey, Some(keys.secret_key)));
            given.push((S3::Token, keys.token));
        } else {
            given.push((S3::AccessKeyId, profile.remove("aws_access_key_id")));
            given.push((S3::SecretAccessKey, profile.remove("aws_secret_access_key")));
            given.push((S3::Token, profile.remove("aws_session_token")));
        }
    }
    for (key, value) in given {
        builder = value
            .into_iter()
            .fold(builder, |builder, value| builder.with_config(key, value));
    }
    let checksums = (
        HeaderName::from_static("x-amz-checksum-mode"),
        HeaderValue::from_static("ENABLED"),
    );
    builder = builder
        .with_bucket_name(bucket)
        .with_client_options(ClientOptions::new().with_default_headers(HeaderMap::from_iter([checksums])))
        .with_allow_http(true)
        .with_retry(no_retries())
        .with_http_connector(transport.clone());
    let has = |key| builder.get_config_value(&key).is_some();
    let has_credentials = has(S3::AccessKeyId)
        || has(S3::SecretAccessKey)
        || (has(S3::WebIdentityTokenFile) && has(S3::RoleArn))
        || has(S3::ContainerCredentialsRelativeUri)
        || (has(S3::ContainerCredentialsFullUri) && has(S3::ContainerAuthorizationTokenFile));
    let may_probe = !env_flag("AWS_EC2_METADATA_DISABLED") && (endpoint.is_none() || has(S3::MetadataEndpoint));
    let mut access = Access::Anonymous;
    if !is_unsigned && (has_credentials || may_probe) {
        let signed = builder.clone().build().map_err(misconfigured)?;
        access = if has_credentials {
            Access::Signed
        } else {
            probe(signed.credentials().get_credential(), patience).await
        };
        // A web identity with no role of its own has taken ROLE_ARN already.
        let has_role = !has(S3::AccessKeyId) && has(S3::WebIdentityTokenFile) && env("AWS_ROLE_ARN").is_none();
        if let Some(role) = initializer_env("ROLE_ARN").filter(|_| access == Access::Signed && !has_role) {
            let keys = signed
                .credentials()
                .get_credential()
                .await
                .map_err(|cause| fault_of(&cause))?;
            let assumed = aws::assume(&role, &keys, signing_region, endpoint, &transport).await?;
            let store = builder.with_credentials(Arc::new(StaticCredentialProvider::new(assumed)));
            return Ok(Session {
                region: moved_to,
                ..session(store.build(), Access::Fleeting)?
            });
        }
        if access == Access::Signed {
            return Ok(Session {
                region: moved_to,
                ..session(Ok(signed), access)?
            });
        }
    }
    Ok(Session {
        region: moved_to,
        ..session(builder.with_skip_signature(true).build(), access)?
    })
}

async fn google(bucket: &str, transport: Transport, patience: Duration) -> Result<Session, Fault> {
    let mut builder = (variables("GOOGLE_").fold(GoogleCloudStorageBuilder::new(), |builder, (key, value)| {
        builder.with_config(key, value)
    }))
    .with_bucket_name(bucket)
    .with_retry(no_retries())
    .with_http_connector(transport.clone());
    let endpoint = endpoint(Cloud::Google);
    if let Some(endpoint) = &endpoint {
        builder = builder.with_base_url(endpoint.trim_end_matches('/'));
    }
    let named = [
        Google::ServiceAccount,
        Google::ServiceAccountKey,
        Google::ApplicationCredentials,
        Google::BearerToken,
    ];
    let has_credentials = named.iter().any(|key| builder.get_config_value(key).is_some());
    let login = env("HOME").map(|home| Path::new(&home).join(".config/gcloud/application_default_credentials.json"));
    let logged_in = login.as_ref().is_some_and(|path| path.exists());
    let mut access = Access::Anonymous;
    if !env_flag("GOOGLE_SKIP_SIGNATURE") && (has_credentials || endpoint.is_none()) {
        let named_file = builder
            .get_config_value(&Google::ApplicationCredentials)
            .map(PathBuf::from);
        let file = named_file.or(login.filter(|_| !has_credentials));
        let has_token = builder.get_config_value(&Google::BearerToken).is_some();
        if let Some(account) = file
            .filter(|_| !has_token)
            .map(|path| ExternalAccount::read(&path))
            .transpose()?
            .flatten()
        {
            let token = account.access_token(&transport).await?;
            return Ok(session(
                builder.with_config(Google::BearerToken, token).build(),
                Access::Fleeting,
            )?);
        }
        let signed = builder.clone().build().map_err(misconfigured)?;
        let is_known = has_credentials || logged_in;
        access = if is_known {
            Access::Signed
        } else {
            probe(signed.credentials().get_credential(), patience).await
        };
        if access == Access::Signed {
            return Ok(session(Ok(signed), access)?);
        }
    }
    Ok(session(builder.with_skip_signature(true).build(), access)?)
}

fn connection_string() -> Pairs {
    let text = env("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
    pairs
        .map(|(key, value)| (key.trim().to_ascii_lowercase(), value.to_owned()))
        .collect()
}

async fn azure(bucket: &Bucket, transport: Transport, patience: Duration) -> Result<Session> {
    let mut connection = connection_string();
    let endpoint = endpoint(Cloud::Azure);
    let account = connection
        .remove("accountname")
        .or_else(|| env("AZURE_STORAGE_ACCOUNT"));
    let in_other_cloud = (account.as_ref().zip(connection.get("endpointsuffix")))
        .map(|(account, suffix)| format!("https://{account}.blob.{suffix}"));
    let given = [
        (Azure::AccountName, account),
        (
            Azure::AccessKey,
            connection.remove("accountkey").or_else(|| env("AZURE_STORAGE_KEY")),
        ),
        (Azure::SasKey, connection.remove("sharedaccesssignature")),
        (Azure::UseEmulator, connection.remove("usedevelopmentstorage")),
        (Azure::Endpoint, endpoint.clone().or(in_other_cloud)),
        (Azure::MsiEndpoint, env("IDENTITY_ENDPOINT")),
    ];
    let mut builder = (given
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .chain(variables("AZURE_")))
    .fold(MicrosoftAzureBuilder::new(), |builder, (key, value)| {
        builder.with_config(key, value)
    })
    .with_container_name(&bucket.name)
    .with_allow_http(true)
    .with_retry(no_retries())
    .with_http_connector(transport);
    if let Some((account, domain)) = bucket.account_host.as_ref().and_then(|host| host.split_once('.')) {
        builder = builder.with_account(account);
        if endpoint.is_none() {
            // A data lake's files are blobs too.
            let domain = domain
                .strip_prefix("dfs.")
                .map_or_else(|| domain.to_owned(), |rest| format!("blob.{rest}"));
            builder = builder.with_endpoint(format!("https://{account}.{domain}"));
        }
    }
    let is_on = |key| {
        builder
            .get_config_value(&key)
            .is_some_and(|value| matches!(value.as_str(), "true" | "1"))
    };
    let emulated = is_on(Azure::UseEmulator);
    let by_cli = is_on(Azure::UseAzureCli);
    let unsigned = is_on(Azure::SkipSignature);
    if !emulated && builder.get_config_value(&Azure::AccountName).is_none() {
        if endpoint.is_none() {
            return Err(Error::usage("no storage account is named")
                .with_hint("set AZURE_STORAGE_ACCOUNT_NAME or AZURE_STORAGE_CONNECTION_STRING"));
        }
        // Only a shared key signs with the name.
        builder = builder.with_account("unnamed");
    }
    let named = [
        Azure::AccessKey,
        Azure::SasKey,
        Azure::Token,
        Azure::ClientSecret,
        Azure::FederatedTokenFile,
        Azure::MsiEndpoint,
    ];
    let has_credentials = emulated || by_cli || named.iter().any(|key| builder.get_config_value(key).is_some());
    let mut access = Access::Anonymous;
    if !unsigned && (has_credentials || endpoint.is_none()) {
        let signed = builder.clone().build().map_err(misconfigured)?;
        access = if has_credentials {
            Access::Signed
        } else {
            probe(signed.credentials().get_credential(), patience).await
        };
        if access == Access::Signed {
            return session(Ok(signed), access);
        }
    }
    session(builder.with_skip_signature(true).build(), access)
}
