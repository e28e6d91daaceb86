use arrow::datatypes::{DataType, TimeUnit};
use cdfsql_dialect::Dialect::{Databricks, Postgres};
use cdfsql_dialect::{Parameter, parse_literal};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;

use crate::fixture::Fixture;

#[test]
fn placeholders_are_bound_by_position_and_by_name() {
    let mut fixture = Fixture::with_boats(Databricks);
    let parameters = &mut fixture.options.parameters;
    parameters.positional =
        vec![Parameter::Bound(lit("x")), Parameter::Bound(lit("2025-01-01")), Parameter::Bound(lit(1))];
    parameters.named = vec![
        ("id".into(), Parameter::Bound(lit(2))),
        ("none".into(), Parameter::Bound(lit(ScalarValue::Null))),
    ];
    assert_eq!(fixture.query_values("SELECT ?, id FROM boats WHERE seenAt > ? ORDER BY id LIMIT ?"), "x 1");
    assert_eq!(fixture.query_values("SELECT id FROM boats WHERE id > :ID ORDER BY id LIMIT :none"), "3 4");
}

#[test]
fn a_function_body_reads_its_parameters_unless_a_column_has_the_name() {
    let mut fixture = Fixture::with_boats(Databricks);
    fixture.options.parameters.function = Some("find".into());
    fixture.options.parameters.named =
        vec![("name".into(), Parameter::Bound(lit("Cirrus"))), ("n".into(), Parameter::Bound(lit(5)))];
    assert_eq!(fixture.query_values("SELECT id + n FROM boats b WHERE b.name = find.name LIMIT n"), "8");
    assert!(
        fixture
            .get_error_message("SELECT id FROM boats WHERE name = 'x'")
            .contains("both a parameter and a column: write find.name")
    );
}

#[test]
fn unbound_placeholder_types_are_inferred() {
    let sql = "SELECT $5 FROM boats WHERE seen > $1 AND id = ANY($2) AND name LIKE $3 LIMIT $4";
    let mut parameters = Fixture::with_boats(Postgres).plan_sql(sql).unwrap().parameters;
    parameters.sort();
    let types: Vec<_> = parameters.into_iter().map(|(_, data_type)| data_type).collect();
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    assert_eq!(
        types,
        [
            Some(time),
            Some(DataType::new_list(DataType::Int32, true)),
            Some(DataType::Utf8),
            Some(DataType::Int64),
            None
        ]
    );
}

#[test]
fn string_parameters_are_parsed_in_session_time_zone() {
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some("Europe/Oslo".into()));
    let read = |text, to: &DataType| parse_literal(text, to, "Europe/Oslo").unwrap();
    assert_eq!(
        read("1970-01-01 01:00:01", &time),
        ScalarValue::TimestampMicrosecond(Some(1_000_000), Some("Europe/Oslo".into()))
    );
    assert_eq!(read("1970-01-01 03:00:01+03", &time), read("1970-01-01 01:00:01", &time));
    assert_eq!(read("1970-01-05 +01", &DataType::Date32), ScalarValue::Date32(Some(4)));
    assert!(
        parse_literal("{1,x}", &DataType::new_list(DataType::Int32, true), "UTC")
            .unwrap_err()
            .to_string()
            .contains("'x'")
    );
}
