//! Lists URLs and buckets, and gives the files of several sources names that do not collide.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use shardfeed_error::{Error, Kind, Result};
use shardfeed_manifest::{Digest, FileFormat};
use url::Url;

use super::manifest::local_manifest;
use crate::file::Naming;
use crate::net::{Bucket, Class, Object, odd_key};
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::data_files::{is_hidden, naming_by};
use crate::resolve::found::Found;
use crate::resolve::found::Group;
use crate::resolve::listing::Listing;
use crate::resolve::memo::{Fresh, Question};
use crate::resolve::pattern::{Globs, expand_braces, goes_deep, has_wildcard, split_folder};
use crate::{SourceFile, absolute_source, redact};

/// A source that names no file may be the prefix of a Megatron pair, or a URL of a folder of MDS.
pub(super) fn list(cx: &ListContext, sources: &[String]) -> Result<Listing> {
    let completed = || sources.iter().map(|source| cx.completed(source)).collect::<Vec<_>>();
    // Offline nothing shows that a URL is not there, and nor does it among several.
    if cx.fetcher.net.settings.offline || cx.selection.file_format.is_some_and(FileFormat::has_pieces) {
        return list_as_named(cx, &completed());
    }
    match list_as_named(cx, sources) {
        Err(error) if matches!(error.kind, Kind::Source | Kind::Usage) => match completed() {
            same if same == sources => Err(error),
            completed => list_as_named(cx, &completed),
        },
        listed => listed,
    }
}

/// A lone source may still turn out to be a manifest, once it is read.
fn list_as_named(cx: &ListContext, sources: &[String]) -> Result<Listing> {
    if let [source] = sources {
        if let Some(manifest) = local_manifest(source)? {
            return cx.manifest(manifest);
        }
        if let Some(manifest) = cx.remote_manifest(source)? {
            return cx.manifest(manifest);
        }
    }
    cx.arrange(cx.packed(cx.gather(sources)?)?)
}

impl ListContext<'_> {
    pub(super) fn gather(&self, sources: &[String]) -> Result<Found> {
        let mut groups = Vec::new();
        let mut names = Vec::new();
        for source in sources.iter().map(|source| absolute_source(source)) {
            if source.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("http")) {
                for url in expand_braces(&source)? {
                    groups.extend(self.groups_at(&Place::parse(&url)?)?);
                }
            } else {
                groups.extend(self.groups_at(&Place::parse(&source)?)?);
            }
            names.push(redact(&source));
        }
        let all_named = groups.iter().all(|group| group.all_named);
        let lone_folder = match &groups[..] {
            [group] if group.host.is_empty() && !all_named => Some(group.folder.clone()),
            _ => None,
        };
        let classes = groups.iter().flat_map(|group| group.classes.clone()).collect();
        let mut found = Found {
            all_named,
            classes,
            ..Found::new(names.join("\n"), merge(groups))
        };
        if let Some(folder) = lone_folder {
            self.apply_card(folder.as_ref(), &mut found)?;
        }
        Ok(found)
    }

    fn groups_at(&self, place: &Place) -> Result<Vec<Group>> {
        match place {
            Place::Http(url) => Ok(vec![url_group(url)?]),
            Place::Object(bucket, key) => Ok(vec![self.objects(bucket, key)?]),
            Place::Path(path) => self.local(path),
            Place::Hub(..) => Err(Error::panicked("listing a source")),
        }
    }

    fn objects(&self, bucket: &Bucket, key: &str) -> Result<Group> {
        let glob = (has_wildcard(key) || key.contains('{')).then(|| split_folder(key));
        let (folder, deep) = glob.map_or((key.trim_end_matches('/'), true), |(folder, rest)| {
            (folder, goes_deep(rest))
        });
        let may_be_object = glob.is_none() && !key.is_empty() && !key.ends_with('/');
        let place = Place::Object(bucket.clone(), folder.to_owned());
        let topic = [if deep { "deep" } else { "flat" }];
        let mut objects = self.remembered(&Question::new(&place, &topic, Fresh::Briefly), async |retries| {
            let listed = self.fetcher.clouds.list(bucket, folder, deep, retries).await;
            // A bucket may let anyone read an object and nobody list it.
            if may_be_object
                && listed
                    .as_ref()
                    .map_or_else(|fault| fault.class == Class::Refused, Vec::is_empty)
            {
                match self.fetcher.clouds.head(bucket, key, retries).await {
                    Ok(object) => return Ok(vec![object]),
                    Err(fault) if listed.is_ok() => return Err(fault),
                    Err(_) => {}
                }
            }
            listed
        })?;
        let is_object = matches!(&objects[..], [object] if object.key == key);
        let folder = if is_object {
            key.rsplit_once('/').unwrap_or_default().0
        } else {
            folder
        };
        // Consoles mark a folder with an empty object.
        objects.retain(|object| is_object || object.size > 0 || FileFormat::from_name(&object.key).is_some());
        let odd = objects.extract_if(.., |object| odd_key(&object.key).is_some());
        let odd: Vec<String> = odd.filter_map(|object| odd_key(&object.key)).collect();
        let why = "a key with `//`, `/./`, `/../` or a control character cannot be read; copy it to a plain key";
        self.decisions.tell_left_out(odd.iter().map(String::as_str), why);
        let naming = if is_object {
            Naming::Exact
        } else {
            glob.map_or(Naming::Found, |(_, rest)| naming_by(rest))
        };
        let file = |Object { key, size, version }: Object| {
            let name = key.strip_prefix(folder)?.trim_start_matches('/').to_owned();
            let place = Place::Object(bucket.clone(), key);
            (!name.is_empty()).then(|| SourceFile {
                size: Some(size),
                version: Some(version),
                naming,
                ..SourceFile::new(name, Some(place))
            })
        };
        let mut files: Vec<SourceFile> = objects.into_iter().filter_map(file).collect();
        if let Some((_, rest)) = glob {
            let globs = Globs::new([rest])?;
            files.retain(|file| globs.matches(&file.name) && (is_hidden(rest) || !is_hidden(&file.name)));
        }
        if files.is_empty() {
            return Err(
                Error::source(format!("no data file is at `{bucket}/{key}`")).with_hint("check the prefix or glob")
            );
        }
        Ok(Group {
            host: bucket.name.clone(),
            folder: folder.to_owned(),
            files,
            all_named: is_object || glob.is_some(),
            ..Group::default()
        })
    }
}

fn url_group(url: &Url) -> Result<Group> {
    let place = Place::Http(url.clone());
    let path = percent_decode_str(url.path()).decode_utf8_lossy();
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    if url.path().contains('*') || (name.is_empty() && url.query().is_none()) {
        return Err(
            Error::usage(format!("`{place}` does not name a file, and HTTP cannot list a folder"))
                .with_hint("name the files, with braces if there are many: part-{000..127}.jsonl.gz"),
        );
    }
    let host = [
        url.host_str().map(str::to_owned),
        url.port().map(|port| port.to_string()),
    ];
    let host = host.into_iter().flatten().collect::<Vec<_>>().join("_");
    let file = SourceFile::new(if name.is_empty() { "data" } else { name }, Some(place));
    Ok(Group {
        host,
        folder: folder.to_owned(),
        files: vec![file],
        all_named: true,
        ..Group::default()
    })
}

/// Names each file by its path below the folder that all have in common, and by more where that is not enough.
fn merge(groups: Vec<Group>) -> Vec<SourceFile> {
    fn parts(folder: &str) -> impl Iterator<Item = &str> {
        folder.split('/').filter(|part| !matches!(*part, "" | "." | ".."))
    }
    let first = groups.first().map(|group| group.folder.clone()).unwrap_or_default();
    let shared_with_first = |group: &Group| {
        parts(&first)
            .zip(parts(&group.folder))
            .take_while(|(a, b)| a == b)
            .count()
    };
    let common = groups.iter().map(shared_with_first).min().unwrap_or_default();
    let mut files = Vec::new();
    let mut seen = HashSet::new();
    for group in groups {
        let below: String = parts(&group.folder).skip(common).flat_map(|part| [part, "/"]).collect();
        for file in group.files.into_iter().filter(|file| seen.insert(file.origin_key())) {
            files.push((
                group.host.clone(),
                SourceFile {
                    name: format!("{below}{}", file.name),
                    ..file
                },
            ));
        }
    }
    let mut hosts = HashMap::<String, Vec<String>>::new();
    for (host, file) in &files {
        hosts.entry(file.name.clone()).or_default().push(host.clone());
    }
    let distinct = |(host, mut file): (String, SourceFile)| {
        let rivals = &hosts[&file.name];
        if rivals.len() > 1 {
            let by_host =
                !host.is_empty() && rivals.len() < 1000 && rivals.iter().filter(|rival| **rival == host).count() == 1;
            let identity = || Digest::of(file.origin.as_ref().map(Place::identity).unwrap_or_default().as_bytes());
            file.name = format!(
                "{}/{}",
                if by_host { host } else { format!("{:.12}", identity()) },
                file.name
            );
        }
        file
    };
    files.into_iter().map(distinct).collect()
}
