//! Decodes text files in the encodings that editors and shells write.

/// The input is in no supported text encoding.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the text is not UTF-8, nor UTF-16 with a byte-order mark")]
pub struct EncodingError;

impl EncodingError {
    /// Advice on how to resolve the error.
    pub const HINT: &str = "save the file as UTF-8";
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark. A NUL character indicates another encoding.
pub fn decode_text(bytes: &[u8]) -> Result<String, EncodingError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') { Err(EncodingError) } else { Ok(text.into_owned()) }
}
