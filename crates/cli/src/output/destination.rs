//! Where rows go: standard output, a device or pipe, or a file that is replaced only on success.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{CliError, Result};
use crate::terminal;

pub enum Destination {
    StandardOutput,
    /// A device or a named pipe, which cannot be replaced.
    Stream {
        stream: File,
        path: PathBuf,
    },
    /// A temporary file in the target's directory, which is removed unless it is committed.
    File {
        temporary_file: NamedTempFile,
        path: PathBuf,
    },
}

impl Destination {
    /// Opening a named pipe blocks until it has a reader.
    pub fn open_output(path: Option<&Path>) -> Result<Self> {
        match path.filter(|path| !["-", "/dev/stdout"].map(Path::new).contains(path)) {
            None => Ok(Self::StandardOutput),
            Some(path) => Self::open_path(path)
                .map_err(|error| CliError::from_usage_error(error).with_context(format_write_context(path))),
        }
    }

    fn open_path(path: &Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        // These paths denote an open descriptor, even if it refers to a regular file.
        let is_descriptor = ["/dev/stderr", "/dev/fd", "/proc"].iter().any(|prefix| path.starts_with(prefix));
        if is_descriptor || existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Ok(Self::Stream { stream: File::options().append(true).open(path)?, path: path.into() });
        }
        // Through a symbolic link it is the file that is replaced, and the link stays.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let permissions = existing.map(|metadata| metadata.permissions());
        if permissions.as_ref().is_some_and(fs::Permissions::readonly) {
            return Err(io::Error::other("the file is read-only"));
        }
        let create =
            |temporary_file: &Path| File::options().write(true).create_new(true).open(temporary_file);
        let temporary_file =
            tempfile::Builder::new().prefix(".cdfsql-").make_in(path.parent().unwrap_or(&path), create)?;
        if let Some(permissions) = permissions {
            temporary_file.as_file().set_permissions(permissions)?;
        }
        Ok(Self::File { temporary_file, path })
    }

    pub fn is_terminal(&self) -> bool {
        match self {
            Self::StandardOutput => io::stdout().is_terminal(),
            Self::Stream { stream, .. } => stream.is_terminal(),
            Self::File { .. } => false,
        }
    }

    /// Creates a writer for one result. `clear_progress` is called before each write to a terminal.
    pub fn create_sink(&self, clear_progress: impl Fn() + Send + 'static) -> Result<Sink> {
        let (writer, path): (Box<dyn Write + Send>, _) = match self {
            Self::StandardOutput => (Box::new(io::stdout()), Path::new("standard output")),
            Self::Stream { stream, path } => (Box::new(stream.try_clone()?), path),
            Self::File { temporary_file, path } => (Box::new(temporary_file.as_file().try_clone()?), path),
        };
        Ok(Sink {
            writer,
            path: path.into(),
            is_file: matches!(self, Self::File { .. }),
            before_terminal_write: self.is_terminal().then(|| Box::new(clear_progress) as _),
            write_error: None,
        })
    }

    pub fn commit_output(self) -> Result<()> {
        let Self::File { temporary_file, path } = self else { return Ok(()) };
        // Some file systems report a full disk only here.
        let replaced = temporary_file.as_file().sync_all().and_then(|()| Ok(temporary_file.persist(&path)?));
        replaced
            .map(drop)
            .map_err(|error| CliError::from_execution_error(error).with_context(format_write_context(&path)))
    }
}

/// Records the first I/O error, since each format's library wraps it in its own error type.
pub struct Sink {
    writer: Box<dyn Write + Send>,
    path: PathBuf,
    is_file: bool,
    before_terminal_write: Option<Box<dyn Fn() + Send>>,
    write_error: Option<io::Error>,
}

impl Sink {
    pub(super) fn is_file(&self) -> bool {
        self.is_file
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.before_terminal_write.is_some()
    }

    /// Returns the result to report if a write failed. A broken pipe, as with `head`, is not an error.
    pub(super) fn take_write_error(&mut self) -> Option<Result<()>> {
        self.write_error.take().map(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Ok(()),
            _ => Err(CliError::from_execution_error(error).with_context(format_write_context(&self.path))),
        })
    }

    fn record_error(&mut self, error: io::Error) -> io::Error {
        let kind = error.kind();
        if kind != io::ErrorKind::Interrupted {
            self.write_error.get_or_insert(error);
        }
        kind.into()
    }
}

/// Writes text unchanged, except that it escapes control characters on a terminal.
pub(super) struct TextSink<'a>(pub &'a mut Sink);

impl Write for TextSink<'_> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        if self.0.is_terminal() {
            self.0.write_all(terminal::escape_lines(&String::from_utf8_lossy(text)).as_bytes())?;
        } else {
            self.0.write_all(text)?;
        }
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Writers emit their footer on drop. After an error, discard it without reporting another.
        if self.write_error.is_some() {
            return Ok(bytes.len());
        }
        if let Some(clear_progress) = &self.before_terminal_write {
            clear_progress();
        }
        self.writer.write(bytes).map_err(|error| self.record_error(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.write_error.is_some() {
            return Ok(());
        }
        self.writer.flush().map_err(|error| self.record_error(error))
    }
}

fn format_write_context(path: &Path) -> String {
    format!("cannot write to {}", path.display())
}
