//! Parameterizes a sample query: the literals that it compares with columns become function parameters.
//!
//!   sample:  SELECT count(*) AS n FROM SmallBoat WHERE space = 'fleet' AND aph_tod >= 10
//!   body:    SELECT count(*) AS n FROM main.s.SmallBoat
//!            WHERE (:space IS NULL OR space = :space) AND (:aph_tod_gte IS NULL OR aph_tod >= :aph_tod_gte)
//!
//! The body is the user's own query, so its result always has SQL's semantics.

mod analyze;
mod arguments;
pub(crate) mod comparison;
pub(crate) mod legacy_columns;
pub(crate) mod unparse;

pub(crate) use self::analyze::analyze_sample;
pub use self::analyze::{ObjectReference, ParameterizedQuery, ResultNames, SampleField};
