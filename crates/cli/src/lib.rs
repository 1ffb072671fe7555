//! The `shardfeed` command: arguments, progress and messages. Results go to stdout, and all else to stderr.

mod arguments;
mod commands;
mod console;
mod grammar;
mod part;
mod progress;
mod signals;
mod variables;

use std::ffi::OsString;

use shardfeed_error::catch_panic;

use crate::arguments::Arguments;
use crate::console::Console;
pub use crate::console::printable;
pub use crate::variables::warn_of_unknown_variables;

/// Runs the command that `args` name, and returns its exit code. It takes over the process's signals and logging.
pub fn run(mut args: Vec<OsString>) -> u8 {
    // Kubeflow starts an initializer's image with no arguments.
    if args.len() == 1 && commands::storage_uri().is_some() {
        args.push("initializer".into());
    }
    let matches = match grammar::command().try_get_matches_from(args) {
        Ok(matches) => matches,
        Err(message) => {
            let _ = message.print();
            return message.exit_code() as u8;
        }
    };
    let arguments = Arguments::new(&matches);
    let console = Console::start(&arguments);
    warn_of_unknown_variables();
    catch_panic("running the command", || {
        Console::check_options(&arguments).and_then(|()| commands::run(&arguments, &console))
    })
    .unwrap_or_else(|error| {
        console.fail(&error);
        error.kind as u8
    })
}
