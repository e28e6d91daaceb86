//! The SQL names of data models and views. Saved queries depend on these exact rules.

use cdfsql_cdf::DataModelId;
use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::Dialect;

/// The schema of time series and edges, which every catalog has.
pub const SERIES_SCHEMA: &str = "cdf_models";
pub(crate) const CLASSIC_SCHEMA: &str = "_cdf";
pub(crate) const INFORMATION_SCHEMA: &str = "information_schema";
const FUNCTION_SUFFIX: &str = "_udtf";

/// Returns the schema name of a data model: `space_externalid_version`.
pub fn get_schema_name(model: &DataModelId) -> String {
    format!("{}_{}_{}", model.space, model.external_id.to_lowercase(), model.version)
}

/// Returns the default secret scope, which all versions of `model` share.
pub fn get_scope_name(model: &DataModelId) -> String {
    format!("cdf_{}_{}", model.space, model.external_id.to_lowercase())
}

/// Returns the name of a view's table function: `small_boat_udtf` for `SmallBoat`.
pub fn get_function_name(view: &str) -> String {
    if view.to_lowercase().ends_with(FUNCTION_SUFFIX) {
        return view.to_lowercase();
    }
    let characters: Vec<char> = view.chars().collect();
    let mut words = Vec::<String>::new();
    for (index, character) in characters.iter().enumerate().filter(|(_, c)| c.is_ascii_alphanumeric()) {
        let previous = index.checked_sub(1).map_or('_', |index| characters[index]);
        let continues_word = match character {
            '0'..='9' => previous.is_ascii_digit(),
            'a'..='z' => previous.is_ascii_alphabetic(),
            _ => {
                previous.is_ascii_uppercase()
                    && !characters.get(index + 1).is_some_and(char::is_ascii_lowercase)
            }
        };
        match words.last_mut().filter(|_| continues_word) {
            Some(word) => word.push(character.to_ascii_lowercase()),
            None => words.push(character.to_ascii_lowercase().into()),
        }
    }
    if let [.., three, d] = &mut words[..]
        && (three.as_str(), d.as_str()) == ("3", "d")
    {
        three.push('d');
        words.pop();
    }
    words.join("_") + FUNCTION_SUFFIX
}

/// Returns `name` as a part of a qualified name, in quotes only if it has characters that require them.
pub fn format_identifier(name: &str, dialect: Dialect) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    if is_plain { name.to_owned() } else { dialect.quote_identifier(name) }
}

/// Filters case-insensitive `matches` to the exact ones, if there are any.
pub(crate) fn prefer_exact_matches<T>(
    mut matches: Vec<T>,
    requested_name: &str,
    name: impl Fn(&T) -> &str,
) -> Vec<T> {
    if matches.iter().any(|item| name(item) == requested_name) {
        matches.retain(|item| name(item) == requested_name);
    }
    matches
}

/// A unique name, and the ambiguous default name that it replaces, if any.
#[derive(Clone)]
pub(crate) struct DisambiguatedName {
    pub name: String,
    pub ambiguous_name: Option<String>,
}

impl DisambiguatedName {
    pub fn new(default_name: String, is_ambiguous: bool, build_unique_name: impl FnOnce() -> String) -> Self {
        if is_ambiguous {
            Self { name: build_unique_name(), ambiguous_name: Some(default_name) }
        } else {
            Self { name: default_name, ambiguous_name: None }
        }
    }

    pub fn is_match(&self, requested_name: &str) -> bool {
        equals_ignore_case(&self.name, requested_name)
            || self
                .ambiguous_name
                .as_ref()
                .is_some_and(|ambiguous_name| equals_ignore_case(ambiguous_name, requested_name))
    }

    pub fn map_names(&self, transform: impl Fn(&str) -> String) -> Self {
        Self { name: transform(&self.name), ambiguous_name: self.ambiguous_name.as_deref().map(transform) }
    }
}
