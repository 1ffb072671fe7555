//! Seeded synthetic data: the same arguments give the same bytes.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

const VOCABULARY: usize = 100_000;
const ONSETS: [&str; 24] = [
    "", "b", "c", "d", "f", "g", "h", "l", "m", "n", "p", "r", "s", "t", "v", "w", "th", "st", "ch", "pr", "sh", "tr",
    "k", "y",
];
const NUCLEI: [&str; 10] = ["a", "e", "i", "o", "u", "e", "a", "ea", "ou", "io"];
const CODAS: [&str; 12] = ["", "", "", "", "n", "r", "s", "t", "l", "d", "ng", "nt"];
const SIDE: usize = 28;

fn create(path: &Path) -> io::Result<BufWriter<File>> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::create(path).map(BufWriter::new)
}

fn write_gzip(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(GzEncoder::new(create(path)?, Compression::default()));
    fill(&mut out)?;
    out.into_inner()?.finish()?.flush()
}

/// Invented words, the shortest first.
fn vocabulary() -> Vec<String> {
    let mut rng = Rng::with_seed(0);
    let mut syllable = || {
        [&ONSETS[..], &NUCLEI, &CODAS]
            .map(|sounds| sounds[rng.usize(..sounds.len())])
            .concat()
    };
    (1..=VOCABULARY)
        .map(|rank| (0..=rank.ilog10() / 2).map(|_| syllable()).collect())
        .collect()
}

/// About 2 kB on average, with a long tail, and words that follow Zipf's law.
fn document(rng: &mut Rng, words: &[String]) -> String {
    let mut text = String::new();
    for _ in 0..(24.0 * 64f64.powf(rng.f64())) as usize {
        text += &words[(VOCABULARY as f64).powf(rng.f64()) as usize - 1];
        text += match rng.u16(..1000) {
            0..45 => ", ",
            45..85 => ". ",
            85..103 => ".\n",
            103..108 => "\u{2019}s ",
            108..111 => "\" ",
            _ => " ",
        };
    }
    text
}

/// Writes gzipped JSON Lines with C4's fields: `text`, `timestamp` and `url`.
pub fn c4_shard(path: &Path, rows: usize, seed: u64) -> io::Result<()> {
    let mut rng = Rng::with_seed(seed);
    let words = vocabulary();
    write_gzip(path, |out| {
        (0..rows).try_for_each(|row| {
            let timestamp = format!(
                "2019-04-{}T{:02}:{:02}:{:02}Z",
                18 + row % 9,
                row % 24,
                row % 60,
                row * 7 % 60
            );
            let (text, url) = (document(&mut rng, &words), format!("https://example.org/{seed}/{row}"));
            writeln!(
                out,
                "{}",
                serde_json::json!({"text": text, "timestamp": timestamp, "url": url})
            )
        })
    })
}

/// Writes `en/c4-train.NNNNN-of-01024.json.gz` under `folder`.
pub fn c4_shards(folder: &Path, shards: usize, rows: usize, seed: u64) -> io::Result<Vec<PathBuf>> {
    let mut seeds = Rng::with_seed(seed);
    let paths = (0..shards).map(|shard| folder.join(format!("en/c4-train.{shard:05}-of-01024.json.gz")));
    paths
        .map(|path| c4_shard(&path, rows, seeds.u64(..)).map(|()| path))
        .collect()
}

/// Writes `STEM-images-idx3-ubyte.gz` and `STEM-labels-idx1-ubyte.gz`: 28 × 28 noisy shapes on black, in ten classes.
pub fn idx_pair(folder: &Path, stem: &str, rows: u32, seed: u64) -> io::Result<[PathBuf; 2]> {
    let mut rng = Rng::with_seed(seed);
    let labels: Vec<u8> = (0..rows).map(|_| rng.u8(..10)).collect();
    let paths = ["images-idx3", "labels-idx1"].map(|kind| folder.join(format!("{stem}-{kind}-ubyte.gz")));
    write_gzip(&paths[0], |out| {
        out.write_all(
            [0x803, rows, SIDE as u32, SIDE as u32]
                .map(u32::to_be_bytes)
                .as_flattened(),
        )?;
        labels.iter().try_for_each(|label| {
            let lit = |at: usize| (usize::from(*label)..SIDE - 2).contains(&(at % SIDE)) && at / SIDE > 3;
            out.write_all(&std::array::from_fn::<u8, { SIDE * SIDE }, _>(|at| {
                if lit(at) { rng.u8(128..) } else { 0 }
            }))
        })
    })?;
    write_gzip(&paths[1], |out| {
        out.write_all(&[[0x801, rows].map(u32::to_be_bytes).as_flattened(), &labels].concat())
    })?;
    Ok(paths)
}

/// Writes bytes that do not compress.
pub fn random_file(path: &Path, size: u64, seed: u64) -> io::Result<()> {
    let mut rng = Rng::with_seed(seed);
    let mut out = create(path)?;
    let mut buffer = vec![0; 1 << 20];
    for done in (0..size).step_by(buffer.len()) {
        rng.fill(&mut buffer);
        out.write_all(&buffer[..buffer.len().min((size - done) as usize)])?;
    }
    out.flush()
}

/// The lines that `sha256sum` prints for these files under `folder`.
pub fn sha256sums(folder: &Path, files: &[PathBuf]) -> io::Result<String> {
    let line = |path: &PathBuf| {
        let digest = hex::encode(Sha256::digest(fs::read(folder.join(path))?));
        Ok(format!(
            "{digest}  {}\n",
            path.strip_prefix(folder).unwrap_or(path).display()
        ))
    };
    files.iter().map(line).collect()
}
