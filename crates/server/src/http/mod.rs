//! The workbench: its page, and the HTTP API under `/api/v1`.

mod activity;
mod editor;
mod error;
mod events;
mod execute;
mod file_format;
mod guard;
mod offsets;
mod page;
mod query;
mod state;
mod workbench;
mod workspace;

pub use page::Page;
pub use workbench::{Workbench, WorkbenchOptions, start_workbench};
