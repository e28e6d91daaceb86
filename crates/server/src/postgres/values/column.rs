//! The columns of a result, and their description in the protocol.

use cdfsql_format::postgres::{Column, get_type_length};
use datafusion::arrow::datatypes::{DataType, Schema};
use pgwire::messages::data::{FieldDescription, RowDescription};

use crate::error::{SqlError, SqlResult, code};
use crate::postgres::wire::replace_nul;

/// The protocol counts columns in 16 bits.
const MAX_COLUMNS: usize = i16::MAX as usize;

pub(crate) fn to_result_columns(schema: &Schema) -> SqlResult<Vec<Column>> {
    if schema.fields().len() > MAX_COLUMNS {
        let message = format!("a result may have at most {MAX_COLUMNS} columns");
        return Err(SqlError::new(code::LIMIT_EXCEEDED, message));
    }
    let columns =
        schema.fields().iter().map(|field| Column::new(replace_nul(field.name()), field.data_type()));
    Ok(columns.collect())
}

/// The format codes of a Bind message: none for all text, one for all, or one each.
#[derive(Debug, Clone, Default)]
pub(crate) struct Formats(Vec<i16>);

impl Formats {
    pub fn new(codes: Vec<i16>) -> SqlResult<Self> {
        match codes.iter().find(|code| !matches!(code, 0 | 1)) {
            Some(code) => Err(SqlError::protocol_violation(format!("{code} is not a format code"))),
            None => Ok(Self(codes)),
        }
    }

    /// For each of `count` values, whether it is binary.
    pub fn to_binary_flags(&self, count: usize) -> SqlResult<Vec<bool>> {
        match self.0.as_slice() {
            [] => Ok(vec![false; count]),
            [code] => Ok(vec![*code == 1; count]),
            codes if codes.len() == count => Ok(codes.iter().map(|code| *code == 1).collect()),
            codes => Err(SqlError::protocol_violation(format!(
                "Bind gave {} formats for {count} values",
                codes.len()
            ))),
        }
    }
}

pub(crate) fn build_row_description(columns: &[Column], formats: &Formats) -> SqlResult<RowDescription> {
    let fields = columns.iter().zip(formats.to_binary_flags(columns.len())?).map(|(column, binary)| {
        // Without the modifier, Spark reads every numeric as decimal(38, 18).
        let modifier = match column.data_type {
            DataType::Decimal128(precision, scale) => (i32::from(precision) << 16 | i32::from(scale)) + 4,
            _ => -1,
        };
        let (oid, length) = (column.postgres_type.oid(), get_type_length(&column.postgres_type));
        // Naming no table spares JDBC clients a catalog query for each result.
        FieldDescription::new(column.name.clone(), 0, 0, oid, length, modifier, binary.into())
    });
    Ok(RowDescription::new(fields.collect()))
}
