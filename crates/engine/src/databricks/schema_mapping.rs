//! Points a query's tables at other schemas, for catalogs that publish a data model under another name.

use std::ops::{ControlFlow, Range};

use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::Dialect;
use datafusion::sql::sqlparser::ast::{ObjectName, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::tokenizer::Location;

use crate::{Result, Session};

/// A catalog and a schema.
pub type SchemaReference = (String, String);

/// Replaces the first schema of each of `schema_mappings` with the second, in the table names of `sql`. The
/// rest of the text is unchanged.
pub fn map_schemas(
    session: &Session,
    sql: &str,
    schema_mappings: Vec<(SchemaReference, SchemaReference)>,
) -> Result<String> {
    let statement = session.parse_statement(sql)?;
    let mut rewriter = SchemaRewriter { sql, schema_mappings, edits: Vec::new() };
    let _ = statement.as_query().map(|query| query.visit(&mut rewriter));
    rewriter.edits.sort_by_key(|(range, _)| range.start);
    let mut rewritten = sql.to_owned();
    for (range, replacement) in rewriter.edits.into_iter().rev() {
        rewritten.replace_range(range, &replacement);
    }
    Ok(rewritten)
}

struct SchemaRewriter<'a> {
    sql: &'a str,
    schema_mappings: Vec<(SchemaReference, SchemaReference)>,
    edits: Vec<(Range<usize>, String)>,
}

impl SchemaRewriter<'_> {
    fn build_edit(&self, name: &ObjectName) -> Option<(Range<usize>, String)> {
        let parts: Vec<_> = name.0.iter().map(|part| part.as_ident()).collect::<Option<_>>()?;
        let (catalog, schema) = match parts[..] {
            [catalog, schema, _] => (Some(catalog), schema),
            [schema, _] => (None, schema),
            _ => return None,
        };
        let (_, to) = self.schema_mappings.iter().find(|(from, _)| {
            equals_ignore_case(&from.1, &schema.value)
                && catalog.is_none_or(|catalog| equals_ignore_case(&from.0, &catalog.value))
        })?;
        let quote = |part| Dialect::Databricks.quote_identifier(part);
        let range = self.get_byte_offset(parts[0].span.start)?..self.get_byte_offset(schema.span.end)?;
        Some((range, format!("{}.{}", quote(&to.0), quote(&to.1))))
    }

    /// Lines and columns count from one, and columns count characters.
    fn get_byte_offset(&self, location: Location) -> Option<usize> {
        let lines = self.sql.split_inclusive('\n').take(location.line.checked_sub(1)? as usize);
        let line_start: usize = lines.map(str::len).sum();
        let (column_offset, _) =
            self.sql[line_start..].char_indices().nth(location.column.checked_sub(1)? as usize)?;
        Some(line_start + column_offset)
    }
}

impl Visitor for SchemaRewriter<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, .. } | TableFactor::Function { name, .. } = factor {
            self.edits.extend(self.build_edit(name));
        }
        ControlFlow::Continue(())
    }
}
