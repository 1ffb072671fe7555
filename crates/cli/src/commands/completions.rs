//! `shardfeed completions`

use clap_complete::Shell;
use serde_json::json;
use shardfeed_error::{Error, Result};

use crate::arguments::Arguments;
use crate::console::Console;

pub(super) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    let shell = arguments.sources.concat().parse::<Shell>().map_err(Error::usage)?;
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::grammar::command(), "shardfeed", &mut script);
    let script = String::from_utf8_lossy(&script).replace('\t', "    ");
    console.result(&json!({ "script": script }), &script).map(|()| 0)
}
