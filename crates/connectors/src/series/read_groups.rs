//! Replaces many small reads of one series with one range read, where the series is sparse enough.
//!
//! A request holds 100 reads or 100,000 points. So once the reads fill more than one round of concurrent requests,
//! a sample of each series gives its density, which decides between them.

use std::ops::Range;

use cdfsql_cdf::{DatapointBatch, MIN_TIMESTAMP_MS, ReadMode, Result, SeriesRead};
use itertools::Itertools;

use super::datapoint_reader::{DatapointReader, PlannedRead, count_points, get_time_bounds};

/// Ten concurrent requests take this many reads, so a sample could save no round trip.
const MAX_UNGROUPED_READS: usize = 1_000;
const MIN_GROUP_READS: usize = 10;
/// The points of such a group fit one page.
const MAX_GROUP_READS: usize = 500;
const SAMPLE_POINTS: usize = 100;
/// The number of unneeded points that cost as much as one more read.
const POINTS_PER_READ: f64 = 100.0;

/// Reads of one series, with equal options, that are adjacent in time.
pub(super) struct ReadGroup {
    /// Each read with its index.
    members: Vec<(usize, SeriesRead)>,
    /// A raw read from the first time at which a member needs points to the last.
    covering_read: SeriesRead,
    estimated_points: f64,
}

/// Returns the times around which `read` finds its points.
fn get_needed_range(read: &SeriesRead) -> Range<i64> {
    match read.mode {
        ReadMode::Latest => read.end..read.end,
        ReadMode::Raw { first: Some(_) } => read.start..read.start,
        _ => read.start..read.end,
    }
}

fn is_raw_range(read: &SeriesRead) -> bool {
    read.mode == ReadMode::Raw { first: None }
}

/// Divides the reads of `planned` at `indexes` into those to send, and groups to answer from a range read.
pub(super) async fn group_reads(
    reader: DatapointReader<'_>,
    planned: &[PlannedRead],
    indexes: Vec<usize>,
) -> Result<(Vec<(usize, SeriesRead)>, Vec<ReadGroup>)> {
    let mut separate = indexes.into_iter().map(|index| (index, planned[index].read.clone())).collect_vec();
    if separate.len() <= MAX_UNGROUPED_READS {
        return Ok((separate, Vec::new()));
    }
    let candidates = take_candidate_groups(&mut separate, planned);
    let sample_mode = ReadMode::Raw { first: Some(SAMPLE_POINTS) };
    let to_sample =
        |group: &ReadGroup| SeriesRead { mode: sample_mode.clone(), ..group.covering_read.clone() };
    let samples = reader.collect_points(candidates.iter().map(to_sample).collect()).await?;
    let mut groups = Vec::new();
    for (mut group, sample) in candidates.into_iter().zip(samples) {
        group.estimated_points = match get_time_bounds(&sample) {
            Some((first, last)) if count_points(&sample) >= SAMPLE_POINTS => {
                SAMPLE_POINTS as f64 * (group.covering_read.end - first) as f64 / (last - first) as f64
            }
            _ => count_points(&sample) as f64,
        };
        match (group.is_sparse(), &group.members[0]) {
            (false, _) => separate.extend(group.members),
            // A scan may return more points than its join keys ask for, and it checks its own predicates.
            (true, (index, read)) if is_raw_range(read) => separate.push((*index, group.covering_read)),
            (true, _) => groups.push(group),
        }
    }
    separate.sort_by_key(|(index, _)| *index);
    Ok((separate, groups))
}

/// Removes the reads that can form groups from `reads`.
fn take_candidate_groups(reads: &mut Vec<(usize, SeriesRead)>, planned: &[PlannedRead]) -> Vec<ReadGroup> {
    let by_series = reads
        .extract_if(.., |(_, read)| !matches!(read.mode, ReadMode::Aggregates { .. }))
        .into_group_map_by(|(index, _)| {
            let PlannedRead { read, mapping } = &planned[*index];
            (&read.id, &read.options, is_raw_range(read).then_some(mapping.call))
        });
    let mut groups = Vec::new();
    for mut series_reads in by_series.into_values().sorted_by_key(|series_reads| series_reads[0].0) {
        if series_reads.len() < MIN_GROUP_READS {
            reads.extend(series_reads);
            continue;
        }
        series_reads.sort_by_key(|(_, read)| get_needed_range(read).start);
        let group_size = series_reads.len().div_ceil(series_reads.len().div_ceil(MAX_GROUP_READS));
        for members in series_reads.chunks(group_size) {
            let first = &members[0].1;
            let start = get_needed_range(first).start;
            let end = members.iter().map(|(_, read)| get_needed_range(read).end).fold(start, i64::max);
            let covering_read =
                SeriesRead { start, end, mode: ReadMode::Raw { first: None }, ..first.clone() };
            groups.push(ReadGroup { members: members.to_vec(), covering_read, estimated_points: 0.0 });
        }
    }
    groups
}

impl ReadGroup {
    fn is_sparse(&self) -> bool {
        let length_ms = (self.covering_read.end - self.covering_read.start).max(1) as f64;
        let needed_ms: f64 = (self.members.iter().map(|(_, read)| get_needed_range(read)))
            .map(|range| (range.end - range.start) as f64)
            .sum();
        // Raw ranges are disjoint, and need their own points either way. Summaries can overlap, and each then gets
        // a copy of the points, which is cheaper than reading them.
        let extra_share = match is_raw_range(&self.members[0].1) {
            true => 1.0 - needed_ms / length_ms,
            false => (needed_ms / length_ms / 10.0).max(1.0),
        };
        self.estimated_points * extra_share <= POINTS_PER_READ * self.members.len() as f64
    }

    /// The sample may have missed a burst, so the range read has a limit.
    fn get_max_points(&self) -> usize {
        (self.estimated_points * 1.25) as usize + SAMPLE_POINTS
    }

    /// Returns the reads of the point before the group's range, if a member can need it, and of that range.
    pub(super) fn plan_reads(&self) -> [SeriesRead; 2] {
        let start = self.covering_read.start;
        let has_latest = self.members.iter().any(|(_, read)| read.mode == ReadMode::Latest);
        let earlier = (if has_latest { MIN_TIMESTAMP_MS } else { start }, start, ReadMode::Latest);
        let end = self.members.iter().map(|(_, read)| read.end).fold(start, i64::max);
        [earlier, (start, end, ReadMode::Raw { first: Some(self.get_max_points()) })]
            .map(|(start, end, mode)| SeriesRead { start, end, mode, ..self.covering_read.clone() })
    }

    /// Returns the points of the members, given the results of [`Self::plan_reads`]. A summary gets its raw points.
    /// Members that need points past the limit of the range read are appended to `unanswered`.
    pub(super) fn answer_members(
        self,
        [earlier, within]: [Vec<DatapointBatch>; 2],
        unanswered: &mut Vec<(usize, SeriesRead)>,
    ) -> Vec<DatapointBatch> {
        let complete_until = match get_time_bounds(&within) {
            Some((_, last)) if count_points(&within) >= self.get_max_points() => last + 1,
            _ => i64::MAX,
        };
        let (points, mut answers) = ([earlier, within].concat(), Vec::new());
        for (read_index, read) in self.members {
            let found = select_points(&points, &read);
            let has_enough = read.mode == ReadMode::Raw { first: Some(count_points(&found)) };
            if read.end <= complete_until || has_enough {
                answers.extend(found.into_iter().map(|batch| DatapointBatch { read_index, ..batch }));
            } else {
                unanswered.push((read_index, read));
            }
        }
        answers
    }
}

/// Returns those of the ascending `points` that `read` asks for.
fn select_points(points: &[DatapointBatch], read: &SeriesRead) -> Vec<DatapointBatch> {
    let find_rows = |batch: &DatapointBatch| {
        let find_row = |time: i64| batch.timestamps.values().partition_point(|micros| micros / 1_000 < time);
        find_row(read.start)..find_row(read.end)
    };
    let mut matches =
        points.iter().map(|batch| (batch, find_rows(batch))).filter(|(_, rows)| !rows.is_empty());
    let mut missing_count = match read.mode {
        ReadMode::Latest => {
            return Vec::from_iter(
                matches.next_back().map(|(batch, rows)| batch.slice_rows(rows.end - 1..rows.end)),
            );
        }
        ReadMode::Raw { first: Some(point_count) } => point_count,
        _ => usize::MAX,
    };
    let take_rows = |(batch, rows): (&DatapointBatch, Range<usize>)| {
        let row_count = rows.len().min(missing_count);
        missing_count -= row_count;
        (row_count > 0).then(|| batch.slice_rows(rows.start..rows.start + row_count))
    };
    matches.map_while(take_rows).collect()
}
