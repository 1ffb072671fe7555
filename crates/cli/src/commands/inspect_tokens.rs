//! The part of `shardfeed inspect` that is about tokens.

use serde_json::{Value, json};
use shardfeed_manifest::Amount;
use shardfeed_prepare::{Passage, TokenPreview};

const CHARACTERS_OF_A_PASSAGE: usize = 400;
const PASSAGES_SHOWN: usize = 24;
const WIDEST_BAR: usize = 40;

pub(super) struct Limits {
    pub max_length: Option<u32>,
    pub seq_len: Option<u32>,
}

pub(super) fn describe(tokens: &TokenPreview, limits: &Limits, scope: &str) -> (Value, String) {
    let mut lines = Vec::new();
    let mut samples = serde_json::Map::new();
    for (column, passages) in &tokens.samples {
        let legend = passages
            .iter()
            .any(|it| it.has_loss)
            .then_some(", with the tokens that carry loss in «»");
        lines.push(format!("  {column} of row 0 as text{}:", legend.unwrap_or_default()));
        let mut shown: String = passages.iter().take(PASSAGES_SHOWN).map(show).collect();
        shown.extend((passages.len() > PASSAGES_SHOWN).then_some('…'));
        lines.extend(shown.split_inclusive("\\n").map(|line| format!("    {line}")));
        let each = passages
            .iter()
            .map(|it| json!({ "text": it.text, "loss": it.has_loss }));
        samples.insert(column.clone(), each.collect());
    }
    let histogram = histogram(&tokens.lengths);
    let most = histogram.iter().map(|(_, texts)| *texts).max().unwrap_or(1);
    lines.push(format!("  lengths in tokens{scope}:"));
    for (up_to, texts) in &histogram {
        let bar = "#".repeat((texts * WIDEST_BAR).div_ceil(most));
        lines.push(format!("    up to {up_to:>7} {texts:>9}  {bar}"));
    }
    let lengths = histogram
        .iter()
        .map(|(up_to, texts)| json!({ "up_to": up_to, "texts": texts }));
    let mut value = json!({ "sample": samples, "lengths": lengths.collect::<Value>() });
    for (name, limit, cut, all) in cuts(tokens, limits) {
        let [texts, tokens] = [(cut.texts, all.texts), (cut.tokens, all.tokens)]
            .map(|(cut, all)| (cut as f64 / all.max(1) as f64).min(1.0));
        lines.push(format!(
            "  {name}={limit} cuts {:.1}% of the texts, and {:.1}% of the tokens",
            100.0 * texts,
            100.0 * tokens
        ));
        value[format!("cut_by_{name}")] = json!({ "texts": texts, "tokens": tokens });
    }
    (value, lines.join("\n") + "\n")
}

/// Each limit that is set, with what it cuts and out of how much.
fn cuts(tokens: &TokenPreview, limits: &Limits) -> Vec<(&'static str, u32, Amount, Amount)> {
    let beyond = |lengths: &[u32], limit: u32| Amount {
        texts: lengths.iter().filter(|len| **len > limit).count() as u64,
        tokens: lengths.iter().map(|len| u64::from(len.saturating_sub(limit))).sum(),
    };
    let packed = &tokens.packed_lengths;
    let by_max_length = limits
        .max_length
        .map(|most| ("max_length", most, tokens.truncated.cut, tokens.truncated.all));
    let by_seq_len = limits
        .seq_len
        .map(|most| ("seq_len", most, beyond(packed, most), beyond(packed, 0)));
    by_max_length.into_iter().chain(by_seq_len).collect()
}

/// The texts up to each power of two.
fn histogram(lengths: &[u32]) -> Vec<(u64, usize)> {
    let mut texts = [0; 33];
    for len in lengths {
        texts[u64::from(*len).next_power_of_two().ilog2() as usize] += 1;
    }
    let first = texts.iter().position(|texts| *texts > 0).unwrap_or(0);
    let end = texts.iter().rposition(|texts| *texts > 0).map_or(0, |last| last + 1);
    (first..end).map(|power| (1 << power, texts[power])).collect()
}

/// A long one loses its middle, for its ends are what must be checked.
fn show(passage: &Passage) -> String {
    let mut characters: Vec<char> = passage.text.chars().collect();
    let half = CHARACTERS_OF_A_PASSAGE / 2;
    if characters.len() > CHARACTERS_OF_A_PASSAGE {
        characters.splice(half..characters.len() - half, ['…']);
    }
    let visible = |it: char| {
        if it.is_control() {
            it.escape_debug().to_string()
        } else {
            it.into()
        }
    };
    let text: String = characters.into_iter().map(visible).collect();
    if passage.has_loss { format!("«{text}»") } else { text }
}
