//! The one test binary of this crate. The engine's tests cover the SQL statements.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod disk;
mod fixture;
mod random_writes;
mod refresh;
mod shared_reads;
