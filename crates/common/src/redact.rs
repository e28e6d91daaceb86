//! Removes secrets from messages, since servers, proxies and resolvers sometimes echo their input.

use std::cmp::Reverse;

/// Redacting shorter values would corrupt messages without protecting anything.
const MIN_SECRET_BYTES: usize = 4;

/// Replaces each of `secrets` in `text` with `[REDACTED]`, and also the host of a secret that is a URL.
pub fn redact_secrets<'a>(text: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let values = secrets.into_iter().map(str::trim).flat_map(|secret| {
        let host = secret.split_once("://").and_then(|(_, rest)| rest.split('/').next());
        std::iter::once(secret).chain(host)
    });
    let mut values: Vec<&str> = values.filter(|value| value.len() >= MIN_SECRET_BYTES).collect();
    // Longest first, so that a secret that contains another is removed entirely.
    values.sort_by_key(|value| Reverse(value.len()));
    values.into_iter().fold(text.to_owned(), |text, value| text.replace(value, "[REDACTED]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_secrets_and_hosts_are_redacted() {
        let secrets = ["abcd", "abcd-efgh", " https://cdf.invalid/api ", "to"];
        assert_eq!(redact_secrets("sent abcd-efgh to cdf.invalid", secrets), "sent [REDACTED] to [REDACTED]");
    }
}
