//! Parses the filter of a request, and rejects what CDF rejects.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use serde_json::Value as Json;

use super::filter_evaluation::{self, Filter, Predicate};
use super::property_reference::PropertyReference;
use super::request_body::{self, RequestObject};
use super::{ApiError, ApiResult, Service};
use crate::Behaviour;
use crate::project::{StoredView, format_container_key};
use crate::store::{ColumnTransform, InstanceKind, Scalar, Value};

const MAX_VALUES: usize = 1000;

/// No limits are published for these filters, so the simulator applies those of CDF's classic APIs.
const MAX_DEPTH: usize = 10;
const MAX_CLAUSES: usize = 100;
const MAX_CLASSIC_VALUES: usize = 100;

const BOUNDS: [&str; 4] = ["gt", "gte", "lt", "lte"];

pub struct FilterParser<'a> {
    service: &'a Service,
    behaviour: &'a Behaviour,
    kind: InstanceKind,
    parameters: Option<&'a Json>,
    /// The view of an `/aggregate` request, which the search index serves.
    aggregate_view: Option<&'a StoredView>,
    /// The views whose own filters are being parsed. CDF validated those filters when it created the views.
    view_stack: Vec<String>,
    clause_count: usize,
    is_sync: bool,
    /// Instances in a global space are found only by a filter that names the space.
    pub named_spaces: BTreeSet<String>,
}

impl<'a> FilterParser<'a> {
    pub fn new(service: &'a Service, kind: InstanceKind, parameters: Option<&'a Json>) -> Self {
        Self {
            service,
            behaviour: &service.options.behaviour,
            kind,
            parameters,
            aggregate_view: None,
            view_stack: Vec::new(),
            clause_count: 0,
            is_sync: false,
            named_spaces: BTreeSet::new(),
        }
    }

    pub fn for_aggregate(service: &'a Service, kind: InstanceKind, view: &'a StoredView) -> Self {
        Self { aggregate_view: Some(view), ..Self::new(service, kind, None) }
    }

    pub fn for_sync(service: &'a Service, kind: InstanceKind, parameters: Option<&'a Json>) -> Self {
        Self { is_sync: true, ..Self::new(service, kind, parameters) }
    }

    pub fn parse_filter(&mut self, filter: Option<&Json>) -> ApiResult<Filter> {
        filter.map_or(Ok(Filter::And(Vec::new())), |filter| self.parse_clause(filter, 1))
    }

    /// Selects the instances of `view`: by its own filter if it has one, else by data in all its containers.
    pub fn build_view_filter(&mut self, view: &StoredView) -> ApiResult<Filter> {
        let ignored = self.aggregate_view.is_some() && self.behaviour.aggregate_ignores_view_filter;
        let Some(filter) = view.get_filter().filter(|_| !ignored && !self.view_stack.contains(&view.key))
        else {
            return Ok(Filter::HasData(view.containers.iter().cloned().collect()));
        };
        self.view_stack.push(view.key.clone());
        let filter = self.parse_clause(filter, 1);
        self.view_stack.pop();
        Ok(Filter::IsTrue(Box::new(filter?)))
    }

    fn parse_clause(&mut self, json: &Json, depth: usize) -> ApiResult<Filter> {
        let single_field =
            json.as_object().filter(|object| object.len() == 1).and_then(|object| object.iter().next());
        let (name, body) =
            single_field.ok_or_else(|| ApiError::bad_request("A filter must be an object with one field"))?;
        let name = name.as_str();
        if self.view_stack.is_empty() {
            self.clause_count += usize::from(!["and", "or", "not"].contains(&name));
            if depth > MAX_DEPTH || self.clause_count > MAX_CLAUSES {
                return Err(ApiError::bad_request(format!(
                    "The filter is too complex: at most {MAX_DEPTH} levels and {MAX_CLAUSES} clauses are allowed"
                )));
            }
        }
        let members =
            |max_length| RequestObject::new(json, "filter", &[name])?.get_list(name, 1..=max_length);
        let fields = |known_fields: &[&str]| RequestObject::new(body, name, known_fields);
        self.check_rare_filter(
            ["hasData", "instanceReferences", "overlaps", "nested"].contains(&name),
            name,
        )?;
        match name {
            "and" | "or" => {
                let children = members(MAX_VALUES)?.iter().map(|child| self.parse_clause(child, depth + 1));
                children.collect::<ApiResult<_>>().map(if name == "and" { Filter::And } else { Filter::Or })
            }
            "not" => {
                let named_spaces = self.named_spaces.clone();
                let inner = Box::new(self.parse_clause(body, depth + 1)?);
                self.named_spaces = named_spaces;
                let matches_missing = match self.aggregate_view {
                    Some(_) => !self.behaviour.aggregate_not_skips_missing,
                    None => self.behaviour.not_matches_missing,
                };
                Ok(Filter::Not(if matches_missing { Box::new(Filter::IsTrue(inner)) } else { inner }))
            }
            "matchAll" => fields(&[]).map(|_| Filter::And(Vec::new())),
            "hasData" => members(MAX_CLAUSES)?
                .iter()
                .map(|source| self.parse_has_data(source))
                .collect::<ApiResult<_>>()
                .map(Filter::And),
            "instanceReferences" => {
                let ids =
                    members(MAX_CLASSIC_VALUES)?.iter().map(|id| request_body::parse_instance_id(id, name));
                Ok(self.build_instance_id_filter(&ids.collect::<ApiResult<Vec<_>>>()?))
            }
            "exists" => Ok(Filter::Exists(self.parse_property(&fields(&["property"])?, "property", name)?)),
            "equals" => self.parse_equals(&fields(&["property", "value"])?),
            "prefix" => self.parse_prefix(&fields(&["property", "value"])?),
            "in" | "containsAny" | "containsAll" => {
                self.parse_in_list(&fields(&["property", "values"])?, name)
            }
            "range" => {
                self.parse_range(&fields(&[&BOUNDS[..], &["property"]].concat())?, "property", &BOUNDS)
            }
            "overlaps" => {
                let fields = fields(&[&BOUNDS[..], &["startProperty", "endProperty"]].concat())?;
                let sides = [("endProperty", &BOUNDS[..2]), ("startProperty", &BOUNDS[2..])];
                let bounded_sides = sides
                    .iter()
                    .filter(|(_, bounds)| bounds.iter().any(|bound| fields.get_field(bound).is_some()));
                bounded_sides
                    .map(|(side, bounds)| self.parse_range(&fields, side, bounds))
                    .collect::<ApiResult<_>>()
                    .map(Filter::And)
            }
            "nested" => self.parse_nested(&fields(&["scope", "filter"])?, depth),
            _ => Err(ApiError::bad_request(format!("Unexpected field - filter.{name}"))),
        }
    }

    pub fn build_instance_id_filter(&mut self, ids: &[(&str, &str)]) -> Filter {
        let mut by_space: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        ids.iter().for_each(|(space, id)| by_space.entry(space).or_default().push(Value::new_string(id)));
        self.named_spaces.extend(by_space.keys().map(|space| (*space).to_owned()));
        let in_list = |name, values| {
            PropertyReference::from_base_field(name, self.kind)
                .map(|base| Filter::Leaf(base, Predicate::InList(values)))
        };
        let in_space = |(space, ids)| {
            let components = [in_list("space", vec![Value::new_string(space)]), in_list("externalId", ids)];
            Filter::And(components.into_iter().flatten().collect())
        };
        Filter::Or(by_space.into_iter().map(in_space).collect())
    }

    fn parse_has_data(&mut self, source: &Json) -> ApiResult<Filter> {
        let schema = &self.service.project.schema;
        if source["type"] != "container" {
            return self.build_view_filter(request_body::resolve_view(schema, source)?);
        }
        RequestObject::new(source, "hasData", &["type", "space", "externalId"])?;
        let key = format_container_key(source);
        if self.view_stack.is_empty() && !schema.containers.contains_key(&key) {
            return Err(ApiError::bad_request(format!("One or more containers do not exist: '{key}'.")));
        }
        Ok(Filter::HasData(vec![key]))
    }

    fn parse_property(
        &self,
        fields: &RequestObject,
        field: &str,
        operator: &str,
    ) -> ApiResult<PropertyReference> {
        let mut path = fields.get_strings(field, 1..=3)?;
        if !self.view_stack.is_empty() && path.len() == 2 {
            path[0] = self.kind.as_str();
        }
        let target = match (self.aggregate_view, &path[..]) {
            (Some(view), [name]) => PropertyReference::from_name(name, view, self.kind)?,
            _ => PropertyReference::from_path(&path, &self.service.project.schema, self.kind)?,
        };
        if !self.view_stack.is_empty() {
            return Ok(target);
        }
        self.check_undocumented_filter(&target, operator)?;
        Ok(if self.aggregate_view.is_some() {
            target.with_search_index_transforms(self.behaviour)
        } else {
            target
        })
    }

    /// Applies the switches for filters whose support CDF does not document.
    fn check_undocumented_filter(&self, target: &PropertyReference, operator: &str) -> ApiResult<()> {
        let (behaviour, scalar, key) = (self.behaviour, &target.kind.scalar, target.key.as_str());
        let is_id_range = target.is_id() && operator == "range";
        let is_time = ["createdTime", "lastUpdatedTime"].contains(&key);
        let is_enum = matches!(scalar, Scalar::Enum(_));
        let is_opaque = matches!(scalar, Scalar::Json | Scalar::Reference);
        let time_times_out = is_time
            && (behaviour.time_filters_time_out || (self.is_sync && behaviour.sync_time_filters_time_out));
        let is_rejected = (is_id_range && behaviour.id_ranges_refused)
            || (is_time && behaviour.time_filters_refused && !(time_times_out && key == "lastUpdatedTime"))
            || (is_enum && operator == "in" && behaviour.enum_in_refused)
            || (is_opaque && operator != "exists" && behaviour.opaque_filters_refused);
        if is_rejected {
            return Err(build_unsupported_filter_error(operator, target));
        }
        let is_rare = is_enum
            || is_opaque
            || (target.is_base() && !target.is_id())
            || (target.is_text() && operator == "range")
            || (key == "space" && operator == "prefix");
        self.check_rare_filter(is_rare, operator)?;
        let times_out = time_times_out || (is_id_range && behaviour.id_ranges_time_out);
        if times_out && self.aggregate_view.is_none() { Err(ApiError::timed_out()) } else { Ok(()) }
    }

    fn targets_search_index(&self) -> bool {
        self.aggregate_view.is_some() && self.view_stack.is_empty()
    }

    fn check_rare_filter(&self, is_rare: bool, operator: &str) -> ApiResult<()> {
        if is_rare && self.targets_search_index() && self.behaviour.aggregate_rare_filters_refused {
            return Err(ApiError::bad_request(format!(
                "This '{operator}' filter is not supported in aggregations"
            )));
        }
        Ok(())
    }

    /// A field's value, or the parameter that it names.
    fn resolve_operand<'b>(&self, fields: &RequestObject<'b>, name: &str) -> ApiResult<&'b Json>
    where
        'a: 'b,
    {
        let json = fields.require_field(name)?;
        if json["property"].is_array() {
            return Err(ApiError::not_simulated("comparing two properties"));
        }
        let Some(parameter) = json["parameter"].as_str() else { return Ok(json) };
        let value = self.parameters.and_then(|parameters| parameters.get(parameter));
        value.ok_or_else(|| ApiError::bad_request(format!("Unknown parameter '{parameter}'")))
    }

    fn parse_literals(&mut self, target: &PropertyReference, items: &[Json]) -> ApiResult<Vec<Value>> {
        let values = items.iter().map(|item| target.parse_equality_literal(item, self.behaviour));
        let values = values.collect::<ApiResult<Vec<_>>>()?;
        if target.key == "space" {
            self.named_spaces.extend(values.iter().map(|space| space.as_text().to_owned()));
        }
        Ok(values)
    }

    fn parse_equals(&mut self, fields: &RequestObject) -> ApiResult<Filter> {
        let target = self.parse_property(fields, "property", "equals")?;
        let predicate = match &self.resolve_operand(fields, "value")?.clone() {
            Json::Array(items) if target.kind.list => {
                Predicate::ListEquals(self.parse_literals(&target, items)?)
            }
            _ if target.kind.list => {
                return Err(fields.build_field_error("Expected a list for a list property", "value"));
            }
            value => Predicate::InList(self.parse_literals(&target, std::slice::from_ref(value))?),
        };
        Ok(Filter::Leaf(target, predicate))
    }

    fn parse_in_list(&mut self, fields: &RequestObject, operator: &str) -> ApiResult<Filter> {
        let target = self.parse_property(fields, "property", operator)?;
        if operator != "in" && !target.kind.list {
            return Err(build_unsupported_filter_error(operator, &target));
        }
        let items = self
            .resolve_operand(fields, "values")?
            .as_array()
            .filter(|items| (1..=MAX_VALUES).contains(&items.len()));
        let items = items.ok_or_else(|| {
            fields.build_field_error(&format!("Expected 1 to {MAX_VALUES} values"), "values")
        })?;
        if self.targets_search_index()
            && self.behaviour.aggregate_long_lists_fail
            && items.len() > MAX_CLASSIC_VALUES
        {
            return Err(ApiError::new(500, "Internal server error"));
        }
        let values = self.parse_literals(&target, items)?;
        if operator != "containsAll" {
            return Ok(Filter::Leaf(target, Predicate::InList(values)));
        }
        Ok(Filter::And(
            values
                .into_iter()
                .map(|value| Filter::Leaf(target.clone(), Predicate::InList(vec![value])))
                .collect(),
        ))
    }

    fn parse_prefix(&mut self, fields: &RequestObject) -> ApiResult<Filter> {
        let mut target = self.parse_property(fields, "property", "prefix")?;
        let operand = self.resolve_operand(fields, "value")?;
        if let (Json::Array(items), true) = (operand, target.kind.list) {
            let items = self.parse_literals(&target, items)?;
            return Ok(Filter::Leaf(target, Predicate::ListStartsWith(items)));
        }
        if !target.is_text() || (target.kind.list && self.aggregate_view.is_none()) {
            return Err(build_unsupported_filter_error("prefix", &target));
        }
        let mut text = target.parse_literal(operand, self.behaviour)?;
        if text.as_text().is_empty() {
            return Err(fields.build_field_error("Expected a prefix that is not empty", "value"));
        }
        if self.behaviour.prefix_ignores_case {
            text = ColumnTransform::LowerCase.transform_value(&target.kind.scalar, &text);
            target.transforms.push(ColumnTransform::LowerCase);
        }
        let wildcards = self.behaviour.prefix_has_wildcards;
        Ok(Filter::Leaf(target, Predicate::StartsWith { text: text.as_text().into(), wildcards }))
    }

    fn parse_range(&self, fields: &RequestObject, property: &str, bounds: &[&str]) -> ApiResult<Filter> {
        let mut target = self.parse_property(fields, property, "range")?;
        if target.kind.list || matches!(target.kind.scalar, Scalar::Boolean | Scalar::Json | Scalar::Direct) {
            return Err(build_unsupported_filter_error("range", &target));
        }
        let in_byte_order =
            self.behaviour.text_ranges_ignore_collation && target.is_text() && !target.is_id();
        let collated = target.is_collated(self.behaviour) && !in_byte_order;
        let (mut lower, mut upper) = (Bound::Unbounded, Bound::Unbounded);
        for name in bounds.iter().filter(|name| fields.get_field(name).is_some()) {
            let mut value = target.parse_literal(self.resolve_operand(fields, name)?, self.behaviour)?;
            if collated {
                value = ColumnTransform::Collated.transform_value(&target.kind.scalar, &value);
            }
            let side = if name.starts_with('g') { &mut lower } else { &mut upper };
            if *side != Bound::Unbounded {
                return Err(fields.build_field_error("Only one bound is allowed on each side", name));
            }
            *side = if name.ends_with('e') { Bound::Included(value) } else { Bound::Excluded(value) };
        }
        match (&lower, &upper) {
            (Bound::Unbounded, Bound::Unbounded) => {
                return Err(ApiError::bad_request("A range needs a bound"));
            }
            // A client cannot know how ids are collated, so it cannot know whether such bounds cross.
            (Bound::Included(low) | Bound::Excluded(low), Bound::Included(high) | Bound::Excluded(high))
                if low > high && !target.is_id() && !collated =>
            {
                return Err(ApiError::bad_request("The lower bound of a range is above its upper bound"));
            }
            _ => {}
        }
        target.transforms.extend(collated.then_some(ColumnTransform::Collated));
        Ok(Filter::Leaf(target, Predicate::Range(lower, upper)))
    }

    fn parse_nested(&mut self, fields: &RequestObject, depth: usize) -> ApiResult<Filter> {
        let scope = self.parse_property(fields, "scope", "nested")?;
        if scope.kind.scalar != Scalar::Direct || scope.kind.list {
            return Err(build_unsupported_filter_error("nested", &scope));
        }
        let mut parser = Self::new(self.service, InstanceKind::Node, self.parameters);
        parser.view_stack.clone_from(&self.view_stack);
        let filter = parser.parse_clause(fields.require_field("filter")?, depth + 1)?;
        let project = &self.service.project;
        let nodes =
            filter_evaluation::select_rows(self.service, InstanceKind::Node, &filter, &parser.named_spaces);
        let ids = nodes.iter().map(|row| {
            let field = |name| row.get_table(project).get_value(name, row.row_index()).as_text();
            Value::new_node(field("space"), field("externalId"))
        });
        Ok(Filter::Leaf(scope, Predicate::InList(ids.collect())))
    }
}

fn build_unsupported_filter_error(operator: &str, target: &PropertyReference) -> ApiError {
    ApiError::bad_request(format!(
        "The filter '{operator}' is not supported on the property '{}'",
        target.key
    ))
}
