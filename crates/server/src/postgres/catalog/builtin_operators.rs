//! The rows of `pg_cast` and `pg_operator`, for the types that results have.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use itertools::iproduct;
use pgwire::api::Type;

use super::oids::{ADMINISTRATOR_OID, PG_CATALOG_OID};
use super::table_builder::TableBuilder;

/// These rows' oids are unique within their table, and are not PostgreSQL's.
const FIRST_OID: i32 = 10_000;

/// In each family, a type casts implicitly to those after it.
const NUMERIC_TYPES: &[Type] =
    &[Type::INT2, Type::INT4, Type::INT8, Type::NUMERIC, Type::FLOAT4, Type::FLOAT8];
const DATETIME_TYPES: &[Type] = &[Type::DATE, Type::TIMESTAMP, Type::TIMESTAMPTZ];
const OTHER_ORDERED_TYPES: &[Type] = &[Type::BOOL, Type::BYTEA, Type::INTERVAL, Type::TEXT, Type::TIME];

fn get_oid(data_type: &Type) -> i32 {
    data_type.oid().cast_signed()
}

pub(super) fn build_pg_cast() -> Result<RecordBatch> {
    let casts = [NUMERIC_TYPES, DATETIME_TYPES].into_iter().flat_map(|family| {
        iproduct!(0..family.len(), 0..family.len()).filter(|(source, target)| source != target).map(
            move |(source, target)| {
                (&family[source], &family[target], if source < target { "i" } else { "a" })
            },
        )
    });
    TableBuilder::from_rows(casts.zip(FIRST_OID..))
        .with_int32("oid", |(_, oid)| *oid)
        .with_int32("castsource", |((source, ..), _)| get_oid(source))
        .with_int32("casttarget", |((_, target, _), _)| get_oid(target))
        .with_string("castcontext", |((.., context), _)| context)
        .with_constant("castmethod", "f")?
        .finish_as("pg_cast")
}

pub(super) fn build_pg_operator() -> Result<RecordBatch> {
    let ordered_types = [NUMERIC_TYPES, DATETIME_TYPES, OTHER_ORDERED_TYPES].concat();
    let comparisons = iproduct!(["=", "<>", "<", "<=", ">", ">="], &ordered_types)
        .map(|(name, operand)| (name, get_oid(operand), get_oid(&Type::BOOL)));
    let arithmetic = iproduct!(["+", "-", "*", "/"], NUMERIC_TYPES)
        .map(|(name, operand)| (name, get_oid(operand), get_oid(operand)));
    let concatenation = ("||", get_oid(&Type::TEXT), get_oid(&Type::TEXT));
    TableBuilder::from_rows(comparisons.chain(arithmetic).chain([concatenation]).zip(FIRST_OID..))
        .with_int32("oid", |(_, oid)| *oid)
        .with_string("oprname", |((name, ..), _)| name)
        .with_int32("oprleft", |((_, operand, _), _)| *operand)
        .with_int32("oprright", |((_, operand, _), _)| *operand)
        .with_int32("oprresult", |((.., result), _)| *result)
        .with_constant("oprnamespace", PG_CATALOG_OID)?
        .with_constant("oprowner", ADMINISTRATOR_OID)?
        .with_constant("oprkind", "b")?
        .finish_as("pg_operator")
}
