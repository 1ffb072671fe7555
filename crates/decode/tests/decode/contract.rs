//! What the crate promises to whoever drives it.

use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::AtomicU64;

use shardfeed_decode::{Input, TokenizerConfig, check, eos_id};
use shardfeed_error::{Cancel, Error, Kind, Result};
use shardfeed_manifest::Recipe;

use crate::{POOL, count, decode, download, samples};

/// Gives `bytes`, and then whatever `then` says.
struct Then<'a, F> {
    bytes: &'a [u8],
    then: F,
}

impl<F: FnMut(&mut [u8]) -> Result<usize>> Read for Then<'_, F> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.bytes.is_empty() {
            Ok((self.then)(out)?)
        } else {
            self.bytes.read(out)
        }
    }
}

impl<F: FnMut(&mut [u8]) -> Result<usize> + Send> Input for Then<'_, F> {
    fn whole(&mut self) -> Result<File> {
        Err((self.then)(&mut []).expect_err("only failing downloads are asked for the whole file"))
    }
}

#[test]
fn counting_finds_what_decoding_does_and_reports_every_byte() {
    for (name, bytes) in samples::all(25_000) {
        let (counts, blocks) = decode(name, &bytes, &Recipe::default()).unwrap();
        assert_eq!(counts.rows, 25_000, "{name}");
        assert!(blocks.len() > 1, "{name} should span several blocks");
        let progress = AtomicU64::new(0);
        assert_eq!(
            count(name, &mut download(&bytes), &progress, &Cancel::default()).unwrap(),
            counts,
            "{name}"
        );
        assert_eq!(progress.into_inner(), bytes.len() as u64, "{name}");
    }
}

#[test]
fn every_format_reads_the_same_under_every_codec() {
    for (name, bytes) in samples::all(20) {
        let plain = decode(name, &bytes, &Recipe::default()).unwrap();
        for packed in samples::compressed(&bytes).unwrap() {
            assert_eq!(decode(name, &packed, &Recipe::default()).unwrap(), plain, "{name}");
        }
    }
}

#[test]
fn an_error_of_the_download_comes_back_unchanged() {
    let failure = Error::integrity("the digest differs");
    for (name, bytes) in samples::all(1500) {
        for packed in samples::compressed(&bytes).unwrap().iter().chain([&bytes]) {
            let mut cut = Then {
                bytes: &packed[..packed.len() * 9 / 10],
                then: |_: &mut [u8]| Err(failure.clone()),
            };
            assert_eq!(
                count(name, &mut cut, &AtomicU64::new(0), &Cancel::default()),
                Err(failure.clone()),
                "{name}"
            );
        }
    }
}

#[test]
fn cancelling_stops_a_file_that_never_ends() {
    let cancel = Cancel::default();
    let mut given = 0;
    let then = |out: &mut [u8]| {
        given += out.len();
        if given > 5 << 20 {
            cancel.cancel();
        }
        out.iter_mut()
            .enumerate()
            .for_each(|(at, byte)| *byte = if at % 80 == 0 { b'\n' } else { b'a' });
        Ok(out.len())
    };
    let outcome = count("a.txt", &mut Then { bytes: b"a", then }, &AtomicU64::new(0), &cancel);
    assert_eq!(outcome.unwrap_err(), cancel.check().unwrap_err());
}

#[test]
fn a_check_passes_whole_files_and_refuses_cut_ones() {
    let check = |name, bytes: &[u8]| {
        check(
            name,
            &Default::default(),
            &mut download(bytes),
            &POOL,
            &Cancel::default(),
        )
    };
    check("model.bin", b"\x01\x02 of no known format").unwrap();
    for (name, bytes) in samples::all(20) {
        check(name, &bytes).unwrap();
        for packed in samples::compressed(&bytes).unwrap() {
            check(name, &packed).unwrap();
            assert_eq!(
                check(name, &packed[..packed.len() - 3]).unwrap_err().kind,
                Kind::Unreadable,
                "{name}"
            );
        }
        // A line of a TSV file may end anywhere in its last cell.
        if name != "a.tsv" {
            assert_eq!(
                check(name, &bytes[..(bytes.len() * 6 / 10) | 1]).unwrap_err().kind,
                Kind::Unreadable,
                "{name}"
            );
        }
        assert!(
            check(name, b"<!DOCTYPE html><p>Log in")
                .unwrap_err()
                .message
                .contains("HTML"),
            "{name}"
        );
    }
}

#[test]
fn eos_comes_from_the_first_file_that_says() {
    let tokenizer = r#"{"added_tokens": [{"id": 7, "content": "<end>"}], "model": {"vocab": {"a": 0, "</s>": 2}}}"#;
    for (config, specials, model, expected) in [
        (
            r#"{"eos_token": {"content": "<end>"}}"#,
            "{}",
            r#"{"eos_token_id": 1}"#,
            Some(7),
        ),
        (r#"{"eos_token": "a"}"#, r#"{"eos_token": "</s>"}"#, "{}", Some(2)),
        (
            r#"{"eos_token": "a", "added_tokens_decoder": {}}"#,
            r#"{"eos_token": "</s>"}"#,
            "{}",
            Some(0),
        ),
        (r#"{"eos_token": null}"#, "{}", r#"{"model_type": "t5"}"#, None),
        (r#"{"tokenizer_class": "T5TokenizerFast"}"#, "{}", "{}", Some(2)),
        ("{}", "{}", r#"{"model_type": "new", "eos_token_id": 1}"#, Some(1)),
        ("{}", "{}", r#"{"model_type": "bert", "eos_token_id": 1}"#, None),
    ] {
        let files = [
            ("tokenizer.json", tokenizer),
            ("tokenizer_config.json", config),
            ("special_tokens_map.json", specials),
            ("config.json", model),
        ];
        let file = |name: &str| {
            files
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(_, text)| text.as_bytes())
        };
        assert_eq!(
            eos_id(&TokenizerConfig::read(&file).unwrap()),
            expected,
            "{config} {specials} {model}"
        );
    }
}
