//! A mix file, or the manifest that pins one: several sources, each with options of its own, and their weights.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shardfeed_error::{Error, IoContext, Result};
use shardfeed_fetch::absolute_source;
use shardfeed_manifest::{FileFormat, MAX_MANIFEST_BYTES, Manifest, MixOutline, MixPlan, RowSlice};

use super::mix_toml::{self, Member};
use super::opening::Request;
use super::options::{CACHE_OPTIONS, DATASET_OPTIONS, Options, RANK_OPTIONS};
use super::tokenizer_files::TokenizerFiles;

/// The key that tells either kind is well within this.
const HEAD_BYTES: u64 = 64 << 10;
/// A reader that knows no mixtures then asks to be upgraded, and does not take the file for data.
const PINNED_KIND: &str = "shardfeed-manifest";
const PINNED_VERSION: u64 = 2;

#[derive(Clone)]
pub struct MixFile {
    pub plan: MixPlan,
    pub(crate) members: Vec<Member>,
}

#[derive(Serialize, Deserialize)]
struct Pinned<M> {
    kind: String,
    version: u64,
    mix: MixPlan,
    sources: Vec<PinnedSource<M>>,
}

#[derive(Serialize, Deserialize)]
struct PinnedSource<M> {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    split: Option<String>,
    /// Their values are in the manifest, or may be secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    own_options: Vec<String>,
    manifest: M,
}

/// Whether `head`, which may be cut short, is a manifest's with `mix` among its outermost keys.
fn is_pinned(head: &[u8]) -> bool {
    struct FindMix<'a>(&'a mut bool);
    impl<'de> serde::de::Visitor<'de> for FindMix<'_> {
        type Value = ();

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
            while let Some(key) = map.next_key::<String>()? {
                *self.0 |= key == "mix";
                map.next_value::<serde::de::IgnoredAny>()?;
            }
            Ok(())
        }
    }
    let mut found = false;
    let mut json = serde_json::Deserializer::from_slice(without_bom(head));
    let _ = serde::Deserializer::deserialize_map(&mut json, FindMix(&mut found));
    found && Manifest::is_manifest(head)
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

impl MixFile {
    /// Whether a file of this name, which begins so, is one.
    pub(crate) fn is_one(name: &str, head: &[u8]) -> bool {
        is_pinned(head) || FileFormat::from_name(name).is_none() && mix_toml::has_kind(without_bom(head))
    }

    /// The one in `sources`, if they are one local file that holds one.
    pub fn local(sources: &[String]) -> Result<Option<Self>> {
        let [source] = sources else { return Ok(None) };
        let source = absolute_source(source);
        let path = Path::new(&source);
        // One that cannot be read fails with its own error when it is listed.
        let Some(Ok(mut file)) = (path.is_absolute() && path.is_file()).then(|| File::open(path)) else {
            return Ok(None);
        };
        let mut text = Vec::new();
        let head = (&mut file).take(HEAD_BYTES).read_to_end(&mut text);
        if head.is_err() || !Self::is_one(&source, &text) {
            return Ok(None);
        }
        file.take(MAX_MANIFEST_BYTES)
            .read_to_end(&mut text)
            .doing("read", path)?;
        Self::parse(&text, &source).map(Some)
    }

    /// Relative names in it are relative to `location`, a path or a URL.
    pub(crate) fn parse(text: &[u8], location: &str) -> Result<Self> {
        let parse = || {
            if text.len() as u64 > MAX_MANIFEST_BYTES {
                let limit = MAX_MANIFEST_BYTES >> 20;
                return Err(Error::unreadable(format!("it is larger than the limit of {limit} MiB")));
            }
            let (plan, members) = if is_pinned(&text[..text.len().min(HEAD_BYTES as usize)]) {
                parse_pinned(without_bom(text))?
            } else {
                mix_toml::parse(without_bom(text), location)?
            };
            for split in members.iter().filter_map(|member| member.split.as_deref()) {
                RowSlice::parse(split)?;
            }
            Ok(Self { plan, members })
        };
        parse().map_err(|error| error.within(format_args!("`{}`", shardfeed_fetch::redact(location))))
    }

    /// The manifest that pins it. `manifests` has one for each source.
    pub fn to_json(&self, manifests: &[Manifest]) -> String {
        let source = |(member, manifest): (&Member, _)| PinnedSource {
            split: member.split.clone(),
            own_options: member.own_options.clone(),
            manifest,
        };
        let pinned = Pinned {
            kind: PINNED_KIND.to_owned(),
            version: PINNED_VERSION,
            mix: self.plan.clone(),
            sources: self.members.iter().zip(manifests).map(source).collect(),
        };
        serde_json::to_string_pretty(&pinned).expect("a manifest has only string keys") + "\n"
    }

    pub fn outline(&self) -> MixOutline {
        MixOutline {
            plan: self.plan.clone(),
            splits: self.members.iter().map(|member| member.split.clone()).collect(),
        }
    }

    /// One for each source, whose own options win over those that are `asked` for. The file's other options may only
    /// be repeated.
    pub fn requests(&self, asked: &Request) -> Result<Vec<Request>> {
        let mut given = asked.options.clone();
        given.make_paths_absolute();
        let request = |member: &Member| {
            let has_tokenizer = member.own_options.iter().any(|name| name == "tokenizer");
            let mut common = given.clone();
            member.own_options.iter().for_each(|name| common.remove(name));
            let mut options = member.options.clone();
            if !has_tokenizer
                && !asked.tokenizer_files.is_empty()
                && let Some(path) = options.text("tokenizer").filter(|name| Path::new(name).is_absolute())
            {
                // One that is named is compared once it has been fetched.
                asked
                    .tokenizer_files
                    .require_vocabulary_of(&TokenizerFiles::read(Path::new(path))?, path)?;
                options.remove("tokenizer");
            }
            require_repeated(&common, &options)?;
            for table in [DATASET_OPTIONS, CACHE_OPTIONS, RANK_OPTIONS] {
                options.inherit(&common, table);
            }
            let split = member.split.as_deref().unwrap_or(&asked.split);
            Ok(Request {
                sources: member.sources.clone(),
                options,
                manifest: member.manifest.clone(),
                tokenizer_files: if has_tokenizer {
                    TokenizerFiles::default()
                } else {
                    asked.tokenizer_files.clone()
                },
                split: RowSlice::parse(split)?.0.to_owned(),
                columns: asked.columns.clone(),
            })
        };
        self.members.iter().map(request).collect()
    }
}

fn require_repeated(asked: &Options, written: &Options) -> Result<()> {
    let differs = |name: &&str| asked.has(name) && written.has(name) && asked.all(name) != written.all(name);
    let Some(name) = DATASET_OPTIONS.iter().map(|option| option.name).find(differs) else {
        return Ok(());
    };
    let [ours, theirs] = [asked, written].map(|options| shardfeed_fetch::redact(&options.all(name).join(", ")));
    Err(Error::usage(format!(
        "{name} is `{ours:.200}` here, and the mix file has `{theirs:.200}`"
    ))
    .with_hint("leave it out, or change the file's [options]"))
}

fn parse_pinned(text: &[u8]) -> Result<(MixPlan, Vec<Member>)> {
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::unreadable(format!("not a valid manifest of a mixture: {cause}"))
            .with_hint("write it again with `shardfeed prefetch MIX.toml -o FILE`")
    };
    let pinned: Pinned<&RawValue> = serde_json::from_slice(text).map_err(|cause| damaged(&cause))?;
    if pinned.version > PINNED_VERSION {
        let version = pinned.version;
        return Err(Error::unreadable(format!(
            "the manifest has version {version}, and this shardfeed reads up to {PINNED_VERSION}"
        ))
        .with_hint("upgrade shardfeed"));
    }
    if !(1..=MixPlan::MAX_SOURCES).contains(&pinned.sources.len()) || pinned.mix.names.len() != pinned.sources.len() {
        return Err(damaged(&"its names do not match its sources"));
    }
    let member = |source: PinnedSource<&RawValue>| {
        Ok(Member {
            manifest: Some(Manifest::parse(source.manifest.get().as_bytes())?),
            split: source.split,
            own_options: source.own_options,
            ..Member::default()
        })
    };
    Ok((
        pinned.mix,
        pinned.sources.into_iter().map(member).collect::<Result<_>>()?,
    ))
}

/// A mix file stands for all of a Loader's sources, so it cannot be one of them.
pub fn only_mix_file(
    requests: &[Request],
    read: impl Fn(&Request) -> Result<Option<MixFile>>,
) -> Result<Option<MixFile>> {
    let [only] = requests else {
        for request in requests {
            if read(request)?.is_some() {
                return Err(MixPlan::nested());
            }
        }
        return Ok(None);
    };
    read(only)
}
