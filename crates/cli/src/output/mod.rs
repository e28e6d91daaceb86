//! Result output. Every format is written batch by batch, in bounded memory.

mod destination;
mod format;
mod result_writer;
mod table;

pub use self::destination::Destination;
pub use self::format::Format;
pub use self::result_writer::{ResultWriter, RowCounts};
