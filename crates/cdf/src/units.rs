//! CDF's unit catalog, and conversions between its units.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;

use crate::client::DATA_MODELS;
use crate::error::format_excerpt;
use crate::http::{ApiRequest, Endpoint};
use crate::{Client, Error, Result};

const UNITS: Endpoint = Endpoint {
    path: "projects/{project}/units",
    required_capabilities: "to belong to a group in the project",
    ..DATA_MODELS
};
/// CDF's own conversions are rounded to this many digits.
const SIGNIFICANT_DIGITS: usize = 12;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Unit {
    external_id: String,
    alias_names: Vec<String>,
    quantity: String,
    conversion: Conversion,
}

/// A value in the quantity's base unit is `(value + offset) * multiplier`.
#[derive(Debug, Deserialize)]
struct Conversion {
    multiplier: f64,
    offset: f64,
}

/// The units that CDF defines, by external id and by alias.
#[derive(Debug, Deserialize)]
#[serde(from = "UnitList")]
pub struct UnitCatalog {
    units_by_name: HashMap<String, Vec<Arc<Unit>>>,
}

#[derive(Deserialize)]
struct UnitList {
    items: Vec<Unit>,
}

impl From<UnitList> for UnitCatalog {
    fn from(list: UnitList) -> Self {
        let entries = list.items.into_iter().map(Arc::new).flat_map(|unit| {
            let names = unit.alias_names.iter().chain([&unit.external_id]).unique();
            names.map(|name| (name.clone(), unit.clone())).collect_vec()
        });
        Self { units_by_name: entries.into_group_map() }
    }
}

impl UnitCatalog {
    /// Returns the external id of the only unit of `quantity`, or of any quantity, that is called `name`.
    pub fn find_unit_id(&self, name: &str, quantity: Option<&str>) -> Option<&str> {
        self.list_units(name, quantity).exactly_one().ok().map(|unit| unit.external_id.as_str())
    }

    /// Converts `value` between two units, each an external id or an alias, that have a quantity in common.
    pub fn convert_value(&self, value: f64, from: &str, to: &str, quantity: Option<&str>) -> Result<f64> {
        let pairs = self.list_units(from, quantity).cartesian_product(self.list_units(to, quantity));
        let (source, target) =
            match pairs.filter(|(source, target)| source.quantity == target.quantity).at_most_one() {
                Ok(Some(pair)) => pair,
                result => return Err(self.build_conversion_error([from, to], quantity, result.is_err())),
            };
        if source.external_id == target.external_id {
            return Ok(value);
        }
        let (source, target) = (&source.conversion, &target.conversion);
        let converted = (value + source.offset) * source.multiplier / target.multiplier - target.offset;
        Ok(format!("{converted:.*e}", SIGNIFICANT_DIGITS - 1).parse().unwrap_or(converted))
    }

    fn list_units(&self, name: &str, quantity: Option<&str>) -> impl Iterator<Item = &Arc<Unit>> + Clone {
        let units = self.units_by_name.get(name).into_iter().flatten();
        units.filter(move |unit| quantity.is_none_or(|quantity| unit.quantity.eq_ignore_ascii_case(quantity)))
    }

    fn build_conversion_error(&self, names: [&str; 2], quantity: Option<&str>, is_ambiguous: bool) -> Error {
        let [from, to] = names.map(|name| format_excerpt(name, 100));
        let unknown_name = names.into_iter().find(|name| self.list_units(name, quantity).next().is_none());
        let reason = match unknown_name.map(|name| format_excerpt(name, 100)) {
            Some(name) if let Some(quantity) = quantity => {
                format!("'{name}' is not a unit of the quantity '{}'", format_excerpt(quantity, 100))
            }
            Some(name) => format!("'{name}' is not the external id or an alias of a unit"),
            None if is_ambiguous => "they are units of several quantities".to_owned(),
            None => "they are units of different quantities".to_owned(),
        };
        Error::invalid_input(format!("convert_unit cannot convert from '{from}' to '{to}': {reason}"))
            .with_hint("SELECT external_id, symbol, quantity FROM CogniteUnit lists the units")
    }
}

impl Client {
    /// Loads the unit catalog, or returns the cached one.
    pub async fn load_unit_catalog(&self) -> Result<Arc<UnitCatalog>> {
        if let Some(catalog) = self.cache.units.get(&()) {
            return Ok(catalog);
        }
        let catalog = Arc::new(self.fetch_metadata(ApiRequest::new_get(UNITS, "list the units")).await?);
        self.cache.units.insert((), Arc::clone(&catalog));
        Ok(catalog)
    }
}
