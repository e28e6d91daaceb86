//! Catalog metadata as Python classes.

use arrow::datatypes::{DataType, Field};
use cdfsql_engine::{
    ColumnInfo, Dialect, FunctionMetadata, SchemaMetadata, TableMetadata, format_declared_type,
};
use pyo3::prelude::*;

use crate::capsules::{Capsule, export_schema};

#[derive(Clone)]
#[pyclass(frozen, module = "cdfsql._native")]
pub(crate) struct Column {
    #[pyo3(get)]
    name: String,
    #[pyo3(get)]
    description: Option<String>,
    data_type: DataType,
}

impl Column {
    pub fn new(name: &str, data_type: &DataType, description: Option<String>) -> Self {
        Self { name: name.to_owned(), description, data_type: data_type.clone() }
    }

    fn from_column_infos(columns: &[ColumnInfo]) -> Vec<Self> {
        columns
            .iter()
            .map(|column| Self::new(&column.name, &column.data_type, column.description.clone()))
            .collect()
    }
}

#[pymethods]
impl Column {
    #[getter]
    fn sql_type(&self) -> String {
        format_declared_type(&self.data_type, Dialect::Databricks)
    }
}

#[derive(Clone)]
#[pyclass(frozen, get_all, module = "cdfsql._native")]
pub(crate) struct Table {
    name: String,
    description: Option<String>,
    columns: Vec<Column>,
}

impl Table {
    pub fn new(table: &TableMetadata) -> Self {
        Self {
            name: table.name.clone(),
            description: table.description.clone(),
            columns: Column::from_column_infos(&table.columns),
        }
    }
}

#[derive(Clone)]
#[pyclass(frozen, get_all, module = "cdfsql._native")]
pub(crate) struct Function {
    name: String,
    table: Option<String>,
    description: Option<String>,
    parameters: Vec<Column>,
    columns: Vec<Column>,
}

impl Function {
    pub fn new(function: &FunctionMetadata) -> Self {
        let parameters = function.parameters.iter();
        Self {
            name: function.name.clone(),
            table: function.table.clone(),
            description: function.description.clone(),
            parameters: parameters
                .map(|parameter| Column::new(&parameter.name, &parameter.data_type, None))
                .collect(),
            columns: Column::from_column_infos(&function.columns),
        }
    }
}

#[pymethods]
impl Function {
    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        let fields =
            self.columns.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true));
        export_schema(py, &arrow::datatypes::Schema::new(fields.collect::<Vec<_>>()))
    }
}

#[pyclass(frozen, get_all, module = "cdfsql._native")]
pub(crate) struct Schema {
    name: String,
    description: Option<String>,
    tables: Vec<Table>,
    functions: Vec<Function>,
}

impl Schema {
    pub fn new(schema: &SchemaMetadata) -> Self {
        Self {
            name: schema.name.clone(),
            description: schema.description.clone(),
            tables: schema.tables.iter().map(Table::new).collect(),
            functions: schema.functions.iter().map(Function::new).collect(),
        }
    }
}
