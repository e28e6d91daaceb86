//! Maps Arrow types to PostgreSQL types.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use postgres_types::Type;

/// A result column as a PostgreSQL client sees it.
#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    /// What the values are converted to before they are encoded.
    pub data_type: DataType,
    pub postgres_type: Type,
}

impl Column {
    /// Describes a column of the Arrow type `data_type`.
    pub fn new(name: String, data_type: &DataType) -> Self {
        Self { name, data_type: to_wire_type(data_type), postgres_type: to_postgres_type(data_type) }
    }
}

/// Returns the PostgreSQL type that values of `data_type` are sent as.
pub fn to_postgres_type(data_type: &DataType) -> Type {
    let (element, is_array) = match to_wire_type(data_type) {
        DataType::List(item) => (item.data_type().clone(), true),
        scalar => (scalar, false),
    };
    let (scalar, array) = match element {
        DataType::Boolean => (Type::BOOL, Type::BOOL_ARRAY),
        DataType::Int16 => (Type::INT2, Type::INT2_ARRAY),
        DataType::Int32 => (Type::INT4, Type::INT4_ARRAY),
        DataType::Int64 => (Type::INT8, Type::INT8_ARRAY),
        DataType::Float32 => (Type::FLOAT4, Type::FLOAT4_ARRAY),
        DataType::Float64 => (Type::FLOAT8, Type::FLOAT8_ARRAY),
        DataType::Decimal128(..) => (Type::NUMERIC, Type::NUMERIC_ARRAY),
        DataType::Binary => (Type::BYTEA, Type::BYTEA_ARRAY),
        DataType::Date32 => (Type::DATE, Type::DATE_ARRAY),
        DataType::Time64(_) => (Type::TIME, Type::TIME_ARRAY),
        DataType::Timestamp(_, None) => (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
        DataType::Timestamp(_, Some(_)) => (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
        DataType::Interval(_) => (Type::INTERVAL, Type::INTERVAL_ARRAY),
        _ => (Type::TEXT, Type::TEXT_ARRAY),
    };
    if is_array { array } else { scalar }
}

/// The canonical Arrow type of each PostgreSQL type. Types with no equivalent are sent as text.
fn to_wire_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Boolean | Int32 | Int64 | Float64 | Utf8View => data_type.clone(),
        Int8 | Int16 | UInt8 => Int16,
        UInt16 => Int32,
        // DataFusion's row numbers and lengths are unsigned, where PostgreSQL's are bigint.
        UInt32 | UInt64 => Int64,
        Float16 | Float32 => Float32,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => match *scale {
            ..0 => Decimal128(38, 0),
            _ => Decimal128((*precision).min(38), (*scale).min(38)),
        },
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date32 | Date64 => Date32,
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.clone()),
        Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
        Interval(_) | Duration(_) => Interval(IntervalUnit::MonthDayNano),
        Dictionary(_, values) => to_wire_type(values),
        List(item) | LargeList(item) | FixedSizeList(item, _) if !item.data_type().is_nested() => {
            DataType::new_list(to_wire_type(item.data_type()), true)
        }
        _ => Utf8,
    }
}

/// Returns `pg_type.typlen`.
pub fn get_type_length(postgres_type: &Type) -> i16 {
    match *postgres_type {
        Type::BOOL | Type::CHAR => 1,
        Type::INT2 => 2,
        Type::INT4 | Type::FLOAT4 | Type::DATE | Type::OID | Type::XID | Type::CID => 4,
        Type::INT8 | Type::FLOAT8 | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ => 8,
        Type::MONEY | Type::XID8 | Type::PG_LSN => 8,
        Type::TIMETZ => 12,
        Type::INTERVAL | Type::UUID | Type::POINT => 16,
        Type::NAME => 64,
        _ if postgres_type.name().starts_with("reg") => 4,
        _ => -1,
    }
}
