//! One series of a datapoint request, with its status and unit options.

use std::ops::Range;

use super::request_body::{self, RequestObject};
use super::{ApiError, ApiRequest, ApiResult};
use crate::datasets::Conversion;
use crate::project::{Content, Item, Quality, Sample};
use crate::{Resource, Series};

/// A series with the unit conversion and status options of one request item.
pub struct SeriesQuery<'a> {
    pub series: &'a Series,
    pub conversion: Conversion<'a>,
    include_status: bool,
    /// The worst quality that raw reads return, and the worst that aggregates count.
    pub worst_returned_quality: Quality,
    pub worst_aggregated_quality: Quality,
}

impl<'a> SeriesQuery<'a> {
    /// Returns `None` for an unknown series.
    pub fn new(api_request: &ApiRequest<'a>, item: &RequestObject) -> ApiResult<Option<Self>> {
        let project = &api_request.service.project;
        let items = project.classic.get_collection(Resource::TimeSeries);
        let get_index =
            |item: &Item| if let Content::Series(index) = item.content { Some(index) } else { None };
        let index = match (item.get_field("instanceId"), item.get_field("id"), item.get_string("externalId")?)
        {
            (Some(id), None, None) => {
                let (space, external_id) = request_body::parse_instance_id(id, "instanceId")?;
                project.find_series_index(space, external_id)
            }
            (None, Some(id), None) => {
                let id =
                    id.as_i64().ok_or_else(|| item.build_field_error("Expected a whole number", "id"))?;
                items.find_by_id(id).and_then(get_index)
            }
            (None, None, Some(external_id)) => items.find_by_external_id(external_id).and_then(get_index),
            _ => {
                return Err(ApiError::bad_request(
                    "An item needs exactly one of id, externalId and instanceId",
                ));
            }
        };
        let unreadable_spaces = &api_request.service.options.unreadable_spaces;
        let Some(series) = (index.and_then(|index| project.all_series.get(index))).filter(|series| {
            series.get_instance_id().is_none_or(|(space, _)| !unreadable_spaces.contains(space))
        }) else {
            return Ok(None);
        };
        let conversion = Conversion::new(
            series.unit.as_deref(),
            item.get_string("targetUnit")?,
            item.get_string("targetUnitSystem")?,
        );
        let worst_aggregated_quality = if item.get_bool("treatUncertainAsBad")? == Some(false) {
            Quality::Uncertain
        } else {
            Quality::Good
        };
        Ok(Some(Self {
            series,
            conversion: conversion.map_err(ApiError::bad_request)?,
            include_status: item.get_bool("includeStatus")? == Some(true),
            worst_returned_quality: if item.get_bool("ignoreBadDataPoints")? == Some(false) {
                Quality::Bad
            } else {
                worst_aggregated_quality
            },
            worst_aggregated_quality,
        }))
    }

    #[inline(always)]
    pub fn get_sample(&self, index: usize, worst_quality: Quality) -> Option<Sample> {
        let mut sample = self.series.get_sample(index);
        if let Some(value) = &mut sample.value {
            *value = self.conversion.convert_value(*value);
        }
        if sample.is_at_least(worst_quality) { Some(sample) } else { None }
    }

    pub fn iter_samples(
        &self,
        indexes: Range<usize>,
        worst_quality: Quality,
    ) -> impl DoubleEndedIterator<Item = Sample> {
        indexes.filter_map(move |index| self.get_sample(index, worst_quality))
    }

    /// The text of a point in a text or state series.
    pub fn get_label(&self, sample: &Sample) -> Option<&str> {
        self.series.labels.get(sample.value.filter(|value| *value >= 0.0)? as usize).map(String::as_str)
    }

    /// The code and symbol to send, if any.
    pub fn get_status(&self, sample: &Sample) -> Option<(u32, &'static str)> {
        let symbol = match (sample.status & 0xFFFF_0000, sample.get_quality()) {
            (0x0030_0000, _) => "GoodClamped",
            (0x4093_0000, _) => "UncertainSensorNotAccurate",
            (0x808C_0000, _) => "BadSensorFailure",
            (_, Quality::Good) => "Good",
            (_, Quality::Uncertain) => "Uncertain",
            (_, Quality::Bad) => "Bad",
        };
        (self.include_status && sample.status != 0).then_some((sample.status, symbol))
    }
}
