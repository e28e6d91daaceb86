//! The fields of each classic resource, and the filters that its endpoints have for them.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};

use self::ClassicType::{
    Aggregates, Boolean, Float, Id, IdList, Labels, Metadata, ResourceType, SequenceColumns, Text, Timestamp,
};
use self::FilterKey::{Absent, Equals, List, Prefix, Range};
use crate::http::{Endpoint, EndpointClass, JSON_MEDIA_TYPE};

/// A resource of CDF's asset-centric API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClassicResource {
    Assets,
    Events,
    TimeSeries,
    Files,
    Sequences,
    Relationships,
    Labels,
    DataSets,
}

/// The type of a [`ClassicField`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClassicType {
    Id,
    IdList,
    Text,
    /// The kind of resource at one end of a relationship, as text.
    ResourceType,
    Boolean,
    Float,
    Timestamp,
    Metadata,
    /// The external ids of labels. An empty list is NULL.
    Labels,
    SequenceColumns,
    /// An asset's child count, path and depth, which are not requested and so are always NULL.
    Aggregates,
}

/// The key of a list request's `filter` that tests a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FilterKey {
    Absent,
    /// Has the field's name, and takes one value.
    Equals,
    /// Has the field's name, and takes `min` and `max`.
    Range,
    /// The name of the key, and the maximum number of values.
    List(&'static str, usize),
    Prefix(&'static str),
}

/// A field of a classic resource.
#[derive(Clone, Copy, Debug)]
pub struct ClassicField {
    /// The name in CDF's API.
    pub name: &'static str,
    pub value_type: ClassicType,
    pub(super) filter_key: FilterKey,
}

const fn define_field(name: &'static str, value_type: ClassicType, filter_key: FilterKey) -> ClassicField {
    ClassicField { name, value_type, filter_key }
}

const ID: ClassicField = define_field("id", Id, Absent);
const EXTERNAL_ID: ClassicField = define_field("externalId", Text, Prefix("externalIdPrefix"));
const NAME: ClassicField = define_field("name", Text, Equals);
const DESCRIPTION: ClassicField = define_field("description", Text, Absent);
const SOURCE: ClassicField = define_field("source", Text, Equals);
const METADATA: ClassicField = define_field("metadata", Metadata, Absent);
const CREATED_TIME: ClassicField = define_field("createdTime", Timestamp, Range);
const LAST_UPDATED_TIME: ClassicField = define_field("lastUpdatedTime", Timestamp, Range);
const START_TIME: ClassicField = define_field("startTime", Timestamp, Range);
const END_TIME: ClassicField = define_field("endTime", Timestamp, Range);
const DATA_SET_ID: ClassicField = define_field("dataSetId", Id, List("dataSetIds", 100));
const ASSET_ID: ClassicField = define_field("assetId", Id, List("assetIds", 100));
const LABEL_LIST: ClassicField = define_field("labels", Labels, List("labels", 10));
const SECURITY_CATEGORIES: ClassicField = define_field("securityCategories", IdList, Absent);

// The fields are in the order that CDF Transformations give them.
const ASSET_FIELDS: &[ClassicField] = &[
    EXTERNAL_ID,
    NAME,
    define_field("parentId", Id, List("parentIds", 100)),
    define_field("parentExternalId", Text, List("parentExternalIds", 100)),
    DESCRIPTION,
    METADATA,
    SOURCE,
    ID,
    CREATED_TIME,
    LAST_UPDATED_TIME,
    define_field("rootId", Id, Absent),
    define_field("aggregates", Aggregates, Absent),
    DATA_SET_ID,
    LABEL_LIST,
];
const EVENT_FIELDS: &[ClassicField] = &[
    ID,
    START_TIME,
    END_TIME,
    DESCRIPTION,
    define_field("type", Text, Equals),
    define_field("subtype", Text, Equals),
    METADATA,
    define_field("assetIds", IdList, List("assetIds", 5000)),
    SOURCE,
    EXTERNAL_ID,
    CREATED_TIME,
    LAST_UPDATED_TIME,
    DATA_SET_ID,
];
const TIME_SERIES_FIELDS: &[ClassicField] = &[
    NAME,
    define_field("isString", Boolean, Equals),
    METADATA,
    define_field("unit", Text, Equals),
    ASSET_ID,
    define_field("isStep", Boolean, Equals),
    DESCRIPTION,
    SECURITY_CATEGORIES,
    ID,
    EXTERNAL_ID,
    CREATED_TIME,
    LAST_UPDATED_TIME,
    DATA_SET_ID,
    define_field("unitExternalId", Text, Equals),
];
const FILE_FIELDS: &[ClassicField] = &[
    ID,
    NAME,
    SOURCE,
    define_field("directory", Text, Prefix("directoryPrefix")),
    EXTERNAL_ID,
    define_field("mimeType", Text, Equals),
    METADATA,
    define_field("assetIds", IdList, List("assetIds", 100)),
    define_field("uploaded", Boolean, Equals),
    define_field("uploadedTime", Timestamp, Range),
    CREATED_TIME,
    LAST_UPDATED_TIME,
    LABEL_LIST,
    define_field("sourceCreatedTime", Timestamp, Range),
    define_field("sourceModifiedTime", Timestamp, Range),
    SECURITY_CATEGORIES,
    define_field("uploadUrl", Text, Absent),
    DATA_SET_ID,
];
const SEQUENCE_FIELDS: &[ClassicField] = &[
    ID,
    NAME,
    DESCRIPTION,
    ASSET_ID,
    EXTERNAL_ID,
    METADATA,
    define_field("columns", SequenceColumns, Absent),
    CREATED_TIME,
    LAST_UPDATED_TIME,
    DATA_SET_ID,
];
const RELATIONSHIP_FIELDS: &[ClassicField] = &[
    define_field("externalId", Text, Absent),
    define_field("sourceExternalId", Text, List("sourceExternalIds", 1000)),
    define_field("sourceType", ResourceType, List("sourceTypes", 1000)),
    define_field("targetExternalId", Text, List("targetExternalIds", 1000)),
    define_field("targetType", ResourceType, List("targetTypes", 1000)),
    START_TIME,
    END_TIME,
    define_field("confidence", Float, Range),
    LABEL_LIST,
    CREATED_TIME,
    LAST_UPDATED_TIME,
    DATA_SET_ID,
];
const LABEL_FIELDS: &[ClassicField] =
    &[EXTERNAL_ID, NAME, DESCRIPTION, define_field("createdTime", Timestamp, Absent), DATA_SET_ID];
const DATA_SET_FIELDS: &[ClassicField] = &[
    ID,
    define_field("name", Text, Absent),
    define_field("writeProtected", Boolean, Equals),
    EXTERNAL_ID,
    DESCRIPTION,
    METADATA,
    CREATED_TIME,
    LAST_UPDATED_TIME,
];
/// The fields of an element of [`ClassicType::SequenceColumns`].
pub(super) const SEQUENCE_COLUMN_FIELDS: &[ClassicField] = &[
    NAME,
    EXTERNAL_ID,
    DESCRIPTION,
    define_field("valueType", Text, Absent),
    METADATA,
    CREATED_TIME,
    LAST_UPDATED_TIME,
];
/// The fields of an element of [`ClassicType::Labels`] in a response.
pub(super) const LABEL_REFERENCE_FIELDS: &[ClassicField] = &[EXTERNAL_ID];

/// The name, endpoints and fields of one resource.
pub(crate) struct ResourceDefinition {
    name: &'static str,
    fields: &'static [ClassicField],
    pub list: Endpoint,
    pub by_ids: Endpoint,
    pub aggregate: Endpoint,
}

macro_rules! define_resource {
    ($name:literal, $acl:literal, $fields:expr) => {{
        const LIST: Endpoint = Endpoint {
            path: concat!("projects/{project}/", $name, "/list"),
            class: EndpointClass::Classic,
            required_capabilities: concat!($acl, ":READ"),
            accept: JSON_MEDIA_TYPE,
        };
        const DEFINITION: ResourceDefinition = ResourceDefinition {
            name: $name,
            fields: $fields,
            list: LIST,
            by_ids: Endpoint { path: concat!("projects/{project}/", $name, "/byids"), ..LIST },
            aggregate: Endpoint { path: concat!("projects/{project}/", $name, "/aggregate"), ..LIST },
        };
        &DEFINITION
    }};
}

impl ClassicResource {
    /// Every resource.
    pub const ALL: [Self; 8] = [
        Self::Assets,
        Self::Events,
        Self::TimeSeries,
        Self::Files,
        Self::Sequences,
        Self::Relationships,
        Self::Labels,
        Self::DataSets,
    ];

    pub(crate) fn get_definition(self) -> &'static ResourceDefinition {
        match self {
            Self::Assets => define_resource!("assets", "assetsAcl", ASSET_FIELDS),
            Self::Events => define_resource!("events", "eventsAcl", EVENT_FIELDS),
            Self::TimeSeries => define_resource!("timeseries", "timeSeriesAcl", TIME_SERIES_FIELDS),
            Self::Files => define_resource!("files", "filesAcl", FILE_FIELDS),
            Self::Sequences => define_resource!("sequences", "sequencesAcl", SEQUENCE_FIELDS),
            Self::Relationships => define_resource!("relationships", "relationshipsAcl", RELATIONSHIP_FIELDS),
            Self::Labels => define_resource!("labels", "labelsAcl", LABEL_FIELDS),
            Self::DataSets => define_resource!("datasets", "datasetsAcl", DATA_SET_FIELDS),
        }
    }

    /// Returns the name in CDF's paths.
    pub fn get_name(self) -> &'static str {
        self.get_definition().name
    }

    /// Returns the fields. Reads and conditions refer to them by index.
    pub fn get_fields(self) -> &'static [ClassicField] {
        self.get_definition().fields
    }

    /// Returns the index of the field `name`.
    pub fn find_field(self, name: &str) -> Option<usize> {
        self.get_fields().iter().position(|field| field.name == name)
    }

    /// Returns the index of the field that identifies every item: `id`, or else `externalId`.
    pub fn get_key_field(self) -> usize {
        self.find_field("id").or_else(|| self.find_field("externalId")).unwrap_or_default()
    }

    /// Returns whether its list can be read in partitions.
    pub fn has_partitions(self) -> bool {
        !matches!(self, Self::Labels | Self::DataSets)
    }

    /// Returns whether its list takes `advancedFilter` and `sort`.
    pub fn has_advanced_list(self) -> bool {
        matches!(self, Self::Assets | Self::Events | Self::TimeSeries | Self::Sequences)
    }
}

impl ClassicField {
    /// Returns whether `/byids` takes its values, each of which identifies at most one item.
    pub fn is_unique(&self) -> bool {
        matches!(self.name, "id" | "externalId")
    }

    /// Returns the Arrow field, with timestamps in `time_zone`.
    pub fn to_arrow_field(&self, time_zone: &str) -> Field {
        let data_type = match self.value_type {
            Id => DataType::Int64,
            IdList => DataType::new_list(DataType::Int64, true),
            Text | ResourceType => DataType::Utf8,
            Boolean => DataType::Boolean,
            Float => DataType::Float64,
            Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(time_zone.into())),
            Metadata => {
                let entry =
                    vec![Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Utf8, true)];
                DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
            }
            Labels => DataType::new_list(DataType::Utf8, true),
            SequenceColumns => {
                let fields = SEQUENCE_COLUMN_FIELDS.iter().map(|field| field.to_arrow_field(time_zone));
                DataType::new_list(DataType::Struct(fields.collect()), true)
            }
            Aggregates => DataType::Struct(Fields::from(vec![
                Field::new("childCount", DataType::Int64, true),
                Field::new("path", DataType::new_list(DataType::Utf8, true), true),
                Field::new("depth", DataType::Int64, true),
            ])),
        };
        Field::new(self.name, data_type, true)
    }
}
