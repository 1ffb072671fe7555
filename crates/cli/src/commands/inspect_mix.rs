//! `shardfeed inspect` of a mix file: each source's size, its share in each phase, and its passes.

use indicatif::HumanCount;
use serde_json::{Value, json};
use shardfeed_error::Result;
use shardfeed_manifest::{Extent, MixPlan, RowSlice};
use shardfeed_order::{Mixture, Position};
use shardfeed_prepare::{Datasets, MixFile, Size};

struct Source {
    shards: usize,
    rows: u64,
    tokens: Option<u64>,
    samples: u64,
    is_estimate: bool,
}

pub(super) fn describe(datasets: &Datasets, mix: &MixFile, seq_len: Option<u64>) -> Result<(Value, String)> {
    let plan = &mix.plan;
    let splits = mix.outline().splits;
    let sizes = datasets.for_each(|at, dataset| {
        let (split, slice) = RowSlice::parse(splits[at].as_deref().unwrap_or("train"))?;
        Ok((dataset.size_of(split)?, slice))
    })?;
    // Shares of packed sequences are shares of tokens, whatever their length.
    let extents = || plan.phases.iter().flat_map(|phase| [phase.at, phase.ramp]);
    let counts_samples = plan.epoch_size.is_some() || extents().any(|extent| matches!(extent, Extent::Samples(1..)));
    let has_tokens = sizes.iter().all(|(size, _)| size.seen.tokens.is_some());
    let seq_len = seq_len.or((!counts_samples).then_some(1)).filter(|_| has_tokens);
    let sources: Vec<Source> = sizes
        .iter()
        .map(|(size, slice)| measure(size, *slice, seq_len))
        .collect();
    let mixture = Mixture::planned(plan, sources.iter().map(|source| source.samples).collect(), seq_len, 1)?;

    let epoch_size = mixture.epoch_size();
    let last_change = mixture.changes().last().map_or(0, |change| change.at);
    let horizon = mixture
        .end()
        .unwrap_or((last_change / epoch_size + 1).saturating_mul(epoch_size));
    let passes = mixture.passes(Position {
        epoch: 0,
        offset: horizon,
    });
    let unit = match seq_len {
        Some(1) => "tokens",
        Some(_) => "sequences",
        None => "rows",
    };
    let ending = if mixture.end().is_some() {
        "where the stream ends"
    } else {
        "the end of an epoch"
    };
    let mut text = format!("passes are counted after {} {unit}, {ending}\n", HumanCount(horizon));
    if has_tokens && seq_len.is_none() {
        text += "if the Loader packs, give its --seq-len\n";
    }
    let width = plan
        .names
        .iter()
        .map(|name| name.chars().count())
        .fold(6, usize::max)
        .min(200);
    text += &format!(
        "\n{:width$}  {:>7}  {:>18}  {:>22}  {:>8}  share in each phase\n",
        "source", "shards", "rows", "tokens", "passes"
    );
    let mut values = Vec::new();
    for (at, (source, name)) in sources.iter().zip(&plan.names).enumerate() {
        let shares = shares_of(plan, at);
        let about = if source.is_estimate { "~" } else { "" };
        let [rows, tokens] = [Some(source.rows), source.tokens]
            .map(|count| count.map_or("-".to_owned(), |count| format!("{about}{}", HumanCount(count))));
        let shown: Vec<String> = shares.iter().map(|share| format!("{:.2}%", 100.0 * share)).collect();
        text += &format!(
            "{name:width$}  {:>7}  {rows:>18}  {tokens:>22}  {:>8.2}  {}\n",
            source.shards,
            passes[at],
            shown.join(", ")
        );
        values.push(json!({
            "name": name,
            "shards": source.shards,
            "rows": source.rows,
            "tokens": source.tokens,
            "estimated": source.is_estimate,
            "share": shares[0],
            "shares": shares,
            "passes": passes[at],
        }));
    }
    if sources.iter().any(|source| source.is_estimate) {
        text += "\n~ marks an estimate, from a first shard or for a slice\n";
    }
    Ok((
        json!({ "sources": values, "after": horizon, "unit": unit, "ends": mixture.end().is_some() }),
        text,
    ))
}

fn measure(size: &Size, slice: Option<RowSlice>, seq_len: Option<u64>) -> Source {
    let scaled = |count: u64, scale: Option<f64>| scale.map_or(count, |scale| (count as f64 * scale).round() as u64);
    let all_rows = scaled(size.seen.rows.unwrap_or(0), size.scale);
    let rows = slice.map_or(all_rows, |slice| slice.of(all_rows).count() as u64);
    let kept = slice.map(|_| rows as f64 / all_rows.max(1) as f64);
    let whole = |count| scaled(scaled(count, size.scale), kept);
    let sequences = |seq_len| {
        size.seen
            .files
            .iter()
            .filter_map(|file| Some(file.tokens? / seq_len))
            .sum()
    };
    Source {
        shards: size.shards,
        rows,
        tokens: size.seen.tokens.map(whole),
        samples: seq_len.map_or(rows, |seq_len: u64| whole(sequences(seq_len))),
        is_estimate: size.scale.or(kept).is_some(),
    }
}

fn shares_of(plan: &MixPlan, source: usize) -> Vec<f64> {
    let phases = std::iter::once(&plan.weights).chain(plan.phases.iter().map(|phase| &phase.weights));
    let share = |weights: &Vec<f64>| weights.get(source).unwrap_or(&0.0) / weights.iter().sum::<f64>();
    phases.map(share).collect()
}
