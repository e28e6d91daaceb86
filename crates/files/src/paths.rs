//! Finds the files that a path or glob pattern names, and reads their text.

use std::path::{Path, PathBuf};

use cdfsql_common::{EncodingError, decode_text};
use glob::MatchOptions;

use crate::error::{Error, ErrorKind, Result, check_cancellation};
use crate::limits::{ByteCounter, check_file_count};

/// The prefix of the lock file that Excel creates beside an open workbook.
const LOCK_FILE_PREFIX: &str = "~$";

/// Returns at least one regular file, in order. An existing path is never a pattern.
pub(crate) fn list_files(pattern: &str) -> Result<Vec<PathBuf>> {
    let in_home = pattern.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = in_home.unwrap_or_else(|| pattern.into());
    let paths =
        if path.exists() || !pattern.contains(['*', '?', '[']) { vec![path] } else { expand_glob(&path)? };
    let mut counter = ByteCounter::default();
    for path in &paths {
        let metadata = path.metadata().map_err(|cause| Error::from_io(path, cause))?;
        if metadata.is_dir() {
            let hint = format!("name its files with a pattern, such as {}", path.join("*.csv").display());
            return Err(Error::from_io(path, "it is a directory").with_hint(hint));
        }
        // A pipe can be read only once, and can block for ever.
        if !metadata.is_file() {
            return Err(Error::from_io(path, "it is not a regular file"));
        }
        counter.add_bytes(pattern, metadata.len())?;
    }
    Ok(paths)
}

fn expand_glob(pattern: &Path) -> Result<Vec<PathBuf>> {
    let pattern = pattern.to_string_lossy();
    let options = MatchOptions {
        case_sensitive: false,
        require_literal_separator: true,
        require_literal_leading_dot: true,
    };
    let entries = glob::glob_with(&pattern, options).map_err(|cause| {
        Error::new(ErrorKind::InvalidOption, format!("invalid pattern {pattern}: {}", cause.msg))
    })?;
    let mut paths = Vec::new();
    for entry in entries {
        check_cancellation()?;
        let path = entry.map_err(|cause| Error::from_io(cause.path(), cause.error()))?;
        let is_lock_file =
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(LOCK_FILE_PREFIX));
        if !path.is_dir() && !is_lock_file {
            paths.push(path);
            check_file_count(&pattern, paths.len())?;
        }
    }
    if paths.is_empty() {
        return Err(Error::new(ErrorKind::Io, format!("no file matches {pattern}")));
    }
    Ok(paths)
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|cause| Error::from_io(path, cause))?;
    decode_text(&bytes)
        .map_err(|cause| Error::from_data(path.display(), cause).with_hint(EncodingError::HINT))
}
