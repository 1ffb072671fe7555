//! One module a command. Each returns its exit code.

mod cache;
mod inspect;
mod prefetch;
mod run;
mod serve;
mod status;
mod verify;
mod wait;

use shardfeed_error::Result;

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
        "status" => status::run,
        "ls" => cache::list,
        "gc" => cache::collect_garbage,
        _ => cache::remove,
    };
    command(arguments, console)
}
