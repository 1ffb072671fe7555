//! Synthetic data of each kind, in a folder of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde_json::json;
use shardfeed_testkit::fixtures;
use tempfile::{TempDir, tempdir};

pub(crate) const ROWS: u64 = 20_000;
pub(crate) const FILES: u64 = 256;
pub(crate) const SMALL_IMAGES: u32 = 60_000;
pub(crate) const TOKENS: u64 = 16 << 20;
pub(crate) const TEMPLATE: &str = "{% for turn in messages %}{{ turn.role }} {{ turn.content }} </s> {% endfor %}\
    {% if add_generation_prompt %}assistant {% endif %}";
/// It knows a few words, so that what is measured is the work around a tokenizer.
pub(crate) const TOKENIZER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/release/golden/inputs/tokenizer");

fn made(fill: impl FnOnce(&Path)) -> TempDir {
    let folder = tempdir().unwrap();
    fill(folder.path());
    folder
}

pub(crate) fn c4() -> TempDir {
    made(|folder| drop(fixtures::c4_shards(folder, 4, ROWS as usize / 4, 0).unwrap()))
}

pub(crate) fn idx() -> TempDir {
    made(|folder| drop(fixtures::idx_pair(folder, "train", SMALL_IMAGES, 0).unwrap()))
}

pub(crate) fn token_file() -> TempDir {
    made(|folder| fixtures::random_file(&folder.join("ids.bin"), 2 * TOKENS, 0).unwrap())
}

pub(crate) fn chats() -> TempDir {
    let turn = |role: &str, words: u64| json!({"role": role, "content": "the shard ".repeat(words as usize)});
    let line = |row: u64| {
        json!({"messages": [turn("user", 1 + row % 40), turn("assistant", 1 + row % 170)]}).to_string() + "\n"
    };
    made(|folder| fs::write(folder.join("chats.jsonl"), (0..ROWS).map(line).collect::<String>()).unwrap())
}

pub(crate) fn table() -> TempDir {
    let lines = (0..ROWS).map(|row| format!("{row},{}.5,kind{}\n", row % 97, row % 7));
    made(|folder| {
        fs::write(
            folder.join("rows.csv"),
            "a,b,c\n".to_owned() + &lines.collect::<String>(),
        )
        .unwrap()
    })
}

fn class_folders(extension: &str, write: impl Fn(PathBuf, u64)) -> TempDir {
    made(|folder| {
        for file in 0..FILES {
            let class = folder.join(format!("class{}", file % 2));
            fs::create_dir_all(&class).unwrap();
            write(class.join(format!("{file}.{extension}")), file);
        }
    })
}

/// Of 320 × 240.
pub(crate) fn pngs() -> TempDir {
    class_folders("png", |path, seed| {
        let mut encoder = png::Encoder::new(File::create(path).unwrap(), 320, 240);
        encoder.set_color(png::ColorType::Rgb);
        let pixels: Vec<u8> = (0..320 * 240 * 3)
            .map(|at| (at % 960 / 4 + at % 7 + seed) as u8)
            .collect();
        encoder.write_header().unwrap().write_image_data(&pixels).unwrap();
    })
}

/// Two seconds of 16 bits at 44.1 kHz.
pub(crate) fn wavs() -> TempDir {
    const RATE: u32 = 44_100;
    class_folders("wav", |path, seed| {
        let tone = (0..2 * RATE).map(|at| (f64::from(at) * (seed + 1) as f64 / 1000.0).sin() * 9000.0);
        let samples: Vec<u8> = tone.flat_map(|level| (level as i16).to_le_bytes()).collect();
        let len = samples.len() as u32;
        // The format chunk's size, PCM in one channel, frames and bytes a second, and bytes and bits a frame.
        let format = [16, 1 << 16 | 1, RATE, 2 * RATE, 16 << 16 | 2]
            .map(u32::to_le_bytes)
            .concat();
        let parts: [&[u8]; 7] = [
            b"RIFF",
            &(len + 36).to_le_bytes(),
            b"WAVEfmt ",
            &format,
            b"data",
            &len.to_le_bytes(),
            &samples,
        ];
        fs::write(path, parts.concat()).unwrap();
    })
}
