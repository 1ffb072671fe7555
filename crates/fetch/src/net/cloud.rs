//! S3, Google Cloud Storage and Azure. `object_store` signs and parses; our client sends, waits and retries.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use http::HeaderMap;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};

use crate::net::bucket::{Bucket, Cloud};
use crate::net::credentials::{Access, Session};
use crate::net::fault::fault_of;
use crate::net::transport::Transport;
use crate::net::{Fault, Net, Reply, Stated, credentials, header, odd_key};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Object {
    pub key: String,
    pub size: u64,
    pub version: String,
}

pub(crate) struct Clouds {
    net: Arc<Net>,
    sessions: tokio::sync::Mutex<HashMap<Bucket, Arc<Session>>>,
}

impl Bucket {
    /// What tells this bucket from one of the same name on another server.
    pub(crate) fn endpoint(&self) -> String {
        credentials::endpoint(self.cloud).unwrap_or_default()
    }
}

impl From<ObjectMeta> for Object {
    fn from(meta: ObjectMeta) -> Self {
        // Azure quotes an ETag in a header and not in a listing.
        let version = meta.e_tag.map_or_else(
            || meta.last_modified.to_string(),
            |tag| tag.trim_matches('"').to_owned(),
        );
        Self {
            key: meta.location.into(),
            size: meta.size,
            version,
        }
    }
}

fn path_of(key: &str) -> Result<Path> {
    Path::parse(key).map_err(|cause| Error::usage(format!("`{key}` cannot be an object's name: {cause}")))
}

impl Clouds {
    pub(crate) fn new(net: Arc<Net>) -> Self {
        Self {
            net,
            sessions: Default::default(),
        }
    }

    /// False also while someone is signing in.
    pub(crate) fn is_signed_in(&self, bucket: &Bucket) -> bool {
        let access = self
            .sessions
            .try_lock()
            .ok()
            .and_then(|sessions| Some(sessions.get(bucket)?.access));
        matches!(access, Some(Access::Signed | Access::Fleeting))
    }

    pub(crate) async fn open(&self, bucket: &Bucket, key: &str, range: Option<Range<u64>>) -> Result<Reply, Fault> {
        let path = path_of(key)?;
        let options = GetOptions {
            range: range.clone().map(Into::into),
            ..Default::default()
        };
        let got = self
            .call(bucket, async |store| store.get_opts(&path, options.clone()).await)
            .await?;
        let range = range.map(|_| got.range.clone());
        let object = Object::from(got.meta.clone());
        let headers = got.extensions.get::<HeaderMap>().cloned().unwrap_or_default();
        let mut stated = Stated::of(&headers, got.range == (0..object.size));
        if stated.is_none() && bucket.cloud == Cloud::Amazon {
            if got.range.start == 0 && got.range.end < object.size {
                stated = self.stated_for_whole(bucket, &path, &object).await;
            }
            stated = stated.or_else(|| Stated::of_etag(&headers));
        }
        let body = got.into_stream().map_err(|cause| fault_of(&cause)).boxed();
        let mut reply = Reply::new(range, Some(object.size), Some(object.version), body);
        reply.stated = stated;
        Ok(reply)
    }

    /// S3 states no checksum with a range.
    async fn stated_for_whole(&self, bucket: &Bucket, path: &Path, object: &Object) -> Option<Stated> {
        let options = GetOptions {
            head: true,
            ..Default::default()
        };
        let got = self
            .call(bucket, async |store| store.get_opts(path, options.clone()).await)
            .await
            .ok()?;
        Stated::of(got.extensions.get()?, true).filter(|_| Object::from(got.meta).version == object.version)
    }

    pub(crate) async fn head(&self, bucket: &Bucket, key: &str, retries: u32) -> Result<Object, Fault> {
        let path = path_of(key)?;
        let options = GetOptions {
            head: true,
            ..Default::default()
        };
        let head = async || {
            self.call(bucket, async |store| store.get_opts(&path, options.clone()).await)
                .await
        };
        Ok(self
            .net
            .retrying(&format!("{bucket}/{key}"), retries, head)
            .await?
            .meta
            .into())
    }

    /// The objects in a folder, and with `deep` those in its subfolders too.
    pub(crate) async fn list(
        &self,
        bucket: &Bucket,
        folder: &str,
        deep: bool,
        retries: u32,
    ) -> Result<Vec<Object>, Fault> {
        let path = path_of(folder)?;
        let mut found = Vec::<ObjectMeta>::new();
        let mut list = async |store: &dyn ObjectStore| {
            if !deep {
                found = store.list_with_delimiter(Some(&path)).await?.objects;
                return Ok(());
            }
            // A second try goes on from the last page of the first.
            while found.pop_if(|meta| odd_key(meta.location.as_ref()).is_some()).is_some() {}
            let mut rest = match found.last() {
                Some(last) => store.list_with_offset(Some(&path), &last.location),
                None => store.list(Some(&path)),
            };
            while let Some(meta) = rest.try_next().await? {
                found.push(meta);
            }
            Ok(())
        };
        let place = format!("{bucket}/{folder}");
        self.net
            .retrying(&place, retries, async || self.call(bucket, &mut list).await)
            .await?;
        Ok(found.into_iter().map(Object::from).collect())
    }

    /// Makes a call, and makes it again if the bucket is in another region or the credentials have run out.
    async fn call<T>(
        &self,
        bucket: &Bucket,
        mut call: impl AsyncFnMut(&dyn ObjectStore) -> object_store::Result<T>,
    ) -> Result<T, Fault> {
        let session = self.session(bucket, None).await?;
        let fault = match call(&*session.store).await {
            Ok(value) => return Ok(value),
            Err(cause) => fault_of(&cause),
        };
        let moved = fault
            .answer
            .as_ref()
            .filter(|answer| matches!(answer.status.as_u16(), 301 | 307 | 400));
        let region = (moved.and_then(|answer| header(&answer.headers, "x-amz-bucket-region")))
            .filter(|region| region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'));
        let may_sign_in = matches!(session.access, Access::Fleeting | Access::AnonymousForNow)
            && matches!(fault.status(), Some(401 | 403));
        if region.is_none() && !has_expired(&fault) && !may_sign_in {
            return Err(explain(fault, bucket, &session));
        }
        let region = region.map(str::to_owned).or_else(|| session.region.clone());
        let renewed = self.session(bucket, Some((&session, region))).await?;
        call(&*renewed.store)
            .await
            .map_err(|cause| explain(fault_of(&cause), bucket, &renewed))
    }

    async fn session(
        &self,
        bucket: &Bucket,
        stale: Option<(&Arc<Session>, Option<String>)>,
    ) -> Result<Arc<Session>, Fault> {
        let mut sessions = self.sessions.lock().await;
        if let Some(session) = sessions.get(bucket)
            && stale.as_ref().is_none_or(|(stale, _)| !Arc::ptr_eq(stale, session))
        {
            return Ok(session.clone());
        }
        let transport = Transport {
            net: self.net.clone(),
            cloud: bucket.cloud,
        };
        let was_slow = stale
            .as_ref()
            .is_some_and(|(stale, _)| stale.access == Access::AnonymousForNow);
        let patience = if was_slow {
            credentials::LONG_PATIENCE
        } else {
            credentials::METADATA_PATIENCE
        };
        let region = stale.and_then(|(_, region)| region);
        let session = Arc::new(credentials::sign_in(bucket, transport, region, patience).await?);
        sessions.insert(bucket.clone(), session.clone());
        Ok(session)
    }
}

fn has_expired(fault: &Fault) -> bool {
    fault
        .code()
        .is_some_and(|code| code.contains("Expired") || code == "TokenRefreshRequired")
}

fn explain(mut fault: Fault, bucket: &Bucket, session: &Session) -> Fault {
    let variables = [
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_STORAGE_CONNECTION_STRING",
    ][bucket.cloud as usize];
    if has_expired(&fault) {
        fault.error = fault.error.within("the credentials have expired");
        return fault.with_hint(format!("renew {variables}, and run again; what has arrived is kept"));
    }
    match fault.status() {
        Some(401 | 403) if matches!(session.access, Access::Anonymous | Access::AnonymousForNow) => fault.with_hint(
            format!("no credentials were found, and the bucket is not public; set {variables}"),
        ),
        Some(401 | 403) => fault.with_hint(format!("check {variables}, and that they may list and read the bucket")),
        Some(404) => fault.with_hint("check the names of the bucket and the object"),
        _ => fault,
    }
}
