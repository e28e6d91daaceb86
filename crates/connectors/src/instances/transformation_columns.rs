//! Instances with the columns that CDF Transformations give them, as a projection of the view's own.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use cdfsql_cdf::{
    Client, Column, FieldComponent, InstanceField, InstanceId, InstanceKind, InstanceSource, PropertyType,
};
use cdfsql_planner::QueryProperties;
use cdfsql_planner::connector::build_table_scan;
use cdfsql_planner::expressions::build_column;
use cdfsql_planner::struct_fields::build_struct_or_null;
use datafusion::common::{Result, TableReference, internal_datafusion_err};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};

use super::columns::{ViewColumn, ViewTable};
use crate::schema::{ColumnInfo, build_schema};

/// Plans `cdf_nodes`, `cdf_edges` or `cdf_data_models`. With `edge_type`, it has the edges of one connection.
pub fn plan_transformation_scan(
    source: &InstanceSource,
    edge_type: Option<&InstanceId>,
    name: TableReference,
    client: Client,
    query_properties: &QueryProperties,
) -> Result<LogicalPlan> {
    let table = Arc::new(add_version_column(ViewTable::new(source.clone(), client, query_properties)));
    let scan = build_table_scan(name, table.clone())?;
    let get_component = |field, component| {
        let index = table.find_column_index(field, component);
        let index = index.ok_or_else(|| internal_datafusion_err!("{source} has no column for {field:?}"))?;
        Result::<_>::Ok(build_column(scan.schema(), index))
    };
    let get_value = |field| get_component(field, FieldComponent::Value);
    let build_reference = |field| -> Result<Expr> {
        let space = get_component(field, FieldComponent::Space)?;
        let external_id = get_component(field, FieldComponent::ExternalId)?;
        Ok(build_struct_or_null([("space", space), ("externalId", external_id)], source.is_list(field)))
    };
    let get_epoch_ms = |field| get_value(field).map(|time| cast(time, DataType::Int64) / lit(1000_i64));

    let mut columns = Vec::new();
    for (index, property) in source.view.iter().flat_map(|view| view.properties.iter().enumerate()) {
        let field = InstanceField::Property(index);
        let is_relation = matches!(property.kind, PropertyType::Direct { .. });
        columns.push((
            property.name.clone(),
            if is_relation { build_reference(field)? } else { get_value(field)? },
        ));
    }
    columns.push(("space".to_owned(), get_value(InstanceField::Space)?));
    columns.push(("externalId".to_owned(), get_value(InstanceField::ExternalId)?));
    if source.view.is_some() {
        let prefix = if source.kind == InstanceKind::Node { "node" } else { "edge" };
        columns.extend([
            (format!("{prefix}.version"), get_value(InstanceField::Version)?),
            (format!("{prefix}.createdTime"), get_epoch_ms(InstanceField::CreatedTime)?),
            (format!("{prefix}.lastUpdatedTime"), get_epoch_ms(InstanceField::LastUpdatedTime)?),
            (format!("{prefix}.deletedTime"), lit(0_i64)),
            ("_type".to_owned(), build_reference(InstanceField::Type)?),
        ]);
    }
    if source.kind == InstanceKind::Edge {
        let fields = [InstanceField::Type, InstanceField::StartNode, InstanceField::EndNode];
        for field in fields.into_iter().skip(usize::from(edge_type.is_some())) {
            columns.push((source.get_field_name(field).to_owned(), build_reference(field)?));
        }
    }
    let mut used_names = HashSet::new();
    let columns = columns.into_iter().map(|(mut name, value)| {
        while !used_names.insert(name.clone()) {
            name.push('_');
        }
        value.alias(name)
    });
    let mut plan = LogicalPlanBuilder::from(scan.clone());
    if let Some(edge_type) = edge_type {
        let type_id = get_component(InstanceField::Type, FieldComponent::InstanceId)?;
        plan = plan.filter(type_id.eq(lit(edge_type.to_string())))?;
    }
    plan.project(columns)?.build()
}

fn add_version_column(mut table: ViewTable) -> ViewTable {
    let info = ColumnInfo {
        // The name of a property cannot contain a dollar sign.
        name: "$version".to_owned(),
        data_type: DataType::Int64,
        nullable: false,
        description: None,
        unit: None,
        target: None,
    };
    table.columns.push(ViewColumn {
        info,
        read: Column::from_field(InstanceField::Version),
        ids_as_json: false,
    });
    table.schema = build_schema(table.columns.iter().map(|column| &column.info));
    table
}
