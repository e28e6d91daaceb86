//! The catalog's comments on the classic tables and their columns.

use cdfsql_cdf::ClassicResource;

pub(super) fn describe_resource(resource: ClassicResource) -> &'static str {
    match resource {
        ClassicResource::Assets => "The classic asset hierarchy",
        ClassicResource::Events => "Classic events, such as alarms and work orders",
        ClassicResource::TimeSeries => "The definitions of time series; their points are in datapoints",
        ClassicResource::Files => "The metadata of files",
        ClassicResource::Sequences => "The definitions of sequences; their rows are in _cdf_sequences",
        ClassicResource::Relationships => "Directed links between classic resources",
        ClassicResource::Labels => "The labels that assets, files and relationships can have",
        ClassicResource::DataSets => "The data sets that group classic resources",
    }
}

/// Returns `None` for a field whose name describes it.
pub(super) fn describe_field(name: &str) -> Option<&'static str> {
    Some(match name {
        "id" => "The id that CDF assigned",
        "externalId" => "The id in the source system, unique within the table",
        "metadata" => "Custom keys and values, read as metadata['key']",
        "source" => "The system that the item came from",
        "createdTime" => "When the item was created in CDF",
        "lastUpdatedTime" => "When the item was last changed in CDF",
        "dataSetId" => "An id in datasets",
        "assetId" => "An id in assets",
        "assetIds" => "Ids in assets",
        "parentId" => "The id of the parent asset; NULL for a root",
        "rootId" => "The id of the root of the asset's hierarchy",
        "labels" => "External ids in labels; NULL if there are none",
        "isString" => "Whether the points are in stringdatapoints",
        "isStep" => "Whether a value holds until the next point",
        "unit" => "The unit, as free text",
        "unitExternalId" => "The unit in CDF's unit catalog",
        "confidence" => "From 0 to 1",
        "sourceType" | "targetType" => "asset, timeSeries, file, event or sequence",
        "aggregates" | "uploadUrl" => "Always NULL, as in CDF Transformations",
        _ => return None,
    })
}
