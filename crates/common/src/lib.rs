//! Small utilities that several crates need. This crate knows neither SQL nor CDF.

mod cancellation;
mod case;
mod encoding;
pub mod owner_only;
mod redact;
mod suggest;

pub use cancellation::{CancellationGuard, CancellationToken, check_cancellation};
pub use case::equals_ignore_case;
pub use encoding::{EncodingError, decode_text};
pub use redact::redact_secrets;
pub use suggest::{find_closest_name, get_name_similarity};
