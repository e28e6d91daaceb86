"""Converts intervals without months, such as the difference of two timestamps, to durations."""

import datetime
from typing import Any

import pyarrow as pa

_MICROSECONDS_PER_DAY = 86_400_000_000


def contains_interval(data_type: pa.DataType) -> bool:
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return pa.types.is_interval(data_type) or any(map(contains_interval, children))


def convert_interval_value(value: Any) -> Any:
    """Replaces each interval without months in the Python value `value` with a `timedelta`."""
    if isinstance(value, pa.MonthDayNano):
        return value if value.months else datetime.timedelta(value.days, 0, value.nanoseconds // 1000)
    if isinstance(value, dict):
        return {key: convert_interval_value(item) for key, item in value.items()}
    return type(value)(map(convert_interval_value, value)) if isinstance(value, list | tuple) else value


def convert_interval_columns(table: pa.Table) -> pa.Table:
    """Replaces each interval column that has no months with a duration column."""
    for index, field in enumerate(table.schema):
        if contains_interval(field.type):
            table = table.set_column(index, field.name, _convert_array(table.column(index).combine_chunks()))
    return table


def _convert_array(array: pa.Array) -> pa.Array:
    # Imported here because it is slow to load.
    import pyarrow.compute as pc

    if not contains_interval(array.type):
        return array
    if pa.types.is_struct(array.type):
        children = list(map(_convert_array, array.flatten()))
        return pa.StructArray.from_arrays(children, array.type.names, mask=array.is_null())
    if pa.types.is_list(array.type):
        return pa.ListArray.from_arrays(array.offsets, _convert_array(array.values), mask=array.is_null())
    if not pa.types.is_interval(array.type):
        return array

    def read_component(data_type: pa.DataType, index: int) -> pa.Array:
        """Arrow has no kernel for this. A value is 32 bits of months, 32 of days and 64 of nanoseconds."""
        stride = 16 // data_type.byte_width
        buffer = array.buffers()[1]
        values = pa.Array.from_buffers(data_type, (array.offset + len(array)) * stride, [None, buffer])
        component = pc.list_element(pa.FixedSizeListArray.from_arrays(values, stride)[array.offset :], index)
        return pc.if_else(array.is_valid(), component.cast(pa.int64()), None)

    if pc.any(pc.not_equal(read_component(pa.int32(), 0), 0)).as_py():
        return array
    try:
        days = pc.multiply_checked(read_component(pa.int32(), 1), _MICROSECONDS_PER_DAY)
        return pc.add_checked(days, pc.divide(read_component(pa.int64(), 1), 1000)).cast(pa.duration("us"))
    except pa.ArrowInvalid:
        # Too long for a duration.
        return array
