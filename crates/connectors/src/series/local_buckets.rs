//! Buckets of several hours that follow the local clock.
//!
//! CDF keeps the UTC offset at the start of a request for all its hourly buckets. So the range is split at each
//! clock change, and the bucket that contains the change, which is shorter or longer, is a read of its own.

use std::ops::Range;

use arrow::array::timezone::Tz;
use cdfsql_cdf::{DAY_MS, Granularity, HOUR_MS, MINUTE_MS, SECOND_MS};
use chrono::{DateTime, FixedOffset, Offset, TimeZone};

/// No zone changes its offset twice within this time.
const SEARCH_STEP_MS: i64 = 6 * DAY_MS;

/// Buckets of one length, from the start of `range`.
#[derive(Debug, PartialEq)]
pub(super) struct BucketRange {
    pub(super) range: Range<i64>,
    pub(super) granularity: Granularity,
    /// The fixed offset or the zone to request.
    pub(super) time_zone: String,
}

/// The buckets of a granularity that divides a day, in a zone.
pub(super) struct LocalBuckets {
    zone: Tz,
    granularity: Granularity,
    step_ms: i64,
}

impl LocalBuckets {
    /// Returns `None` unless `granularity` is 2 to 24 hours and divides a day. Other buckets have no fixed local times.
    pub(super) fn new(granularity: Granularity, time_zone: &str) -> Option<Self> {
        let step_ms = granularity.max_duration_ms();
        let is_hours = granularity.to_string().ends_with('h') && step_ms > HOUR_MS && DAY_MS % step_ms == 0;
        is_hours.then_some(Self { zone: time_zone.parse().ok()?, granularity, step_ms })
    }

    /// Returns reads that have every bucket which starts in `range`, and maybe adjacent ones.
    pub(super) fn split_range(&self, range: Range<i64>) -> Vec<BucketRange> {
        let mut reads = Vec::new();
        if range.is_empty() {
            return reads;
        }
        // Start two buckets early, in case the range starts in or just after a bucket with a clock change.
        let mut offset = self.get_offset(range.start - 2 * self.step_ms);
        let mut start = self.floor_time(range.start - 2 * self.step_ms, offset);
        while start < range.end {
            let Some(change) = self.find_clock_change(start..range.end + self.step_ms, offset) else {
                reads.extend(self.build_read(start..range.end, self.granularity, offset));
                break;
            };
            let next_offset = self.get_offset(change);
            let irregular_start = self.floor_time(change - 1, offset);
            let irregular_end = self.floor_time(change - 1, next_offset) + self.step_ms;
            reads.extend(self.build_read(start..irregular_start.min(range.end), self.granularity, offset));
            reads.extend(self.build_irregular_read(irregular_start..irregular_end, offset));
            (start, offset) = (irregular_end, next_offset);
        }
        for read in &mut reads {
            let step_ms = read.granularity.max_duration_ms();
            read.range.start += (range.start - read.range.start).max(0) / step_ms * step_ms;
        }
        reads.retain(|read| read.range.start < read.range.end.min(range.end));
        reads
    }

    fn build_read(&self, range: Range<i64>, granularity: Granularity, offset_ms: i64) -> Option<BucketRange> {
        let offset = FixedOffset::east_opt(i32::try_from(offset_ms / SECOND_MS).ok()?)?;
        Some(BucketRange { range, granularity, time_zone: format!("UTC{offset}") })
    }

    /// CDF has no bucket of 11.5 hours, so after a change of 30 minutes the length is rounded down, and the
    /// remainder is another bucket.
    fn build_irregular_read(&self, range: Range<i64>, offset_ms: i64) -> Vec<BucketRange> {
        let split_point = range.end - (range.end - range.start) % HOUR_MS;
        let parts = [(range.start..split_point, HOUR_MS, 'h'), (split_point..range.end, MINUTE_MS, 'm')];
        let build_part = |(range, unit_ms, unit): (Range<i64>, i64, char)| {
            let granularity = format!("{}{unit}", (range.end - range.start) / unit_ms).parse().ok()?;
            self.build_read(range, granularity, offset_ms)
        };
        parts.into_iter().filter(|(range, ..)| !range.is_empty()).filter_map(build_part).collect()
    }

    fn floor_time(&self, time: i64, offset_ms: i64) -> i64 {
        time - (time + offset_ms).rem_euclid(self.step_ms)
    }

    /// Returns the UTC offset in milliseconds. CDF takes only multiples of 15 minutes, which old offsets are not.
    fn get_offset(&self, time: i64) -> i64 {
        let time = DateTime::from_timestamp_millis(time.max(0)).unwrap_or_default().naive_utc();
        let offset = i64::from(self.zone.offset_from_utc_datetime(&time).fix().local_minus_utc()) * SECOND_MS;
        offset - offset % (15 * MINUTE_MS)
    }

    /// Returns the first time in `range` whose offset is not `offset_ms`.
    fn find_clock_change(&self, range: Range<i64>, offset_ms: i64) -> Option<i64> {
        let mut before = range.start;
        let mut after = loop {
            let next = (before + SEARCH_STEP_MS).min(range.end);
            if self.get_offset(next) != offset_ms {
                break next;
            }
            before = (next < range.end).then_some(next)?;
        };
        while after - before > 1 {
            let middle = before.midpoint(after);
            if self.get_offset(middle) == offset_ms { before = middle } else { after = middle }
        }
        Some(after)
    }
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use super::*;

    fn list_reads(zone: &str, start: &str, end: &str) -> Vec<String> {
        let parse = |time: &str| DateTime::parse_from_rfc3339(time).unwrap().timestamp_millis();
        let format = |time| DateTime::from_timestamp_millis(time).unwrap().format("%d %H:%M");
        let reads =
            LocalBuckets::new("12h".parse().unwrap(), zone).unwrap().split_range(parse(start)..parse(end));
        let format_read = |read: BucketRange| {
            format!("{} to {} by {}", format(read.range.start), format(read.range.end), read.granularity)
        };
        reads.into_iter().map(format_read).collect()
    }

    #[test]
    fn range_without_clock_change_is_one_read_from_local_midnight() {
        assert_eq!(
            list_reads("Europe/Oslo", "2025-07-01T00:00:00Z", "2025-07-03T00:00:00Z"),
            ["30 22:00 to 03 00:00 by 12h"]
        );
    }

    #[test]
    fn bucket_with_clock_change_is_a_separate_read() {
        assert_eq!(
            list_reads("Europe/Oslo", "2025-03-29T00:00:00Z", "2025-04-01T00:00:00Z"),
            ["28 23:00 to 29 23:00 by 12h", "29 23:00 to 30 10:00 by 11h", "30 10:00 to 01 00:00 by 12h"]
        );
        assert_eq!(
            list_reads("Europe/Oslo", "2025-10-26T05:00:00Z", "2025-10-26T06:00:00Z"),
            ["25 22:00 to 26 11:00 by 13h"]
        );
    }
}
