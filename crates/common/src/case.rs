//! Case-insensitive names.

/// Returns whether `left` and `right` are equal after Unicode lower-casing.
///
/// It agrees with maps that are keyed by [`str::to_lowercase`].
pub fn equals_ignore_case(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        left.eq_ignore_ascii_case(right)
    } else {
        left.to_lowercase() == right.to_lowercase()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comparison_is_symmetric_beyond_ascii() {
        for (left, right) in [("Pump", "pUMP"), ("Ålesund", "åLESUND"), ("k", "\u{212a}"), ("ΟΔΟΣ", "οδος")]
        {
            assert!(equals_ignore_case(left, right) && equals_ignore_case(right, left), "{left}");
        }
        assert!(!equals_ignore_case("Ålesund", "Alesund"));
    }
}
