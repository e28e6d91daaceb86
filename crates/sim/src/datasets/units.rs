//! The few units that the simulator can convert between.

use serde_json::{Value as Json, json};

pub(crate) struct Unit {
    pub id: &'static str,
    pub name: &'static str,
    pub symbol: &'static str,
    /// The systems in which this is its quantity's unit.
    systems: &'static [&'static str],
    /// A value in the quantity's base unit is `value * factor + offset`.
    factor: f64,
    offset: f64,
}

const fn define_unit(
    id: &'static str,
    name: &'static str,
    symbol: &'static str,
    systems: &'static [&'static str],
    factor: f64,
) -> Unit {
    Unit { id, name, symbol, systems, factor, offset: 0.0 }
}

pub(crate) static UNITS: [Unit; 10] = [
    Unit { offset: 273.15, ..define_unit("temperature:deg_c", "Degree Celsius", "°C", &["Default"], 1.0) },
    Unit {
        offset: 459.67 / 1.8,
        ..define_unit("temperature:deg_f", "Degree Fahrenheit", "°F", &["Imperial"], 1.0 / 1.8)
    },
    define_unit("temperature:k", "Kelvin", "K", &["SI"], 1.0),
    define_unit("length:m", "Metre", "m", &["Default", "SI"], 1.0),
    define_unit("length:ft", "Foot", "ft", &["Imperial"], 0.3048),
    define_unit("velocity:m-per-sec", "Metre per second", "m/s", &["Default", "SI"], 1.0),
    define_unit("velocity:ft-per-sec", "Foot per second", "ft/s", &["Imperial"], 0.3048),
    define_unit("velocity:kn", "Knot", "kn", &[], 1_852.0 / 3_600.0),
    define_unit("power:w", "Watt", "W", &["Default", "SI", "Imperial"], 1.0),
    define_unit("power:kilow", "Kilowatt", "kW", &[], 1_000.0),
];

impl Unit {
    pub fn get_quantity(&self) -> &'static str {
        self.id.split(':').next().unwrap_or_default()
    }

    /// Returns the unit as `/units` lists it.
    pub fn to_json(&self) -> Json {
        let (quantity, name) = self.id.split_once(':').unwrap_or_default();
        json!({
            "externalId": self.id,
            "name": name.to_uppercase(),
            "longName": self.name,
            "symbol": self.symbol,
            "aliasNames": [self.symbol, self.name, self.symbol.replace('°', "deg")],
            "quantity": quantity[..1].to_uppercase() + &quantity[1..],
            "conversion": {"multiplier": self.factor, "offset": self.offset / self.factor},
        })
    }
}

#[derive(Clone, Copy)]
pub struct Conversion<'a> {
    /// The unit of the converted values.
    pub unit: Option<&'a str>,
    pub factor: f64,
    pub offset: f64,
}

impl<'a> Conversion<'a> {
    pub fn new(from: Option<&'a str>, unit: Option<&str>, system: Option<&str>) -> Result<Self, String> {
        let source = UNITS.iter().find(|candidate| Some(candidate.id) == from);
        let mut compatible_units = UNITS
            .iter()
            .filter(|other| source.is_some_and(|source| source.get_quantity() == other.get_quantity()));
        let target = match (unit, system) {
            (Some(_), Some(_)) => return Err("Give either targetUnit or targetUnitSystem, not both".into()),
            (Some(id), None) => {
                let error_message = || format!("Cannot convert from {} to {id}", from.unwrap_or("no unit"));
                Some(compatible_units.find(|other| other.id == id).ok_or_else(error_message)?)
            }
            (None, Some(system)) if !UNITS.iter().any(|candidate| candidate.systems.contains(&system)) => {
                return Err(format!("Unknown unit system: {system}"));
            }
            (None, Some(system)) => compatible_units.find(|other| other.systems.contains(&system)),
            (None, None) => None,
        };
        Ok(match source.zip(target) {
            Some((source, target)) => Self {
                unit: Some(target.id),
                factor: source.factor / target.factor,
                offset: (source.offset - target.offset) / target.factor,
            },
            None => Self { unit: from, factor: 1.0, offset: 0.0 },
        })
    }

    #[inline(always)]
    pub fn convert_value(&self, value: f64) -> f64 {
        value * self.factor + self.offset
    }
}
