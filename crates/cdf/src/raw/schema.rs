//! Infers the types of a RAW table's columns, such that each value fits its type without loss.

use std::collections::BTreeMap;

use arrow_schema::{DataType, Field};
use jiter::{Jiter, JiterResult, Peek};

/// Columns beyond this many are left out of the schema.
const MAX_COLUMN_COUNT: usize = 10_000;
/// An object with more members than this is a map, and is read as JSON text.
const MAX_STRUCT_FIELD_COUNT: usize = 100;
/// A value that is nested deeper than this is read as JSON text.
const MAX_DEPTH: usize = 8;
/// A double represents every integer up to this magnitude.
const MAX_EXACT_DOUBLE_INTEGER: u64 = 1 << 53;

/// The narrowest type that holds a set of JSON values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum RawType {
    /// Only nulls have been seen. It is read as [`Self::String`].
    #[default]
    Null,
    Boolean,
    /// A 64-bit integer.
    Integer {
        /// Whether a double represents each of the values exactly.
        fits_double: bool,
    },
    Double,
    /// A string, or any other value as JSON text.
    String,
    List(Box<RawType>),
    /// An object. One without any member is read as [`Self::String`].
    Struct(BTreeMap<String, RawType>),
}

/// The columns that some or all rows of a table have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawSchema {
    /// The type of each column, by name.
    pub columns: BTreeMap<String, RawType>,
    /// The number of rows that the columns were inferred from.
    pub row_count: usize,
    /// Whether those were all rows of the table.
    pub is_complete: bool,
}

/// A JSON number.
pub(super) enum Number {
    Integer(i64),
    Double(f64),
    /// An integer beyond 64 bits, or a number beyond the range of a double.
    OutOfRange,
}

impl Number {
    pub fn parse_next(json: &mut Jiter, peek: Peek) -> JiterResult<Self> {
        let text = str::from_utf8(json.known_number_bytes(peek)?).unwrap_or_default();
        Ok(if text.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
            text.parse().ok().filter(|number: &f64| number.is_finite()).map_or(Self::OutOfRange, Self::Double)
        } else {
            text.parse().map_or(Self::OutOfRange, Self::Integer)
        })
    }

    /// Returns `None` if a double would change the value.
    pub fn to_double(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => {
                (number.unsigned_abs() <= MAX_EXACT_DOUBLE_INTEGER).then_some(number as f64)
            }
            Self::Double(number) => Some(number),
            Self::OutOfRange => None,
        }
    }
}

impl RawType {
    /// Returns the Arrow type that values are read as.
    pub fn to_data_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer { .. } => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::List(item) => DataType::new_list(item.to_data_type(), true),
            Self::Struct(fields) if !fields.is_empty() => DataType::Struct(
                fields.iter().map(|(name, field)| Field::new(name, field.to_data_type(), true)).collect(),
            ),
            Self::Null | Self::String | Self::Struct(_) => DataType::Utf8,
        }
    }

    /// Consumes the next value, which is inside `depth` arrays and objects, and returns its type.
    fn infer_next(json: &mut Jiter, depth: usize) -> JiterResult<Self> {
        let peek = json.peek()?;
        match peek {
            Peek::Array if depth < MAX_DEPTH => {
                let mut item = Self::Null;
                let mut has_next = json.known_array()?.is_some();
                while has_next {
                    item.widen_to_include(Self::infer_next(json, depth + 1)?);
                    has_next = json.array_step()?.is_some();
                }
                Ok(Self::List(Box::new(item)))
            }
            Peek::Object if depth < MAX_DEPTH => {
                let mut fields = BTreeMap::new();
                let mut next = json.known_object()?.map(str::to_owned);
                while let Some(name) = next {
                    fields.insert(name, Self::infer_next(json, depth + 1)?);
                    next = json.next_key()?.map(str::to_owned);
                }
                Ok(Self::from_fields(fields))
            }
            Peek::Null => json.known_null().map(|()| Self::Null),
            Peek::True | Peek::False => json.known_bool(peek).map(|_| Self::Boolean),
            _ if peek.is_num() => Ok(match Number::parse_next(json, peek)? {
                number @ Number::Integer(_) => Self::Integer { fits_double: number.to_double().is_some() },
                Number::Double(_) => Self::Double,
                Number::OutOfRange => Self::String,
            }),
            _ => json.known_skip(peek).map(|()| Self::String),
        }
    }

    fn from_fields(fields: BTreeMap<String, Self>) -> Self {
        if fields.len() > MAX_STRUCT_FIELD_COUNT { Self::String } else { Self::Struct(fields) }
    }

    fn widen_to_include(&mut self, other: Self) {
        *self = match (std::mem::take(self), other) {
            (Self::Null, other) | (other, Self::Null) => other,
            (Self::Boolean, Self::Boolean) => Self::Boolean,
            (Self::Integer { fits_double: left }, Self::Integer { fits_double: right }) => {
                Self::Integer { fits_double: left && right }
            }
            (
                Self::Double | Self::Integer { fits_double: true },
                Self::Double | Self::Integer { fits_double: true },
            ) => Self::Double,
            (Self::List(mut item), Self::List(other_item)) => {
                item.widen_to_include(*other_item);
                Self::List(item)
            }
            (Self::Struct(mut fields), Self::Struct(other_fields)) => {
                for (name, field) in other_fields {
                    fields.entry(name).or_default().widen_to_include(field);
                }
                Self::from_fields(fields)
            }
            _ => Self::String,
        };
    }
}

impl RawSchema {
    /// Adds the columns of `other`, and widens the types that differ.
    pub fn merge_columns(&mut self, other: &RawSchema) {
        for (name, other_type) in &other.columns {
            if let Some(column_type) = self.find_or_add_column(name) {
                column_type.widen_to_include(other_type.clone());
            }
        }
    }

    /// Consumes the `columns` object of one row.
    pub(super) fn include_row(&mut self, json: &mut Jiter) -> JiterResult<()> {
        self.row_count += 1;
        let mut next = json.next_object()?;
        while let Some(name) = next {
            match self.find_or_add_column(name) {
                Some(column_type) => column_type.widen_to_include(RawType::infer_next(json, 0)?),
                None => json.next_skip()?,
            }
            next = json.next_key()?;
        }
        Ok(())
    }

    /// Returns `None` if `name` cannot be a column.
    fn find_or_add_column(&mut self, name: &str) -> Option<&mut RawType> {
        if !self.columns.contains_key(name) && !name.is_empty() && self.columns.len() < MAX_COLUMN_COUNT {
            self.columns.insert(name.to_owned(), RawType::Null);
        }
        self.columns.get_mut(name)
    }
}
