//! A fake Hugging Face Hub, with a second origin that serves its LFS files at signed URLs.

use std::collections::HashMap;
use std::io;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::files::reply_with_file;
use crate::http::{Reply, Request, decode, form_values};
use crate::repo::{Commit, Repo, tree};
use crate::{Access, Server, Upload};

const QUOTA: u64 = 3000;

#[derive(Debug)]
struct State {
    repos: HashMap<String, Repo>,
    page_size: usize,
    cdn_url: String,
    /// Signatures that are still good.
    signed: HashMap<String, Grant>,
    calls: u64,
}

#[derive(Debug)]
struct Grant {
    sha256: String,
    path: PathBuf,
    /// The `Range` that `/resolve` was asked for. Like the Hub's, the signature then opens no other.
    range: Option<String>,
}

/// Dereferences to the server at `HF_ENDPOINT`.
#[derive(Debug)]
pub struct Hub {
    api: Server,
    cdn: Server,
    state: Arc<Mutex<State>>,
}

impl Hub {
    /// The one token that opens gated and private repositories.
    pub const TOKEN: &str = "hf_testkitApprovedToken";

    pub fn start() -> io::Result<Self> {
        let (repos, signed) = Default::default();
        let state = Arc::new(Mutex::new(State {
            repos,
            page_size: 1000,
            cdn_url: String::new(),
            signed,
            calls: 0,
        }));
        let for_api = state.clone();
        let for_cdn = state.clone();
        let cdn = Server::start(move |request| for_cdn.lock().download(request))?;
        state.lock().cdn_url = cdn.url();
        Ok(Self {
            api: Server::start(move |request| for_api.lock().answer(request))?,
            cdn,
            state,
        })
    }

    pub fn cdn(&self) -> &Server {
        &self.cdn
    }

    /// Returns the commit's id.
    pub fn upload(&self, upload: Upload) -> io::Result<String> {
        self.state
            .lock()
            .repos
            .entry(upload.repo.clone())
            .or_default()
            .commit(upload)
    }

    pub fn set_page_size(&self, entries: usize) {
        self.state.lock().page_size = entries.max(1);
    }

    /// Every URL signed so far gets 403 from now on.
    pub fn expire_signatures(&self) {
        self.state.lock().signed.clear();
    }
}

impl Deref for Hub {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.api
    }
}

/// `[/api][/datasets|/models]/[ORG/]NAME[/VERB/REVISION[/PATH]]`
struct Route {
    repo: String,
    verb: String,
    revision: String,
    path: String,
}

impl Route {
    fn parse(request: &Request) -> Self {
        let path = request.encoded_path();
        let (kind, rest) = match ["/api/datasets/", "/datasets/"]
            .iter()
            .find_map(|prefix| path.strip_prefix(prefix))
        {
            Some(rest) => ("datasets", rest),
            None => (
                "models",
                path.strip_prefix("/api/models").unwrap_or(path).trim_start_matches('/'),
            ),
        };
        let parts: Vec<String> = rest.split('/').map(decode).collect();
        let is_verb = |part: &String| ["revision", "tree", "paths-info", "resolve"].contains(&part.as_str());
        let (name, rest) = parts.split_at(if parts.get(1).is_none_or(is_verb) { 1 } else { 2 });
        Self {
            repo: format!("{kind}/{}", name.join("/")),
            verb: rest.first().map_or("revision", String::as_str).to_owned(),
            revision: rest.get(1).map_or("main", String::as_str).to_owned(),
            path: rest.get(2..).unwrap_or_default().join("/"),
        }
    }
}

fn refusal(status: u16, code: &str, message: &str) -> Reply {
    Reply::json(status, &json!({"error": message}))
        .with("X-Error-Code", code)
        .with("X-Error-Message", message)
}

impl State {
    fn answer(&mut self, request: &Request) -> Reply {
        let route = Route::parse(request);
        let bucket = if route.verb == "resolve" { "resolvers" } else { "api" };
        self.calls += 1;
        self.route(request, &route)
            .with(
                "RateLimit",
                format!("\"{bucket}\";r={};t=300", QUOTA - self.calls % QUOTA),
            )
            .with(
                "RateLimit-Policy",
                format!("\"fixed window\";\"{bucket}\";q={QUOTA};w=300"),
            )
    }

    fn route(&mut self, request: &Request, route: &Route) -> Reply {
        let token = request
            .header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "));
        let approved = token == Some(Hub::TOKEN);
        let Some(repo) = self
            .repos
            .get(&route.repo)
            .filter(|repo| approved || repo.access != Access::Private)
        else {
            return match token {
                Some(_) => refusal(404, "RepoNotFound", "Repository not found"),
                None => refusal(401, "", "Invalid username or password.").without("X-Error-Code"),
            };
        };
        let Some((id, commit)) = repo.find(&route.revision) else {
            return refusal(404, "RevisionNotFound", "Invalid rev id");
        };
        let barred = repo.access == Access::Gated && !approved;
        let no_entry = || refusal(404, "EntryNotFound", "Entry not found").with("X-Repo-Commit", id);
        match route.verb.as_str() {
            "revision" => Reply::json(200, &describe(route, repo.access, id, commit)),
            "tree" => {
                let recursive = request
                    .query("recursive")
                    .is_some_and(|value| matches!(&*value, "true" | "True" | "1"));
                let entries = tree(commit, &route.path, recursive, barred);
                entries.map_or_else(no_entry, |entries| page(request, &entries, recursive, self.page_size))
            }
            "paths-info" => {
                let names = form_values(&request.body, "paths");
                Reply::json(
                    200,
                    &names
                        .filter_map(|name| Some(commit.get(&name)?.entry(&name, barred)))
                        .collect(),
                )
            }
            "resolve" if barred && route.path != "README.md" => refusal(
                if token.is_some() { 403 } else { 401 },
                "GatedRepo",
                "Access to this repo is restricted.",
            ),
            "resolve" => {
                let Some(file) = commit.get(&route.path) else {
                    return no_entry();
                };
                let Some(sha256) = &file.lfs_sha256 else {
                    return reply_with_file(request, &file.path, Some(&file.oid)).with("X-Repo-Commit", id);
                };
                let signature = format!("SIGNED{:08}", self.calls);
                let location = format!("{}/lfs/{sha256}?Expires=4102444800&Signature={signature}", self.cdn_url);
                let range = request.header("range").map(str::to_owned);
                self.signed.insert(
                    signature,
                    Grant {
                        sha256: sha256.clone(),
                        path: file.path.clone(),
                        range,
                    },
                );
                Reply::new(302, "")
                    .with("Location", location)
                    .with("X-Repo-Commit", id)
                    .with("X-Linked-Etag", format!("\"{sha256}\""))
                    .with("X-Linked-Size", file.size)
            }
            _ => Reply::new(404, "no such route"),
        }
    }

    fn download(&self, request: &Request) -> Reply {
        match request
            .query("Signature")
            .and_then(|signature| self.signed.get(&signature))
        {
            Some(Grant { range: Some(range), .. }) if request.header("range") != Some(range) => Reply::new(
                403,
                "<Error><Code>AccessDenied</Code><Message>Invalid range</Message></Error>",
            ),
            Some(Grant { sha256, path, .. }) => reply_with_file(request, path, Some(sha256)),
            None => Reply::new(
                403,
                "<Error><Code>AccessDenied</Code><Message>Request has expired</Message></Error>",
            ),
        }
    }
}

fn describe(route: &Route, access: Access, id: &str, commit: &Commit) -> Value {
    json!({
        "id": route.repo.split_once('/').map(|(_, name)| name),
        "sha": id,
        "private": access == Access::Private,
        "gated": if access == Access::Gated { json!("manual") } else { json!(false) },
        "disabled": false,
        "tags": [],
        "siblings": commit.keys().map(|name| json!({"rfilename": name})).collect::<Value>(),
    })
}

fn page(request: &Request, entries: &[Value], recursive: bool, size: usize) -> Reply {
    let start = request
        .query("cursor")
        .and_then(|cursor| cursor.parse().ok())
        .unwrap_or(0);
    let reply = Reply::json(200, &entries.iter().skip(start).take(size).cloned().collect());
    if start + size >= entries.len() {
        return reply;
    }
    let host = request.header("host").unwrap_or_default();
    let path = request.encoded_path();
    let next = start + size;
    reply.with(
        "Link",
        format!("<http://{host}{path}?recursive={recursive}&limit={size}&cursor={next}>; rel=\"next\""),
    )
}
