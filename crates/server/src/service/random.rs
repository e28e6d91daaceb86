//! Random bytes for keys.

use ring::rand::{SystemRandom, generate};

use crate::error::{SqlError, SqlResult};

pub(crate) fn generate_random_bytes<const N: usize>() -> SqlResult<[u8; N]> {
    let bytes = generate(&SystemRandom::new());
    Ok(bytes.map_err(|_| SqlError::internal_error("the system random number generator failed"))?.expose())
}
