//! Partitions the text keys that a truncated response lacks, so that they can be requested concurrently.

use itertools::Itertools;

use crate::instances::split::get_common_prefix_length;
use crate::{Filter, InstanceField};

/// Each prefix is a clause of the filter.
const MAX_PREFIXES: usize = 24;

/// Returns filters on `field` of which each key matches exactly one: up to `partition_count` sets of
/// prefixes, and all other keys. `sample` affects only their balance.
///
/// The sample may be any subset of the keys, such as the lowest. So the prefixes vary both the character after
/// its common prefix, and the last character of that.
pub(super) fn partition_keys(field: InstanceField, sample: &[&str], partition_count: usize) -> Vec<Filter> {
    let (min_key, max_key) = sample.iter().copied().minmax().into_option().unwrap_or_default();
    let common = &min_key[..get_common_prefix_length(min_key, max_key)];
    let next_characters = sample.iter().filter_map(|key| key[common.len()..].chars().next());
    let children = next_characters
        .filter(char::is_ascii_alphanumeric)
        .flat_map(|character| if character.is_ascii_digit() { '0'..='9' } else { character..=character })
        // CDF may match a prefix ignoring case.
        .unique_by(char::to_ascii_lowercase)
        .sorted()
        .map(|character| format!("{common}{character}"));
    let siblings =
        common.strip_suffix(|character: char| character.is_ascii_digit()).into_iter().flat_map(|parent| {
            ('0'..='9').map(move |digit| format!("{parent}{digit}")).filter(|sibling| sibling != common)
        });
    let prefixes =
        siblings.chain(children).take(MAX_PREFIXES).map(|text| Filter::Prefix(field, text)).collect_vec();
    let mut partitions = (0..partition_count.min(prefixes.len()))
        .map(|index| Filter::or(prefixes[index..].iter().step_by(partition_count).cloned()))
        .collect_vec();
    partitions.push(Filter::or(partitions.clone()).negate());
    partitions
}
