//! `--part`: which share of the files this process does.

use shardfeed_error::{Error, Result};
use shardfeed_prepare::{Options, Part};

/// Counts the completions of an Indexed Job, for Kubernetes sets no variable that does.
const JOB_COMPLETIONS: &str = "JOB_COMPLETIONS";

pub(crate) fn parse(options: &Options) -> Result<Option<Part>> {
    if options.text("part") == Some("auto") {
        return detect(&|name| std::env::var(name).ok()?.trim().parse().ok()).map(Some);
    }
    options.read("part", "I/N with I from 0 to N−1, or auto", |text| {
        let (index, of) = text.split_once('/')?;
        valid(index.parse().ok()?, of.parse().ok()?)
    })
}

fn valid(index: usize, of: usize) -> Option<Part> {
    (index < of).then_some(Part { index, of })
}

/// The tasks of a Slurm step divide the share of their array task or Indexed Job pod.
fn detect(number: &dyn Fn(&str) -> Option<usize>) -> Result<Part> {
    let unknown = |why: &str| {
        Error::usage(format!("--part auto cannot tell its share: {why}")).with_hint("give it as --part I/N")
    };
    let outer = match (number("SLURM_ARRAY_TASK_ID"), number("JOB_COMPLETION_INDEX")) {
        (Some(id), _) => {
            Some(array_share(id, number).ok_or_else(|| unknown("the job array's indices are not evenly spaced"))?)
        }
        (None, Some(index)) => Some(
            (number(JOB_COMPLETIONS).and_then(|of| valid(index, of)))
                .ok_or_else(|| unknown(&format!("set {JOB_COMPLETIONS} to the Job's number of completions")))?,
        ),
        (None, None) => None,
    };
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, but runs only once.
    let inner = number("SLURM_STEP_NUM_TASKS").and_then(|of| valid(number("SLURM_PROCID")?, of));
    if outer.or(inner).is_none() {
        return Err(unknown("this is not an srun step, a job array or an Indexed Job"));
    }
    let [outer, inner] = [outer, inner].map(|part| part.unwrap_or(Part { index: 0, of: 1 }));
    let of = outer
        .of
        .checked_mul(inner.of)
        .ok_or_else(|| unknown("there are too many tasks"))?;
    Ok(Part {
        index: outer.index * inner.of + inner.index,
        of,
    })
}

fn array_share(id: usize, number: &dyn Fn(&str) -> Option<usize>) -> Option<Part> {
    let first = number("SLURM_ARRAY_TASK_MIN").unwrap_or(0);
    let count = number("SLURM_ARRAY_TASK_COUNT")?;
    let step = number("SLURM_ARRAY_TASK_STEP").unwrap_or(1).max(1);
    let even = number("SLURM_ARRAY_TASK_MAX").is_none_or(|last| last.saturating_sub(first) / step + 1 == count);
    valid(id.checked_sub(first)? / step, count).filter(|_| even)
}
