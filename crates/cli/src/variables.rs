//! Points out misspelt `SHARDFEED_*` variables, for nothing else would.

use std::collections::BTreeSet;
use std::sync::Once;

use crate::grammar::all_options;

const PREFIX: &str = "SHARDFEED_";
/// The source, a rank's job, and what the project's own tests and benchmarks read.
const BESIDES_OPTIONS: [&str; 5] = ["SOURCE", "JOB", "BIN", "TESTKIT", "FUZZ_ROUNDS"];
const ALIKE: f64 = 0.6;

/// Warns once in a process, by name only: a value may be a secret.
pub fn warn_of_unknown_variables() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        let options = all_options()
            .into_iter()
            .map(|option| option.name)
            .chain(shardfeed_prepare::keywords());
        let known: BTreeSet<String> = options.chain(BESIDES_OPTIONS).map(str::to_ascii_uppercase).collect();
        for (variable, _) in std::env::vars_os() {
            let variable = variable.to_string_lossy();
            let Some(name) = variable.strip_prefix(PREFIX) else {
                continue;
            };
            if known.contains(name) || is_service_link(&variable) {
                continue;
            }
            match nearest(&name.to_ascii_uppercase(), &known) {
                Some(meant) => {
                    tracing::warn!("{variable} is not an option, and is ignored; did you mean {PREFIX}{meant}?")
                }
                None => tracing::warn!("{variable} is not an option, and is ignored; `shardfeed --help` lists them"),
            }
        }
    });
}

/// Kubernetes sets such variables in every pod for a Service whose name starts with `shardfeed`.
fn is_service_link(variable: &str) -> bool {
    let services = variable
        .match_indices("_SERVICE_")
        .chain(variable.match_indices("_PORT"));
    services
        .into_iter()
        .any(|(end, _)| std::env::var_os(format!("{}_SERVICE_HOST", &variable[..end])).is_some())
}

fn nearest<'a>(name: &str, known: &'a BTreeSet<String>) -> Option<&'a String> {
    let scored = known
        .iter()
        .map(|other| (strsim::normalized_damerau_levenshtein(name, other), other));
    scored
        .filter(|(score, _)| *score >= ALIKE)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, other)| other)
}
