//! The columns that a table may have besides the source's own.

use shardfeed_manifest::{Recipe, Task};

/// The column of a tokenised table: each document's ids, with EOS appended unless it was already last.
pub const TOKENS: &str = "input_ids";
/// Beside [`TOKENS`]: whether the document's last id is an appended EOS.
pub const EOS_APPENDED: &str = "__eos_appended__";
/// What a row is called. It is stored even if it was not asked for, so that an error can name the row.
pub const KEY: &str = "__key__";
/// The last column of a block among whose rows some were left out.
pub(crate) const SOURCE_ROW: &str = "__source_row__";

/// The column beside one of token ids that has a byte for each token: under a task whether it carries loss, and
/// otherwise its type id.
pub fn marks_of(ids: &str) -> String {
    format!("__{ids}_marks__")
}

/// What a Loader makes of a column of ids.
pub const MADE_OF_TOKENS: [&str; 8] = [
    "labels",
    "attention_mask",
    "position_ids",
    "cu_seq_lens_q",
    "cu_seq_lens_k",
    "max_length_q",
    "max_length_k",
    "use_cache",
];

/// The columns of ids in the recipe's tables.
pub fn token_columns(recipe: &Recipe) -> impl Iterator<Item = String> {
    let prefixes = recipe.has_tokens().then(|| Task::prefixes(recipe.task()));
    prefixes.into_iter().flatten().map(|prefix| format!("{prefix}{TOKENS}"))
}

/// Whether a batch gets the column from the recipe's tokenizer, and not from the source.
pub fn is_made(recipe: &Recipe, column: &str) -> bool {
    let is_of_task = |name: &str| recipe.task().is_some() && MADE_OF_TOKENS.contains(&name);
    let mut names = Task::prefixes(recipe.task())
        .iter()
        .filter_map(|prefix| column.strip_prefix(prefix));
    recipe.has_tokens() && names.any(|name| name == TOKENS || is_of_task(name))
}
