//! Generates synthetic ids that are evenly spaced between the first and the last id of a space.
//!
//! Rows arrive in insertion order, so the first page of `pump-000000` to `pump-199999` is a biased sample.
//! Ids are interpolated as mixed-radix numbers whose digits are the characters observed at each position.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::split_points::get_common_prefix_length;

/// Positions are read as digits until they can represent this many ids.
const RESOLUTION: u128 = 1 << 40;

/// Returns up to `count` ascending ids from the minimum to the maximum of `known_ids`.
pub(super) fn interpolate_ids(known_ids: &[&str], count: usize) -> Vec<String> {
    let Some((min_id, max_id)) = known_ids.iter().minmax().into_option() else { return Vec::new() };
    let (common_prefix, _) = min_id.split_at(get_common_prefix_length(min_id, max_id));
    let suffixes: Vec<Vec<char>> =
        known_ids.iter().map(|id| id[common_prefix.len()..].chars().collect()).collect();
    let alphabets = infer_alphabets(&suffixes);

    let number = |id: &str| {
        let mut characters = id[common_prefix.len()..].chars();
        alphabets.iter().fold(0u128, |number, digits| {
            let digit = characters.next().and_then(|character| digits.binary_search(&character).ok());
            number * digits.len() as u128 + digit.unwrap_or(0) as u128
        })
    };
    let format_id = |mut number: u128| {
        let mut reversed = Vec::new();
        for digits in alphabets.iter().rev() {
            reversed.push(digits[(number % digits.len() as u128) as usize]);
            number /= digits.len() as u128;
        }
        common_prefix.chars().chain(reversed.into_iter().rev()).collect()
    };
    let low = number(min_id);
    let span = number(max_id).saturating_sub(low) + 1;
    (0..count as u128).map(|step| low + span * step / count as u128).dedup().map(format_id).collect()
}

/// Infers the characters of each position: those observed there, extended within their class.
fn infer_alphabets(suffixes: &[Vec<char>]) -> Vec<Vec<char>> {
    let mut alphabets: Vec<Vec<char>> = Vec::new();
    while alphabets.iter().map(|digits| digits.len() as u128).product::<u128>() < RESOLUTION {
        let mut observed: BTreeSet<char> =
            suffixes.iter().filter_map(|suffix| suffix.get(alphabets.len())).copied().collect();
        if observed.is_empty() {
            break;
        }
        // The first position shows little more than its two extremes. The others hint at what lies between.
        if alphabets.is_empty() {
            observed.extend(suffixes.iter().flatten().filter(|character| character.is_alphanumeric()));
        }
        // Once a number's leading digit varies, those after it take every value.
        let is_within_number =
            alphabets.last().is_some_and(|before| before.len() > 1 && before.contains(&'0'));
        if observed.iter().any(char::is_ascii_digit)
            && (is_within_number || !observed.iter().all(char::is_ascii_digit))
        {
            observed.insert('9');
        }
        if observed.len() > 1 {
            for class in ['0'..='9', 'A'..='Z', 'a'..='z'] {
                let last = observed.range(class.clone()).next_back().copied();
                observed.extend(last.into_iter().flat_map(|last| *class.start()..=last));
            }
        }
        alphabets.push(observed.into_iter().collect());
    }
    alphabets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numeric_suffixes_are_evenly_spaced() {
        let ids = interpolate_ids(&["pump-000000", "pump-000001", "pump-199998", "pump-199999"], 4);
        let numbers = ids.iter().map(|id| id.strip_prefix("pump-").unwrap().parse::<u32>().unwrap());
        assert_eq!(numbers.collect_vec(), [0, 50_000, 100_000, 150_000]);
    }

    #[test]
    fn degenerate_inputs_give_no_synthetic_ids() {
        assert!(interpolate_ids(&[], 8).is_empty());
        assert_eq!(interpolate_ids(&["泵", "泵"], 8), ["泵"]);
    }
}
