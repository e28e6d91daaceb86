//! A Model Context Protocol server on standard input and output, for assistants. It only reads.

mod catalog;
mod handler;
mod query;
mod response;
mod serve;
mod tools;

pub use self::serve::{McpOptions, serve_mcp};
