//! Strict parsing of request bodies: unknown fields, wrong types and sizes out of range are rejected.

use std::ops::RangeInclusive;

use serde_json::{Map, Value as Json};

use super::{ApiError, ApiResult};
use crate::project::{Schema, StoredView, format_view_key};
use crate::store::InstanceKind;

/// A JSON object and its path in the request body. A `null` field counts as absent.
pub struct RequestObject<'a> {
    object: &'a Map<String, Json>,
    path: &'a str,
}

impl<'a> RequestObject<'a> {
    pub fn new(json: &'a Json, path: &'a str, known_fields: &[&str]) -> ApiResult<Self> {
        let location = if path.is_empty() { "the body" } else { path };
        let object = json
            .as_object()
            .ok_or_else(|| ApiError::bad_request(format!("Expected an object - {location}")))?;
        let fields = Self { object, path };
        match object.keys().find(|name| !known_fields.contains(&name.as_str())) {
            Some(name) => Err(fields.build_field_error("Unexpected field", name)),
            None => Ok(fields),
        }
    }

    pub fn build_field_error(&self, problem: &str, name: &str) -> ApiError {
        let dot = if self.path.is_empty() { "" } else { "." };
        ApiError::bad_request(format!("{problem} - {}{dot}{name}", self.path))
    }

    pub fn get_field(&self, name: &str) -> Option<&'a Json> {
        self.object.get(name).filter(|json| !json.is_null())
    }

    pub fn require_field(&self, name: &str) -> ApiResult<&'a Json> {
        self.get_field(name).ok_or_else(|| self.build_field_error("Missing required field", name))
    }

    /// Returns HTTP 501 if one of `names` is present: CDF accepts these fields and the simulator does not.
    pub fn reject_unsupported(self, names: &[&str]) -> ApiResult<Self> {
        match names.iter().find(|name| self.get_field(name).is_some()) {
            Some(name) => Err(ApiError::not_simulated(&format!("the field {name}"))),
            None => Ok(self),
        }
    }

    fn parse_field<T>(
        &self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(&'a Json) -> Option<T>,
    ) -> ApiResult<Option<T>> {
        let value = self.get_field(name).map(convert);
        value
            .map(|value| value.ok_or_else(|| self.build_field_error(&format!("Expected {expected}"), name)))
            .transpose()
    }

    pub fn get_string(&self, name: &str) -> ApiResult<Option<&'a str>> {
        self.parse_field(name, "a string", Json::as_str)
    }

    pub fn require_string(&self, name: &str) -> ApiResult<&'a str> {
        self.get_string(name)?.ok_or_else(|| self.build_field_error("Missing required field", name))
    }

    /// One of `choices`, of which the first is the default.
    pub fn get_choice(&self, name: &str, choices: &[&'a str]) -> ApiResult<&'a str> {
        let chosen = self.parse_field(name, &choices.join(" or "), |json| {
            json.as_str().filter(|text| choices.contains(text))
        });
        Ok(chosen?.unwrap_or(choices[0]))
    }

    pub fn get_bool(&self, name: &str) -> ApiResult<Option<bool>> {
        self.parse_field(name, "a boolean", Json::as_bool)
    }

    pub fn get_integer(&self, name: &str, range: RangeInclusive<usize>) -> ApiResult<Option<usize>> {
        let expected = format!("an integer from {} to {}", range.start(), range.end());
        self.parse_field(name, &expected, |json| {
            usize::try_from(json.as_u64()?).ok().filter(|number| range.contains(number))
        })
    }

    /// Returns the list `name`. It may be absent only if `sizes` includes 0.
    pub fn get_list(&self, name: &str, sizes: RangeInclusive<usize>) -> ApiResult<&'a [Json]> {
        let items = self.parse_field(name, "a list", Json::as_array)?.map_or(&[][..], Vec::as_slice);
        self.check_size(name, items.len(), &sizes).map(|()| items)
    }

    /// The entries of an object whose keys the client chooses.
    pub fn get_entries(
        &self,
        name: &str,
        sizes: RangeInclusive<usize>,
    ) -> ApiResult<Vec<(&'a String, &'a Json)>> {
        let entries: Vec<_> =
            self.parse_field(name, "an object", Json::as_object)?.into_iter().flatten().collect();
        self.check_size(name, entries.len(), &sizes).map(|()| entries)
    }

    pub fn get_strings(&self, name: &str, sizes: RangeInclusive<usize>) -> ApiResult<Vec<&'a str>> {
        let strings: Option<_> = self.get_list(name, sizes)?.iter().map(Json::as_str).collect();
        strings.ok_or_else(|| self.build_field_error("Expected a list of strings", name))
    }

    fn check_size(&self, name: &str, size: usize, sizes: &RangeInclusive<usize>) -> ApiResult<()> {
        if sizes.contains(&size) {
            return Ok(());
        }
        Err(self.build_field_error(
            &format!("Size must be between {} and {}, not {size}", sizes.start(), sizes.end()),
            name,
        ))
    }

    pub fn get_instance_kind(&self) -> ApiResult<InstanceKind> {
        let is_node = self.get_choice("instanceType", &["node", "edge"])? == "node";
        Ok(if is_node { InstanceKind::Node } else { InstanceKind::Edge })
    }

    pub fn get_instance_id(&self) -> ApiResult<(&'a str, &'a str)> {
        let (space, external_id) = (self.require_string("space")?, self.require_string("externalId")?);
        match (is_space(space), is_external_id(external_id)) {
            (false, _) => Err(self.build_field_error("Invalid space identifier", "space")),
            (_, false) => Err(self.build_field_error("Invalid external id", "externalId")),
            _ => Ok((space, external_id)),
        }
    }
}

pub fn parse_instance_id<'a>(json: &'a Json, path: &'a str) -> ApiResult<(&'a str, &'a str)> {
    RequestObject::new(json, path, &["space", "externalId"])?.get_instance_id()
}

pub fn is_space(text: &str) -> bool {
    let has_valid_length =
        text.len() < 43 || (text.len() == 43 && text.ends_with(|c: char| c.is_ascii_alphanumeric()));
    has_valid_length
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-')
}

pub fn is_external_id(text: &str) -> bool {
    // One of CDF's schemas allows 256 characters, the others 255.
    !text.is_empty() && !text.contains('\0') && (text.len() <= 256 || text.chars().count() <= 256)
}

/// Returns the view that `reference` names, which must be queryable.
pub fn resolve_view<'a>(schema: &'a Schema, reference: &Json) -> ApiResult<&'a StoredView> {
    let names = ["type", "space", "externalId", "version"];
    let fields = RequestObject::new(reference, "view", &names)?;
    fields.get_choice("type", &["view"])?;
    names.iter().try_for_each(|name| fields.require_string(name).map(drop))?;
    get_view_by_key(schema, &format_view_key(reference))
}

pub fn get_view_by_key<'a>(schema: &'a Schema, key: &str) -> ApiResult<&'a StoredView> {
    let name = || key.replacen('/', ":", 1);
    match schema.views.get(key) {
        None => Err(ApiError::bad_request(format!("One or more views do not exist: '{}'.", name()))),
        Some(view) if view.document["queryable"] == false || view.document["usedFor"] == "record" => {
            Err(ApiError::bad_request(format!("The view '{}' cannot be queried for instances.", name())))
        }
        Some(view) => Ok(view),
    }
}
