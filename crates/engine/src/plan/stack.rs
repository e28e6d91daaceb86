//! Stack growth for nested views and functions.

/// Grows the stack if needed: planning a body uses much of it in an unoptimised build, and bodies nest.
pub(super) fn run_with_stack<T>(operation: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(1 << 20, 8 << 20, operation)
}
