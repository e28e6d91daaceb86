//! The API counts offsets in UTF-16 code units, as JavaScript does.

/// Returns the length of `text` in UTF-16 code units.
pub(super) fn count_code_units(text: &str) -> usize {
    text.encode_utf16().count()
}

/// Returns the byte offset of the first character at or after the UTF-16 `offset`.
pub(super) fn to_byte_offset(text: &str, offset: usize) -> usize {
    let mut code_unit_count = 0;
    let found = text.char_indices().find(|(_, character)| {
        code_unit_count += character.len_utf16();
        code_unit_count - character.len_utf16() >= offset
    });
    found.map_or(text.len(), |(byte_offset, _)| byte_offset)
}
