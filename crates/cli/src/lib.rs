//! The `cdfsql` command. Rows go to standard output, and everything else to standard error.

mod arguments;
mod commands;
mod demo;
mod error;
mod excerpt;
mod input;
mod logging;
mod output;
mod progress;
mod runner;
mod shell;
mod signals;
mod terminal;

use std::ffi::OsString;
use std::time::Duration;

use clap::Parser;
use tokio::runtime::Runtime;

use crate::arguments::{Arguments, escape_leading_comment};
pub use crate::demo::{Demo, DemoOptions};
pub use crate::error::CliError;
use crate::error::Result;

/// Planning recurses once for each level of a statement. A stack costs only the pages that are touched.
const STACK_BYTES: usize = 64 << 20;
/// Long enough for cancelled work to remove its spill files.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs the command line `arguments`, whose first item is the program name, and returns the exit code.
pub fn run_cli(arguments: Vec<OsString>) -> u8 {
    let arguments = match Arguments::try_parse_from(arguments.into_iter().map(escape_leading_comment)) {
        Ok(arguments) => arguments,
        Err(message) => {
            let _ = message.print();
            return if message.use_stderr() { 2 } else { 0 };
        }
    };
    reduce_allocator_purge_delay();
    match run_on_large_stack(arguments) {
        Ok(()) => 0,
        Err(error) => {
            error.print_to_stderr();
            error.exit_code()
        }
    }
}

/// Builds a runtime whose thread stacks are large enough to plan any statement that the engine accepts.
pub fn build_runtime() -> std::io::Result<Runtime> {
    // With one worker, a long computation would keep signals from being noticed.
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
}

/// mimalloc retains freed pages for 1 s by default, in which a fast export allocates 100 MB of responses.
fn reduce_allocator_purge_delay() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 20);
}

fn run_on_large_stack(arguments: Arguments) -> Result<()> {
    let command = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(|| {
        let runtime = build_runtime()?;
        let result = runtime.block_on(commands::run_command(arguments));
        runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
        result
    })?;
    command.join().unwrap_or_else(|_| {
        Err(CliError::from_execution_error("internal error: the command thread panicked"))
    })
}
