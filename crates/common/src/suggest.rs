//! Suggestions for misspelled names, for "did you mean" hints.

const MIN_SIMILARITY: f64 = 0.55;

/// Returns the candidate most similar to `name`, ignoring case, or `None` if none is similar enough.
pub fn find_closest_name<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates
        .into_iter()
        .map(|candidate| (get_name_similarity(name, candidate), candidate))
        .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1)))
        .map(|(_, candidate)| candidate)
}

/// Returns a value from 0 to 1 that falls with the edit distance between the names, ignoring case.
pub fn get_name_similarity(name: &str, candidate: &str) -> f64 {
    // The edit distance costs the product of the lengths, and a much longer string cannot be a typo.
    if name.len() > 4 * candidate.len() {
        return 0.0;
    }
    strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &candidate.to_lowercase())
}
