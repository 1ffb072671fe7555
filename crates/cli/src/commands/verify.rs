//! `shardfeed verify`

use serde_json::json;
use shardfeed_error::{Error, Result};
use shardfeed_prepare::{Dataset, DatasetSpec, Finding, Verdict};

use crate::arguments::Arguments;
use crate::console::{Console, counted};
use crate::signals::Signals;

pub(super) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    let (sources, options) = arguments.required_dataset()?;
    let repair = options.switch("repair")?;
    DatasetSpec::parse(Vec::new(), &options)?;
    let signals = Signals::catch(&[])?;
    let engine = arguments.engine()?;
    let datasets = engine.datasets(&sources, &options, |spec| spec)?;
    let verify = move |_, dataset: &Dataset| {
        let found = dataset.verify()?;
        if !repair || faults(&found).next().is_none() {
            return Ok((found.clone(), found));
        }
        dataset.repair(&found)?;
        Ok((found, dataset.verify()?))
    };
    let (found, left): (Vec<_>, Vec<_>) = match signals.supervise(&engine, console, move || datasets.for_each(verify)) {
        Ok(outcome) => outcome?.into_iter().unzip(),
        Err(signal) => return Ok(signal.exit_code()),
    };
    let [found, left] = [found, left].map(|findings| findings.concat());

    let count = |what| found.iter().filter(|finding| finding.what == what).count() as u64;
    let sound = faults(&left).next().is_none();
    let mut text = String::new();
    let mut problems = Vec::new();
    for Finding { name, what, verdict } in faults(&found) {
        let (problem, detail) = if let Verdict::Damaged(detail) = verdict {
            ("damaged", detail.as_str())
        } else {
            ("missing", "")
        };
        text += format!(
            "{problem}{}: the {what} of {name} {detail}",
            if sound { ", now repaired" } else { "" }
        )
        .trim_end();
        text += "\n";
        problems.push(json!({ "name": name, "what": what, "problem": problem, "detail": detail, "repaired": sound }));
    }
    if sound {
        text += &format!(
            "{} and {} are sound\n",
            counted(count("blob"), "file"),
            counted(count("table"), "table")
        );
    }
    console.summary(
        &json!({ "sound": sound, "files": count("blob"), "tables": count("table"), "problems": problems }),
        &text,
    )?;

    let damaged = faults(&left).find(|finding| finding.verdict != Verdict::Missing);
    let Some(Finding { name, what, .. }) = damaged.or(faults(&left).next()) else {
        return Ok(0);
    };
    let others = Some(faults(&left).count() as u64 - 1).filter(|others| *others > 0);
    let others = others
        .map(|others| format!(", with {}", counted(others, "other fault")))
        .unwrap_or_default();
    let error = match damaged {
        Some(_) => Error::integrity(format!("the {what} of `{name}` is damaged{others}")),
        None => Error::offline(format!("`{name}` is not in the cache{others}")),
    };
    Err(error.with_hint(if repair {
        "check that the cache is writable"
    } else {
        "run it again with --repair"
    }))
}

fn faults(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    findings.iter().filter(|finding| finding.verdict != Verdict::Sound)
}
