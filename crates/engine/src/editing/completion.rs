//! Completion of keywords, schemas, tables, functions, columns and arguments.

use std::sync::Arc;
use std::time::Duration;

use cdfsql_dialect::list_function_names;
use itertools::Itertools;

use super::highlight::{HighlightToken, KEYWORDS, TokenKind, tokenize_for_highlighting};
use crate::{CatalogMetadata, SchemaMetadata, Session, format_identifier};

/// How long completion waits for catalog metadata. Loading continues in the background after the timeout.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
const KEYWORDS_BEFORE_TABLE: [&str; 6] = ["from", "join", "describe", "table", "lateral", "view"];

/// The replacements for the word that ends at the cursor.
pub struct Completions {
    /// The byte offset of the word.
    pub start: usize,
    /// Quoted where necessary. A function ends with `(`, and an argument name with `=>`.
    pub candidates: Vec<String>,
}

/// Completes `sql`, which need not be valid, at the byte offset `cursor`.
pub async fn complete_sql(session: &Session, sql: &str, cursor: usize) -> Completions {
    let cursor = sql.floor_char_boundary(cursor);
    let (start, candidates) = find_candidates(session, sql, cursor).await;
    let normalize = |text: &str| text.trim_start_matches(['`', '"']).to_lowercase();
    let prefix = normalize(&sql[start..cursor]);
    let matches = candidates.into_iter().filter(|candidate| normalize(candidate).starts_with(&prefix));
    Completions { start, candidates: matches.unique().collect() }
}

async fn load_metadata(session: &Session) -> Option<Arc<CatalogMetadata>> {
    let session = session.clone();
    let loading = tokio::spawn(async move { session.load_catalog_metadata().await });
    tokio::time::timeout(METADATA_TIMEOUT, loading).await.ok()?.ok()?.ok()
}

/// Returns the start offset of the word at `cursor`, and the candidates to replace it.
async fn find_candidates(session: &Session, sql: &str, cursor: usize) -> (usize, Vec<String>) {
    let dialect = session.dialect();
    let tokens = tokenize_for_highlighting(sql, dialect);
    let current_token = tokens.iter().rfind(|token| token.start < cursor);
    let start = match current_token {
        Some(token) if token.is_word() => token.start,
        Some(HighlightToken { kind: TokenKind::String | TokenKind::Comment | TokenKind::Number, .. }) => {
            return (cursor, Vec::new());
        }
        _ => cursor,
    };
    let (preceding, following) = tokens.split_at(tokens.partition_point(|token| token.start < start));
    let is_in_statement = |token: &HighlightToken| token.text != ";";
    let first_index =
        preceding.iter().rposition(|token| !is_in_statement(token)).map_or(0, |index| index + 1);
    let end_index = preceding.len() + following.iter().take_while(|token| is_in_statement(token)).count();
    let statement: Vec<_> = tokens[first_index..end_index].iter().filter(|token| !token.is_blank()).collect();
    let before = &statement[..statement.partition_point(|token| token.start < start)];
    let Some(metadata) = load_metadata(session).await else { return (start, list_keywords().collect()) };
    let names = VisibleNames {
        metadata: &metadata,
        current_schema: session.get_setting("schema"),
        statement: &statement,
    };
    let quote_names = |found: Vec<&str>| -> Vec<String> {
        found.into_iter().map(|name| format_identifier(name, dialect)).collect()
    };
    let candidates = match before {
        [] => list_keywords().collect(),
        [.., qualifier, dot] if dot.matches_word(".") => quote_names(names.list_members(qualifier)),
        [.., last] if last.matches_word("use") || last.matches_word("schema") => {
            quote_names(names.list_schemas())
        }
        [first, .., last] if first.matches_word("show") && last.matches_word("in") => {
            quote_names(names.list_schemas())
        }
        [.., last] if KEYWORDS_BEFORE_TABLE.iter().any(|word| last.matches_word(word)) => {
            quote_names(names.list_relations())
        }
        _ => match find_enclosing_function(before).map(|function| names.list_parameters(function)) {
            Some(names) if !names.is_empty() => {
                quote_names(names).into_iter().map(|name| name + " =>").collect()
            }
            _ if start == cursor => quote_names(names.list_columns(|_| true)),
            _ => {
                let functions = list_function_names(dialect).map(|name| format!("{name}("));
                let columns = quote_names(names.list_columns(|_| true));
                columns.into_iter().chain(list_keywords()).chain(functions).collect()
            }
        },
    };
    (start, candidates)
}

fn list_keywords() -> impl Iterator<Item = String> {
    KEYWORDS.split(' ').map(String::from)
}

/// Returns the function whose next argument starts after the tokens `before`.
fn find_enclosing_function<'a>(before: &[&'a HighlightToken<'a>]) -> Option<&'a HighlightToken<'a>> {
    before.last().filter(|last| last.matches_word("(") || last.matches_word(","))?;
    let mut depth = 0;
    let opening = before.iter().rposition(|token| {
        depth += i32::from(token.matches_word(")")) - i32::from(token.matches_word("("));
        depth < 0
    })?;
    before[..opening].last().copied()
}

/// The names visible to the user, in the context of the statement being edited.
struct VisibleNames<'a> {
    metadata: &'a CatalogMetadata,
    current_schema: Option<String>,
    statement: &'a [&'a HighlightToken<'a>],
}

impl<'a> VisibleNames<'a> {
    fn list_schemas(&self) -> Vec<&'a str> {
        self.metadata.schemas.iter().map(|schema| schema.name.as_str()).collect()
    }

    /// Schemas that the statement names, then the current one, then the rest.
    fn build_search_path(&self) -> Vec<&'a SchemaMetadata> {
        let mut schemas: Vec<_> = self.metadata.schemas.iter().collect();
        schemas.sort_by_key(|schema| {
            let is_named = self.statement.iter().any(|token| token.matches_word(&schema.name));
            (
                !is_named,
                self.current_schema.as_ref().is_none_or(|name| !name.eq_ignore_ascii_case(&schema.name)),
            )
        });
        schemas
    }

    fn list_relations(&self) -> Vec<&'a str> {
        self.build_search_path()
            .into_iter()
            .flat_map(list_schema_objects)
            .chain(self.list_schemas())
            .collect()
    }

    /// What follows `qualifier.`: a catalog's schemas, a schema's contents, or a table's or alias's columns.
    fn list_members(&self, qualifier: &HighlightToken) -> Vec<&'a str> {
        if qualifier.matches_word(&self.metadata.catalog) {
            return self.list_schemas();
        }
        if let Some(schema) = self.metadata.schemas.iter().find(|schema| qualifier.matches_word(&schema.name))
        {
            return list_schema_objects(schema).collect();
        }
        let is_qualifier = |index: usize| {
            let alias = self.statement[index + 1..].iter().find(|token| !token.matches_word("as"));
            alias
                .into_iter()
                .chain([&self.statement[index]])
                .any(|token| token.matches_word(qualifier.strip_quotes()))
        };
        let qualified_columns = self.list_columns(is_qualifier);
        // The alias of a call or a subquery does not follow a name.
        if qualified_columns.is_empty() { self.list_columns(|_| true) } else { qualified_columns }
    }

    /// Returns the columns of the tables and functions at the token indexes that satisfy `is_selected`.
    fn list_columns(&self, is_selected: impl Fn(usize) -> bool) -> Vec<&'a str> {
        let path = self.build_search_path();
        let find_columns = |name: &HighlightToken| {
            path.iter().find_map(|schema| {
                let table = schema
                    .tables
                    .iter()
                    .find(|table| name.matches_word(&table.name))
                    .map(|table| &table.columns);
                table.or_else(|| {
                    schema.functions.iter().find(|f| name.matches_word(&f.name)).map(|f| &f.columns)
                })
            })
        };
        let named =
            (0..self.statement.len()).filter(|&index| self.statement[index].is_word() && is_selected(index));
        let columns =
            named.filter_map(|index| find_columns(self.statement[index])).flat_map(|columns| columns.iter());
        columns.map(|column| column.name.as_str()).collect()
    }

    fn list_parameters(&self, function: &HighlightToken) -> Vec<&'a str> {
        let mut functions = self.build_search_path().into_iter().flat_map(|schema| &schema.functions);
        let found = functions.find(|candidate| function.matches_word(&candidate.name));
        found
            .into_iter()
            .flat_map(|found| found.parameters.iter())
            .map(|parameter| parameter.name.as_str())
            .collect()
    }
}

fn list_schema_objects(schema: &SchemaMetadata) -> impl Iterator<Item = &str> {
    let tables = schema.tables.iter().map(|table| table.name.as_str());
    tables.chain(schema.functions.iter().map(|function| function.name.as_str()))
}
