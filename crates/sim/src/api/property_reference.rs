//! Property references, and the literals that can be compared with them.

use serde_json::Value as Json;

use super::request_body::{self, is_external_id, is_space};
use super::{ApiError, ApiResult};
use crate::Behaviour;
use crate::project::{Schema, StoredView};
use crate::store::{
    Column, ColumnTransform, InstanceKind, Scalar, Table, Type, Value, get_base_field_type, parse_date,
    parse_timestamp,
};

/// A base field or property in a filter, sort or aggregate.
#[derive(Clone)]
pub struct PropertyReference {
    pub key: String,
    pub kind: Type,
    pub transforms: Vec<ColumnTransform>,
}

impl PropertyReference {
    pub fn from_base_field(name: &str, kind: InstanceKind) -> Option<Self> {
        Some(Self { key: name.into(), kind: get_base_field_type(name, kind)?, transforms: Vec::new() })
    }

    /// Resolves an unqualified name, as in `/aggregate`: a property of `view`, else a base field.
    pub fn from_name(name: &str, view: &StoredView, kind: InstanceKind) -> ApiResult<Self> {
        Self::from_view_property(name, view)
            .or_else(|unknown| Self::from_base_field(name, kind).ok_or(unknown))
    }

    pub fn from_view_property(name: &str, view: &StoredView) -> ApiResult<Self> {
        let unknown =
            || ApiError::bad_request(format!("Unknown property '{name}' of the view '{}'", view.key));
        let property = view.find_property(name).ok_or_else(unknown)?;
        Ok(Self { key: property.key.clone(), kind: property.kind.clone(), transforms: Vec::new() })
    }

    pub fn from_path(path: &[&str], schema: &Schema, kind: InstanceKind) -> ApiResult<Self> {
        let target = match *path {
            [prefix, name] if prefix == kind.as_str() => Self::from_base_field(name, kind),
            [space, view, name] if view.contains('/') => {
                return Self::from_view_property(
                    name,
                    request_body::get_view_by_key(schema, &format!("{space}/{view}"))?,
                );
            }
            [space, container, name] => schema
                .get_container_property_type(&format!("{space}/{container}"), name)
                .map(|kind| Self { key: path.join("/"), kind, transforms: Vec::new() }),
            _ => None,
        };
        target
            .ok_or_else(|| ApiError::bad_request(format!("Unknown property {path:?} for {}s", kind.as_str())))
    }

    pub fn get_column<'a>(&self, table: &'a Table) -> Option<&'a Column> {
        Some(self.transforms.iter().fold(table.columns.get(&self.key)?.as_ref(), |column, transform| {
            column.get_transformed(*transform)
        }))
    }

    pub fn is_base(&self) -> bool {
        !self.key.contains('/')
    }

    pub fn is_id(&self) -> bool {
        matches!(self.key.as_str(), "space" | "externalId")
    }

    pub fn is_text(&self) -> bool {
        matches!(self.kind.scalar, Scalar::Text { .. })
    }

    /// Whether its values are ordered by something other than their bytes.
    pub fn is_collated(&self, behaviour: &Behaviour) -> bool {
        match self.kind.scalar {
            Scalar::Text { collated } => collated || (self.is_id() && behaviour.ids_in_dictionary_order),
            Scalar::Enum(_) => behaviour.enums_in_declared_order,
            _ => false,
        }
    }

    /// Adds the transforms that the search index behind `/aggregate` applies to stored values.
    pub fn with_search_index_transforms(mut self, behaviour: &Behaviour) -> Self {
        if self.kind.list && !behaviour.aggregate_empty_lists_exist {
            self.transforms.push(ColumnTransform::WithoutEmptyLists);
        }
        if self.is_text() && !self.is_id() && behaviour.aggregate_skips_long_text {
            self.transforms.push(ColumnTransform::WithoutLongText);
        }
        self
    }

    /// Parses a literal for an equality test. Identifiers must also be well-formed.
    pub fn parse_equality_literal(&self, json: &Json, behaviour: &Behaviour) -> ApiResult<Value> {
        let value = self.parse_literal(json, behaviour)?;
        let is_valid = match self.key.as_str() {
            "space" => is_space(value.as_text()),
            "externalId" => is_external_id(value.as_text()),
            _ => true,
        };
        if is_valid { Ok(value) } else { Err(self.build_literal_error(json)) }
    }

    /// Parses a literal of this property's type, without coercion.
    pub fn parse_literal(&self, json: &Json, behaviour: &Behaviour) -> ApiResult<Value> {
        let text = json.as_str().filter(|text| !text.contains('\0'));
        let value = match &self.kind.scalar {
            Scalar::Text { .. } | Scalar::Reference => text.map(Value::new_string),
            Scalar::Enum(ids) => text.filter(|text| ids.iter().any(|id| id == text)).map(Value::new_string),
            Scalar::Boolean => json.as_bool().map(Value::Boolean),
            Scalar::Int32 => {
                json.as_i64().filter(|number| i32::try_from(*number).is_ok()).map(Value::Integer)
            }
            Scalar::Int64 => json.as_i64().map(Value::Integer),
            Scalar::Float64 => json.as_f64().map(Value::Float),
            Scalar::Float32 => json.as_f64().filter(|number| (*number as f32).is_finite()).map(|number| {
                Value::Float(if behaviour.float32_widened { number } else { f64::from(number as f32) })
            }),
            Scalar::Timestamp => text.and_then(parse_timestamp).map(Value::Integer),
            Scalar::Date => text.and_then(parse_date).map(Value::Integer),
            Scalar::Json => (!json.is_null()).then(|| Value::Raw(json.to_string().into())),
            Scalar::Direct => request_body::parse_instance_id(json, "value")
                .ok()
                .map(|(space, id)| Value::new_node(space, id)),
        };
        value.ok_or_else(|| self.build_literal_error(json))
    }

    fn build_literal_error(&self, json: &Json) -> ApiError {
        ApiError::bad_request(format!("Invalid value for the property '{}': {json}", self.key))
    }
}
