//! Text from a file or standard input.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::time::Duration;

use cdfsql_common::{EncodingError, decode_text};

use crate::error::{CliError, Result};

pub const STANDARD_INPUT: &str = "-";

/// Reads a file, or standard input for `-`. Fails if the input cannot decode to at most `max_bytes`.
pub fn read_input(path: &Path, max_bytes: usize) -> Result<String> {
    let is_piped = path == Path::new(STANDARD_INPUT);
    let name = if is_piped { "standard input".into() } else { path.display().to_string() };
    // UTF-16 takes up to twice as many bytes, plus two for the byte order mark.
    let limit = (max_bytes as u64).saturating_mul(2).saturating_add(2);
    let read = || {
        let source: Box<dyn Read> = if is_piped {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).map_err(CliError::from_usage_error)?)
        };
        let mut bytes = Vec::new();
        source.take(limit.saturating_add(1)).read_to_end(&mut bytes).map_err(CliError::from_usage_error)?;
        if bytes.len() as u64 > limit {
            return Err(CliError::from_usage_error(format!(
                "it is longer than the limit of {max_bytes} bytes"
            )));
        }
        decode_text(&bytes).map_err(|error| CliError::from_usage_error(error).with_hint(EncodingError::HINT))
    };
    read().map_err(|error| error.with_context(format_args!("cannot read {name}")))
}

/// Returns whether standard input has data. An idle open pipe, common in CI jobs, does not count.
pub fn has_pending_input() -> bool {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        sender.send(io::stdin().lock().fill_buf().is_ok_and(|bytes| !bytes.is_empty()))
    });
    receiver.recv_timeout(Duration::from_secs(1)).unwrap_or(false)
}
