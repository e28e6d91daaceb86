//! RAW tables: their columns, and which keys, times and columns a scan requests.

mod scan;
mod table;

pub use self::table::{RESCUED_DATA_COLUMN, RawTable};
