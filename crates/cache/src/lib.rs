//! Copies of CDF views, in memory and on disk, that the change feed keeps current. It knows no SQL.
//!
//! A copy is correct because its feed cursor is older than its scan: each row is either unchanged since the
//! scan, or is named by the feed and read again. A fingerprint covers what the feed does not report.
//! [`Cache`] belongs to a process, and [`StatementCache`] applies one statement's freshness requirement.

mod cache;
mod columns;
mod copy;
mod data_file;
mod disk;
mod error;
mod key;
mod refresh;
mod rows;
mod shared_read;
mod statement;

pub use cache::{Cache, CachedTable};
pub use error::{Error, Result};
pub use statement::{CopyInfo, StatementCache};
