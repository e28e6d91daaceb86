//! The type rules for the arguments and result columns of stored views and functions.

use arrow::compute::can_cast_types;
use arrow::datatypes::DataType;

pub(super) fn get_element_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            item.data_type()
        }
        other => other,
    }
}

/// Strings convert to and from any non-list type. Other values stay within their type family.
pub(super) fn is_assignable(from: &DataType, to: &DataType) -> bool {
    let is_list = |data_type| get_element_type(data_type) != data_type;
    match (from, to) {
        (DataType::Null, _) => true,
        _ if is_list(from) || is_list(to) => {
            is_list(from) && is_list(to) && is_assignable(get_element_type(from), get_element_type(to))
        }
        _ if from.is_string() || to.is_string() => can_cast_types(from, to),
        _ if from.is_numeric() || to.is_numeric() => from.is_numeric() && to.is_numeric(),
        _ => can_cast_types(from, to),
    }
}

/// Returns `data_type` with each time zone replaced by `time_zone`.
pub(super) fn with_time_zone(data_type: &DataType, time_zone: &str) -> DataType {
    match data_type {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(time_zone.into())),
        DataType::List(item) => DataType::List(
            item.as_ref().clone().with_data_type(with_time_zone(item.data_type(), time_zone)).into(),
        ),
        other => other.clone(),
    }
}
