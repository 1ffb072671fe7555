//! One module a command. Each returns its exit code.

mod cache;
mod cache_list;
mod completions;
mod initializer;
mod inspect;
mod inspect_mix;
mod inspect_tokens;
mod prefetch;
mod run;
mod serve;
mod status;
mod trace;
mod verify;
mod wait;

use shardfeed_error::Result;

pub(crate) use self::initializer::storage_uri;
use crate::arguments::Arguments;
use crate::console::Console;

pub(crate) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    let command = match arguments.command.as_str() {
        "prefetch" => prefetch::run,
        "serve" => serve::run,
        "run" => run::run,
        "wait" => wait::run,
        "verify" => verify::run,
        "inspect" => inspect::run,
        "trace" => trace::run,
        "status" => status::run,
        "initializer" => initializer::run,
        "completions" => completions::run,
        "ls" => cache_list::run,
        "pin" => cache::pin,
        "unpin" => cache::unpin,
        "limit" => cache::limit,
        "gc" => cache::collect_garbage,
        _ => cache::remove,
    };
    command(arguments, console)
}
