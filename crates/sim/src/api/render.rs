//! Writes instances as JSON by joining fragments that the columns have rendered once.

use std::collections::BTreeMap;

use super::filter_evaluation::Row;
use super::{ApiResponse, Service, close_bracket, write_name};
use crate::project::{Property, StoredView, get_string_field};
use crate::store::{Column, Fragments, Table};

const BASE_FIELDS: [&str; 10] = [
    "instanceType",
    "version",
    "space",
    "externalId",
    "createdTime",
    "lastUpdatedTime",
    "deletedTime",
    "type",
    "startNode",
    "endNode",
];

/// The properties selected from one view.
pub struct Source<'a> {
    pub view: &'a StoredView,
    pub properties: Vec<&'a Property>,
}

enum RenderOp<'a> {
    Text(Box<[u8]>),
    Field { label: Box<[u8]>, column: &'a Column, fragments: &'a Fragments, writes_null: bool },
    Close,
}

/// Appends the rows as a JSON array, and a comma.
pub fn write_rows(service: &Service, rows: &[Row], sources: &[Source], response: &mut ApiResponse) {
    let selected_count: usize = sources.iter().map(|source| source.properties.len()).sum();
    response.counts.rows += rows.len() as u64;
    response.counts.values += (rows.len() * selected_count) as u64;
    let out = &mut response.body;
    out.reserve(rows.len() * (220 + 36 * selected_count));
    out.push(b'[');
    let mut layouts = BTreeMap::new();
    for run in rows.chunk_by(|a, b| a.table == b.table) {
        let table = run[0].get_table(&service.project);
        let ops = layouts
            .entry(run[0].table)
            .or_insert_with(|| build_row_layout(service, table, sources))
            .as_slice();
        run.iter().for_each(|row| write_row(ops, row.row_index(), out));
    }
    close_bracket(out, b']');
    out.push(b',');
}

fn write_row(ops: &[RenderOp], row_index: usize, out: &mut Vec<u8>) {
    for op in ops {
        match op {
            RenderOp::Text(text) => out.extend_from_slice(text),
            RenderOp::Field { label, column, fragments, writes_null } => {
                let fragment = match fragments.get_fragment(column.get_dictionary_index(row_index)) {
                    [] if *writes_null => b"null,",
                    [] => continue,
                    fragment => fragment,
                };
                out.extend_from_slice(label);
                out.extend_from_slice(fragment);
            }
            RenderOp::Close => {
                close_bracket(out, b'}');
                out.push(b',');
            }
        }
    }
}

fn build_row_layout<'a>(service: &Service, table: &'a Table, sources: &[Source]) -> Vec<RenderOp<'a>> {
    let behaviour = &service.options.behaviour;
    let label = |name: &str| {
        let mut label = Vec::new();
        write_name(name, &mut label);
        label
    };
    let open = |name: &str| RenderOp::Text([label(name), b"{".to_vec()].concat().into());
    let cell = |name: &str, key: &str, writes_null| {
        let column = table.columns.get(key)?;
        let fragments = column.get_fragments(behaviour.other_spellings);
        Some(RenderOp::Field { label: label(name).into(), column, fragments, writes_null })
    };

    let mut by_space: BTreeMap<&str, Vec<&Source>> = BTreeMap::new();
    for source in sources.iter().filter(|source| !source.view.containers.is_disjoint(&table.containers)) {
        by_space.entry(get_string_field(&source.view.document, "space")).or_default().push(source);
    }
    let mut ops = vec![RenderOp::Text(Box::new(*b"{"))];
    ops.extend(BASE_FIELDS.iter().filter_map(|name| cell(name, name, false)));
    ops.push(open("properties"));
    for (space, sources) in by_space {
        ops.push(open(space));
        for Source { view, properties } in sources {
            ops.push(open(&view.key[space.len() + 1..]));
            ops.extend(
                properties
                    .iter()
                    .filter_map(|property| cell(&property.name, &property.key, behaviour.explicit_nulls)),
            );
            ops.push(RenderOp::Close);
        }
        ops.push(RenderOp::Close);
    }
    ops.extend([RenderOp::Close, RenderOp::Close]);
    ops
}
