//! The scalar functions of CDF Transformations. `bind/transformation_calls` binds those that need the syntax
//! of their arguments, a table or a setting.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Builder, ListBuilder, StructArray};
use arrow::datatypes::{DataType, Field, Fields, Int64Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use itertools::Itertools;

use super::definition::{FunctionDefinition, Implementation, define_databricks, define_function};
use crate::UnitConverter;
use crate::types::build_list_type;
use crate::values::{ExprBuilder, Kernel, TypedExpr};

const fn define_bound(signature: &'static str, description: &'static str) -> FunctionDefinition {
    define_function(signature, description, Implementation::Bound)
}

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_bound(
        "node_reference type_reference(space, external_id)",
        "A struct of `space` and `externalId`, or NULL if `external_id` is NULL.",
    ),
    define_bound(
        "node_reference type_reference(external_id)",
        "The same, in the space that the setting `instance_space` names.",
    ),
    define_bound("dataset_id(external_id)", "The id of a data set. An unknown external id is an error."),
    define_bound(
        "asset_ids(names, [root_name], [data_set_ids])",
        "An array of the ids of the assets with these names. A name without an asset is an error.",
    ),
    define_bound("is_new(name, [value])", "True, as in the preview of a transformation."),
    define_bound("get_names(value, ...)", "An array of the names of the arguments.").for_databricks(),
    define_databricks(
        "cast_to_strings(value, ...)",
        "An array of the arguments as strings. Arrays, structs and maps become JSON.",
        |builder, args| builder.build_array(&builder.convert_to_strings(args)?),
    ),
    define_bound(
        "to_metadata(value, ...)",
        "A map from the names of the arguments to their strings, without NULLs.",
    )
    .for_databricks(),
    define_bound(
        "to_metadata_except(names, value, ...)",
        "`to_metadata` without the keys in the array `names`.",
    )
    .for_databricks(),
    define_bound(
        "try_get_unit(alias, [quantity])",
        "The external id of a unit in CDF's catalog, or NULL if `alias` is unknown or ambiguous.",
    ),
    define_bound(
        "convert_unit(value, from, to, [quantity])",
        "`value` in another unit, to 12 significant digits. A unit is an external id or an alias.",
    ),
];

impl ExprBuilder {
    pub fn build_node_reference(&self, space: &TypedExpr, external_id: &TypedExpr) -> Result<TypedExpr> {
        let fields =
            Fields::from_iter(["space", "externalId"].map(|name| Field::new(name, DataType::Utf8, true)));
        let arguments = [self.coerce_to_string(space)?, self.coerce_to_string(external_id)?];
        Ok(Kernel::new("node_reference", DataType::Struct(fields.clone())).map_arrays(
            &arguments,
            move |arrays| {
                Ok(Arc::new(StructArray::try_new(
                    fields.clone(),
                    arrays.to_vec(),
                    arrays[1].logical_nulls(),
                )?))
            },
        ))
    }

    /// Returns `id`, which was looked up by `external_id`, and fails if it was not found.
    pub fn require_data_set_id(&self, id: TypedExpr, external_id: &TypedExpr) -> Result<TypedExpr> {
        let kernel = Kernel::new("dataset_id", DataType::Int64).with_fallibility(true);
        Ok(kernel.map_nullable_rows(&[id, self.coerce_to_string(external_id)?], |row| {
            match (row.get_optional_integer(0), row.get_optional_string(1)) {
                (None, Some(external_id)) => {
                    exec_err!("dataset_id: no data set has the external id '{external_id}'")
                }
                (id, _) => Ok(id),
            }
        }))
    }

    /// Returns the sorted ids in `assets`, an array of structs of an id and a name. Fails if it lacks one of `names`.
    pub fn require_asset_ids(&self, assets: TypedExpr, names: &TypedExpr) -> Result<TypedExpr> {
        let list_type = build_list_type(DataType::Utf8);
        let names = match names.element_type() {
            Some(_) => self.build_cast(names, &list_type)?,
            None => self.build_array(&[self.coerce_to_string(names)?])?,
        };
        let kernel = Kernel::new("asset_ids", build_list_type(DataType::Int64)).with_fallibility(true);
        Ok(kernel.map_arrays(&[assets, names], |arrays| {
            let mut results = ListBuilder::new(Int64Builder::new());
            for (assets, names) in arrays[0].as_list::<i32>().iter().zip(arrays[1].as_list::<i32>().iter()) {
                let assets = assets.as_ref().map(AsArray::as_struct);
                let found_names =
                    assets.iter().flat_map(|assets| assets.column(1).as_string::<i32>()).collect_vec();
                let names = names.iter().flat_map(|names| names.as_string::<i32>()).flatten().collect_vec();
                if let Some(name) = names.iter().find(|name| !found_names.contains(&Some(**name))) {
                    return Err(exec_datafusion_err!(
                        "asset_ids: no asset that matches has the name '{name}'"
                    ));
                }
                let ids = assets.iter().flat_map(|assets| assets.column(0).as_primitive::<Int64Type>());
                results.append_option((!names.is_empty()).then(|| ids.sorted()));
            }
            Ok(Arc::new(results.finish()))
        }))
    }

    /// Builds a map from `names` to `values` as strings, without NULLs and without `excluded_names`.
    pub fn build_metadata(
        &self,
        names: Vec<String>,
        values: &[TypedExpr],
        excluded_names: &TypedExpr,
    ) -> Result<TypedExpr> {
        let list_type = build_list_type(DataType::Utf8);
        let excluded_names =
            self.build_cast(&self.coerce_to_list(excluded_names, &DataType::Utf8)?, &list_type)?;
        let arguments = [vec![excluded_names], self.convert_to_strings(values)?].concat();
        let lists = ["metadata_keys", "metadata_values"].map(|kernel_name| {
            let kernel =
                Kernel::new(kernel_name, list_type.clone()).with_captured_setting(format!("{names:?}"));
            let names = names.clone();
            kernel.map_nullable_rows(&arguments, move |row| {
                let excluded_names = if row.is_null(0) { Vec::new() } else { row.get_strings(0) };
                let entries = names.iter().zip(1..).filter_map(|(name, index)| {
                    let is_included = !excluded_names.iter().flatten().any(|excluded| excluded == name);
                    let value = row.get_optional_string(index).filter(|_| is_included)?;
                    Some(Some(if kernel_name == "metadata_keys" { name.clone() } else { value.to_owned() }))
                });
                Ok(Some(entries.collect_vec()))
            })
        });
        self.call_spark("map_from_arrays", &lists)
    }

    fn convert_to_strings(&self, values: &[TypedExpr]) -> Result<Vec<TypedExpr>> {
        let convert_value = |value: &TypedExpr| match value.data_type.is_nested() {
            true => self.build_cast(&self.build_to_json(value), &DataType::Utf8),
            false => self.build_cast(value, &DataType::Utf8),
        };
        values.iter().map(convert_value).collect()
    }

    /// `arguments` are an alias and, optionally, a quantity.
    pub fn build_unit_lookup(
        &self,
        units: Arc<dyn UnitConverter>,
        arguments: &[TypedExpr],
    ) -> Result<TypedExpr> {
        let arguments: Vec<_> =
            arguments.iter().map(|argument| self.coerce_to_string(argument)).try_collect()?;
        Ok(Kernel::new("try_get_unit", DataType::Utf8).map_nullable_rows(&arguments, move |row| {
            Ok(row
                .get_optional_string(0)
                .and_then(|alias| units.find_unit_id(alias, row.get_optional_string(1))))
        }))
    }

    /// `arguments` are a value, two units and, optionally, a quantity.
    pub fn build_unit_conversion(
        &self,
        units: Arc<dyn UnitConverter>,
        arguments: &[TypedExpr],
    ) -> Result<TypedExpr> {
        let names = arguments[1..].iter().map(|argument| self.coerce_to_string(argument));
        let arguments: Vec<_> =
            [self.coerce_to_float(&arguments[0])].into_iter().chain(names).try_collect()?;
        let kernel = Kernel::new("convert_unit", DataType::Float64).with_fallibility(true);
        Ok(kernel.map_nullable_rows(&arguments, move |row| {
            if (0..3).any(|index| row.is_null(index)) {
                return Ok(None);
            }
            units
                .convert_value(
                    row.get_float(0),
                    row.get_string(1),
                    row.get_string(2),
                    row.get_optional_string(3),
                )
                .map(Some)
        }))
    }
}
