//! Instances in columns, built on first use, with the indexes that make filters cheap.

mod bitmap;
mod column;
mod row_order;
mod table;
mod value;

pub use bitmap::Bitmap;
pub use column::{Column, ColumnTransform, DictionaryIndexFn, Fragments};
pub use row_order::RowOrder;
pub use table::{InstanceKind, Origin, Supersession, Table, get_base_field_type};
pub use value::{DAY_MS, Scalar, Type, Value, parse_date, parse_timestamp, write_json};
