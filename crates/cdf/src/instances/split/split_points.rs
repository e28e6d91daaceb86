//! Divides a weighted sample of ids into splits of equal weight.
//!
//! Splits are the leaves of a binary tree. Each inner node routes a row by a predicate or its negation, so
//! the leaves are disjoint and complete under any collation. The sample affects only their balance.

use std::ops::Bound;
use std::sync::Arc;

use itertools::Itertools;

use crate::{Filter, InstanceField, InstanceId, Value};

/// How far a split point may deviate from its target, as a fraction of one split, to be simpler.
const TOLERANCE: f64 = 0.02;
/// The clauses of one predicate besides its prefixes: `not`, `or`, the spaces, `and`, the space, `or`.
const CLAUSES_PER_PREDICATE: usize = 6;

/// An id that stands for `weight` rows.
#[derive(Clone, Debug)]
pub(super) struct WeightedId {
    pub id: InstanceId,
    pub weight: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SplitStrategy {
    Ranges,
    Prefixes,
}

/// Matches all rows of `spaces`, and an id range of `partial_space`.
#[derive(Debug)]
struct SplitPredicate {
    spaces: Vec<String>,
    partial_space: Option<(String, ExternalIdRange)>,
}

#[derive(Debug)]
enum ExternalIdRange {
    Below(String),
    Prefixed(Vec<String>),
}

/// The predicates on the path to a leaf, each with the result that leads there.
#[derive(Clone, Debug, Default)]
pub(super) struct InstanceSplit(Vec<(Arc<SplitPredicate>, bool)>);

impl InstanceSplit {
    pub fn to_filter(&self) -> Filter {
        Filter::and(self.0.iter().map(|(predicate, is_match)| {
            if *is_match { predicate.to_filter() } else { predicate.to_filter().negate() }
        }))
    }

    /// An estimate, because CDF may use a different collation.
    pub fn probably_contains(&self, space: &str, id: &str) -> bool {
        self.0.iter().all(|(predicate, is_match)| predicate.probably_matches(space, id) == *is_match)
    }

    fn split_on(&self, predicate: SplitPredicate) -> [InstanceSplit; 2] {
        let predicate = Arc::new(predicate);
        [true, false].map(|is_match| {
            InstanceSplit(self.0.iter().cloned().chain([(Arc::clone(&predicate), is_match)]).collect())
        })
    }
}

impl SplitPredicate {
    fn to_filter(&self) -> Filter {
        let partial_space = self.partial_space.iter().map(|(space, ids)| {
            let ids = match ids {
                ExternalIdRange::Below(id) => build_upper_bound_filter(id),
                ExternalIdRange::Prefixed(prefixes) => {
                    Filter::or(prefixes.iter().map(|p| Filter::Prefix(InstanceField::ExternalId, p.clone())))
                }
            };
            // CDF's index begins with the space.
            Filter::and([Filter::from_strings(InstanceField::Space, [space]), ids])
        });
        Filter::or(
            [Filter::from_strings(InstanceField::Space, &self.spaces)].into_iter().chain(partial_space),
        )
    }

    fn probably_matches(&self, space: &str, id: &str) -> bool {
        match &self.partial_space {
            Some((partial, ExternalIdRange::Below(bound))) if partial == space => id < bound.as_str(),
            Some((partial, ExternalIdRange::Prefixed(prefixes))) if partial == space => {
                prefixes.iter().any(|prefix| id.starts_with(prefix))
            }
            _ => self.spaces.iter().any(|included| included == space),
        }
    }

    fn count_clauses(&self) -> usize {
        match &self.partial_space {
            Some((_, ExternalIdRange::Prefixed(prefixes))) => CLAUSES_PER_PREDICATE + prefixes.len(),
            _ => CLAUSES_PER_PREDICATE,
        }
    }
}

pub(super) fn build_upper_bound_filter(id: &str) -> Filter {
    Filter::Range {
        field: InstanceField::ExternalId,
        lower: Bound::Unbounded,
        upper: Bound::Excluded(Value::Text(id.to_owned())),
    }
}

/// Builds at most `split_count` splits of at most `clauses` clauses each. `samples` are sorted by id.
pub(super) fn build_splits(
    samples: &[WeightedId],
    split_count: usize,
    strategy: SplitStrategy,
    clauses: usize,
) -> Vec<InstanceSplit> {
    let mut leaves = Vec::new();
    split_recursively(
        InstanceSplit::default(),
        samples.iter().collect(),
        split_count,
        strategy,
        clauses,
        &mut leaves,
    );
    leaves
}

fn split_recursively(
    split: InstanceSplit,
    samples: Vec<&WeightedId>,
    split_count: usize,
    strategy: SplitStrategy,
    clauses: usize,
    leaves: &mut Vec<InstanceSplit>,
) {
    let total = sum_weights(&samples);
    let split_weight = total / split_count as f64;
    let levels = split_count.next_power_of_two().ilog2() as usize;
    // Nodes near the root have more ids to separate, so each takes half of the spare clauses.
    let spare = clauses.saturating_sub(levels * CLAUSES_PER_PREDICATE);
    let max_prefixes = if levels > 1 { spare / 2 } else { spare };
    if split_count < 2 || clauses < CLAUSES_PER_PREDICATE {
        return leaves.push(split);
    }
    let predicate = choose_predicate(
        &samples,
        split_weight * (split_count / 2) as f64,
        split_weight * TOLERANCE,
        strategy,
        max_prefixes,
    );
    let (matching, remaining): (Vec<&WeightedId>, Vec<&WeightedId>) = samples
        .iter()
        .partition(|sample| predicate.probably_matches(&sample.id.space, &sample.id.external_id));
    if matching.is_empty() || remaining.is_empty() {
        return leaves.push(split);
    }
    let matching_split_count =
        ((sum_weights(&matching) / split_weight).round() as usize).clamp(1, split_count - 1);
    let clauses = clauses.saturating_sub(predicate.count_clauses());
    let [matching_split, remaining_split] = split.split_on(predicate);
    split_recursively(matching_split, matching, matching_split_count, strategy, clauses, leaves);
    split_recursively(
        remaining_split,
        remaining,
        split_count - matching_split_count,
        strategy,
        clauses,
        leaves,
    );
}

fn sum_weights(samples: &[&WeightedId]) -> f64 {
    samples.iter().map(|sample| sample.weight).sum()
}

/// Chooses a predicate that matches the leading samples, up to about `target_weight`.
fn choose_predicate(
    samples: &[&WeightedId],
    mut target_weight: f64,
    tolerance: f64,
    strategy: SplitStrategy,
    max_prefixes: usize,
) -> SplitPredicate {
    let mut spaces = Vec::new();
    for group in samples.chunk_by(|a, b| a.id.space == b.id.space) {
        let (space, space_weight) = (group[0].id.space.clone(), sum_weights(group));
        let is_indivisible = group.len() == 1;
        if space_weight <= target_weight + tolerance
            || is_indivisible && (space_weight < 2.0 * target_weight || spaces.is_empty())
        {
            spaces.push(space);
            target_weight -= space_weight;
        } else if target_weight <= tolerance || is_indivisible {
            break;
        } else {
            let ids = match strategy {
                SplitStrategy::Ranges => ExternalIdRange::Below(find_upper_bound(group, target_weight)),
                SplitStrategy::Prefixes => {
                    ExternalIdRange::Prefixed(choose_prefixes(group, target_weight, tolerance, max_prefixes))
                }
            };
            return SplitPredicate { spaces, partial_space: Some((space, ids)) };
        }
    }
    SplitPredicate { spaces, partial_space: None }
}

fn find_upper_bound(samples: &[&WeightedId], mut target_weight: f64) -> String {
    let first_beyond = samples.iter().find_or_last(|sample| {
        target_weight -= sample.weight;
        target_weight < -sample.weight / 2.0
    });
    first_beyond.map(|sample| sample.id.external_id.clone()).unwrap_or_default()
}

/// Walks the prefix trie, taking subtrees while they fit and descending into the first that does not.
fn choose_prefixes(
    mut samples: &[&WeightedId],
    mut target_weight: f64,
    tolerance: f64,
    max_prefixes: usize,
) -> Vec<String> {
    let mut taken = Vec::new();
    while let [first, .., last] = samples {
        let depth = get_common_prefix_length(&first.id.external_id, &last.id.external_id);
        let next = |sample: &WeightedId| sample.id.external_id[depth..].chars().next();
        let mut entered: &[&WeightedId] = &[];
        for branch in samples.chunk_by(|a, b| next(a) == next(b)) {
            let Some(character) = next(branch[0]) else { continue };
            let prefix = format!("{}{character}", &branch[0].id.external_id[..depth]);
            // CDF may read a backslash as an escape.
            if target_weight <= tolerance || taken.len() >= max_prefixes || prefix.contains('\\') {
                continue;
            }
            if sum_weights(branch) > target_weight + tolerance {
                entered = branch;
                break;
            }
            target_weight -= sum_weights(branch);
            taken.push(prefix);
        }
        samples = entered;
    }
    taken
}

/// The length in bytes of the characters that both begin with.
pub(crate) fn get_common_prefix_length(a: &str, b: &str) -> usize {
    a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::{build_proptest_config, build_source};

    const STRATEGIES: [SplitStrategy; 2] = [SplitStrategy::Ranges, SplitStrategy::Prefixes];

    fn build_samples(ids: impl IntoIterator<Item = (String, String)>) -> Vec<WeightedId> {
        let ids = ids.into_iter().map(|(space, id)| InstanceId::new(space, id)).sorted().dedup();
        ids.map(|id| WeightedId { id, weight: 1.0 }).collect()
    }

    /// Evaluates `filter` independently of the predicates that it was built from.
    fn matches_filter(filter: &Filter, id: &InstanceId) -> bool {
        let space = Value::Text(id.space.clone());
        match filter {
            Filter::All => true,
            Filter::Nothing => false,
            Filter::And(terms) => terms.iter().all(|term| matches_filter(term, id)),
            Filter::Or(terms) => terms.iter().any(|term| matches_filter(term, id)),
            Filter::Not(term) => !matches_filter(term, id),
            Filter::Equals(InstanceField::Space, value) => *value == space,
            Filter::In(InstanceField::Space, values) => values.contains(&space),
            Filter::Prefix(InstanceField::ExternalId, prefix) => id.external_id.starts_with(prefix),
            Filter::Range { upper: Bound::Excluded(Value::Text(bound)), .. } => id.external_id < *bound,
            other => panic!("unexpected filter {other:?}"),
        }
    }

    #[test]
    fn uniform_ids_split_evenly() {
        let samples = build_samples((0..1000).map(|index| ("a".into(), format!("pump-{index:03}"))));
        for strategy in STRATEGIES {
            let splits = build_splits(&samples, 4, strategy, 64);
            assert_eq!(splits.len(), 4);
            for filter in splits.iter().map(InstanceSplit::to_filter) {
                let row_count = samples.iter().filter(|sample| matches_filter(&filter, &sample.id)).count();
                assert!((240..=260).contains(&row_count), "{strategy:?}: {row_count}");
            }
        }
    }

    #[test]
    fn too_few_samples_or_clauses_give_one_split() {
        let samples = build_samples((0..10).map(|index| ("a".into(), index.to_string())));
        for (samples, clauses) in
            [(&samples[..0], 64), (&samples[..1], 64), (&samples[..], CLAUSES_PER_PREDICATE - 1)]
        {
            let splits = build_splits(samples, 8, SplitStrategy::Ranges, clauses);
            assert_eq!(splits.iter().map(InstanceSplit::to_filter).collect_vec(), [Filter::All]);
        }
    }

    proptest! {
        #![proptest_config(build_proptest_config(200))]

        #[test]
        fn every_id_matches_exactly_one_split_within_the_clause_limit(
            sampled_ids in prop::collection::vec(("[a-c]", r"[a-c0-3å\\]{1,4}"), 0..60),
            other_ids in prop::collection::vec(("[a-d]", r"[a-d0-4å\\]{1,5}"), 20),
            split_count in 1..17usize,
            clauses in 1..65usize,
        ) {
            let samples = build_samples(sampled_ids.clone());
            for strategy in STRATEGIES {
                let splits = build_splits(&samples, split_count, strategy, clauses);
                let filters = splits.iter().map(InstanceSplit::to_filter).collect_vec();
                prop_assert!(filters.len() <= split_count);
                // The `and` around a split's predicates merges with that of the read.
                prop_assert!(filters.iter().all(|filter| filter.measure_size(&build_source(&[])).clauses <= clauses + 1));
                for (space, id) in sampled_ids.iter().chain(&other_ids) {
                    let id = InstanceId::new(space, id);
                    prop_assert_eq!(filters.iter().filter(|filter| matches_filter(filter, &id)).count(), 1);
                }
            }
        }
    }
}
