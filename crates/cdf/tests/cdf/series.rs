use std::collections::BTreeMap;

use cdfsql_cdf::{
    Aggregate, Bucketing, DatapointBatch, END_TIMESTAMP_MS, InstanceId, MIN_TIMESTAMP_MS, PointOptions,
    PointValues, ReadMode, Result, SeriesRead,
};
use cdfsql_sim::{Point, Project, Series};
use chrono::{Datelike, TimeZone};
use futures::TryStreamExt;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::simulator_fixture::{BEHAVIOURS, SimulatorFixture};
use crate::support::{parse_epoch_ms, to_json_value};

pub const START: i64 = 1_704_067_200_000;
pub const RAW: ReadMode = ReadMode::Raw { first: None };
const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;

pub fn build_unbounded_read(name: &str, mode: ReadMode) -> SeriesRead {
    SeriesRead {
        id: InstanceId::new("s", name).into(),
        start: i64::MIN,
        end: i64::MAX,
        mode,
        options: PointOptions::default(),
    }
}

/// A series whose values are 0, 1, 2 and so on.
pub fn build_counting_series(name: &str, step: i64, count: usize) -> Series {
    Series::new_regular(&format!("s:{name}"), START, step, count, |n| n as f64)
}

pub async fn read_batches(cdf: &SimulatorFixture, reads: &[SeriesRead]) -> Result<Vec<DatapointBatch>> {
    cdf.create_reader().read_datapoints(reads.to_vec(), None).try_concat().await
}

/// How many points each read gave, which must be 0, 1, 2 and so on, in that order.
pub fn count_points_per_read(batches: &[DatapointBatch], reads: usize) -> Vec<usize> {
    let mut lengths = vec![0; reads];
    for batch in batches {
        let PointValues::Raw { numbers: Some(numbers), .. } = &batch.values else { panic!("{batch:?}") };
        let next = &mut lengths[batch.read_index];
        assert!(numbers.values().iter().copied().eq((*next..*next + numbers.len()).map(|n| n as f64)));
        *next += numbers.len();
    }
    lengths
}

/// Each row as the request, the time in milliseconds, and the values.
async fn read_rows(cdf: &SimulatorFixture, reads: &[SeriesRead]) -> Vec<Json> {
    let mut batches = read_batches(cdf, reads).await.unwrap();
    batches.sort_by_key(|batch| batch.read_index);
    let row = |batch: &DatapointBatch, row: usize| {
        let values = match &batch.values {
            PointValues::Raw { numbers, strings: texts, status_codes, .. } => {
                let cells = [
                    numbers.as_ref().map(|a| to_json_value(a, row)),
                    texts.as_ref().map(|a| to_json_value(a, row)),
                    status_codes.as_ref().map(|a| to_json_value(a, row)),
                ];
                cells.map(Option::unwrap_or_default).to_vec()
            }
            PointValues::Aggregates(columns) => {
                columns.iter().map(|column| to_json_value(column, row)).collect()
            }
            PointValues::Summary { points, count, sum, min, max } => {
                vec![
                    to_json_value(points, row),
                    to_json_value(count, row),
                    to_json_value(sum, row),
                    to_json_value(min, row),
                    to_json_value(max, row),
                ]
            }
        };
        json!([vec![json!(batch.read_index), json!(batch.timestamps.value(row) / 1000)], values].concat())
    };
    batches.iter().flat_map(|batch| (0..batch.timestamps.len()).map(move |n| row(batch, n))).collect()
}

#[tokio::test]
async fn many_short_series_share_requests() {
    let project = (0..1000).fold(Project::new(), |project, n| {
        project.with_series(build_counting_series(&n.to_string(), HOUR, 100))
    });
    let cdf = SimulatorFixture::start(&project, "");
    let mut reads: Vec<_> = (0..1000).map(|n| build_unbounded_read(&n.to_string(), RAW)).collect();
    assert_eq!(count_points_per_read(&read_batches(&cdf, &reads).await.unwrap(), 1000), [100; 1000]);
    assert_eq!(cdf.take_counters().datapoint_requests, 10);

    assert!(
        !cdf.create_reader()
            .read_datapoints(reads.clone(), Some(10))
            .try_next()
            .await
            .unwrap()
            .unwrap()
            .is_empty()
    );
    assert_eq!(cdf.take_counters().datapoint_requests, 1);

    for read in &mut reads {
        (read.start, read.end, read.mode) =
            (START - 7, START + 9 * DAY + 7, ReadMode::Summary(Bucketing::SingleBucket));
    }
    assert_eq!(
        read_rows(&cdf, &reads).await.iter().map(|row| row[2].as_i64().unwrap()).sum::<i64>(),
        100_000
    );
    assert_eq!(cdf.take_counters().datapoint_requests, 10);
}

#[tokio::test]
async fn long_series_are_complete_and_ordered() {
    let bursts =
        (0..330_000).map(|n: i64| (START + n / 110_000 * 400 * DAY + n * (1 + n / 110_000 * 50), n as f64));
    let project = Project::new()
        .with_series(build_counting_series("even", 1000, 250_000))
        .with_series(build_counting_series("exact", 1, 100_000))
        .with_series(Series::from_numbers("s:bursts", bursts));
    for behaviour in BEHAVIOURS {
        let cdf = SimulatorFixture::start(&project, behaviour);
        assert_eq!(
            count_points_per_read(
                &read_batches(&cdf, &[build_unbounded_read("even", RAW)]).await.unwrap(),
                1
            ),
            [250_000]
        );
        let counters = cdf.take_counters();
        assert!(
            counters.datapoints <= 250_000 + counters.latest_requests && counters.datapoint_requests <= 6,
            "{counters:?}"
        );

        let reads = ["exact", "unknown", "bursts"].map(|name| build_unbounded_read(name, RAW));
        let reads =
            [reads.as_slice(), &[build_unbounded_read("even", ReadMode::Raw { first: Some(120_001) })]]
                .concat();
        assert_eq!(
            count_points_per_read(&read_batches(&cdf, &reads).await.unwrap(), 4),
            [100_000, 0, 330_000, 120_001]
        );
        let counters = cdf.take_counters();
        assert!(counters.datapoints <= 550_001 + counters.latest_requests, "{counters:?}");
    }
}

#[tokio::test]
async fn splits_stop_at_the_end_of_a_long_series() {
    let cdf = SimulatorFixture::start(
        &Project::new().with_series(build_counting_series("long", 1000, 3_000_000)),
        "",
    );
    assert_eq!(
        count_points_per_read(&read_batches(&cdf, &[build_unbounded_read("long", RAW)]).await.unwrap(), 1),
        [3_000_000]
    );
    let counters = cdf.take_counters();
    assert!(counters.datapoint_requests <= 33 && counters.latest_requests == 1, "{counters:?}");
}

fn build_edge_case_project() -> Project {
    let numbers = [
        Point::new_numeric(MIN_TIMESTAMP_MS, -1.0),
        Point::new_numeric(0, 0.0),
        Point::new_numeric(1, 1.0).with_status(1 << 30),
        Point::new_missing(2),
        Point::new_numeric(END_TIMESTAMP_MS - 1, 9.0),
    ];
    Project::new()
        .with_series(Series::from_points("s:numbers", numbers))
        .with_series(Series::from_points("s:texts", [Point::new_string(5, ""), Point::new_string(6, "på")]))
        .with_series(Series::from_numbers("s:states", [(7, 1.0)]).with_state_labels(&["off", "on"]))
}

#[tokio::test]
async fn strings_states_statuses_and_boundary_timestamps_decode() {
    let cdf = SimulatorFixture::start(&build_edge_case_project(), "");
    let options = PointOptions { include_status: true, include_bad: true, ..PointOptions::default() };
    let reads = [
        build_unbounded_read("numbers", RAW),
        SeriesRead { start: 0, end: 3, options, ..build_unbounded_read("numbers", RAW) },
        build_unbounded_read("texts", RAW),
        build_unbounded_read("states", RAW),
        SeriesRead { start: 5, end: 5, ..build_unbounded_read("texts", RAW) },
        SeriesRead { id: InstanceId::new("no such space", "x").into(), ..build_unbounded_read("", RAW) },
    ];
    let expected = json!([
        [0, MIN_TIMESTAMP_MS, -1.0, null, null],
        [0, 0, 0.0, null, null],
        [0, END_TIMESTAMP_MS - 1, 9.0, null, null],
        [1, 0, 0.0, null, null],
        [1, 1, 1.0, null, 1 << 30],
        [1, 2, null, null, 1i64 << 31],
        [2, 5, null, "", null],
        [2, 6, null, "på", null],
        [3, 7, 1.0, "on", null],
    ]);
    assert_eq!(json!(read_rows(&cdf, &reads).await), expected);
    assert_eq!(cdf.take_counters().datapoint_requests, 1);
}

#[tokio::test]
async fn the_latest_point_lies_within_the_range() {
    for behaviour in BEHAVIOURS {
        let cdf = SimulatorFixture::start(&build_edge_case_project(), behaviour);
        let latest =
            |name, start, end| SeriesRead { start, end, ..build_unbounded_read(name, ReadMode::Latest) };
        let reads = [
            build_unbounded_read("numbers", ReadMode::Latest),
            latest("unknown", 0, 9),
            latest("texts", 0, 6),
            latest("texts", 7, 9),
            latest("numbers", i64::MIN, 0),
            latest("states", 0, 9),
        ];
        let expected = json!([
            [0, END_TIMESTAMP_MS - 1, 9.0, null, null],
            [2, 5, null, "", null],
            [4, MIN_TIMESTAMP_MS, -1.0, null, null],
            [5, 7, 1.0, "on", null]
        ]);
        assert_eq!(json!(read_rows(&cdf, &reads).await), expected);
    }
}

#[tokio::test]
async fn aggregates_are_paged_and_a_text_series_fails_no_other() {
    let cdf = SimulatorFixture::start(
        &build_edge_case_project().with_series(build_counting_series("minutes", 30_000, 50_000)),
        "",
    );
    for other in [Aggregate::Max, Aggregate::StepInterpolation] {
        let mode = ReadMode::Aggregates {
            names: vec![Aggregate::Sum, other],
            granularity: "1m".parse().unwrap(),
            time_zone: None,
        };
        let reads = [
            build_unbounded_read("texts", mode.clone()),
            SeriesRead {
                start: START + 1,
                end: START + 25_000 * 60_000 - 1,
                ..build_unbounded_read("minutes", mode)
            },
        ];
        let bucket = |n: i64| {
            json!([
                1,
                START + n * 60_000,
                (4 * n + 1) as f64,
                (2 * n + i64::from(other == Aggregate::Max)) as f64
            ])
        };
        assert!(read_rows(&cdf, &reads).await.into_iter().eq((0..25_000).map(bucket)), "{other:?}");
    }
    let summary = read_rows(
        &cdf,
        &["texts", "states"]
            .map(|name| build_unbounded_read(name, ReadMode::Summary(Bucketing::SingleBucket))),
    )
    .await;
    assert_eq!(
        json!(summary),
        json!([[0, 5, 1, 0, null, null, null], [0, 6, 1, 0, null, null, null], [1, 7, 1, 1, 1.0, 1.0, 1.0]])
    );
}

fn get_bucket_index(bucketing: &Bucketing, time: i64) -> i64 {
    let local =
        |zone: &str| zone.parse::<arrow_array::timezone::Tz>().unwrap().timestamp_millis_opt(time).unwrap();
    match bucketing {
        Bucketing::SingleBucket => 0,
        Bucketing::Fixed { step_ms, origin_ms } => (time - origin_ms).div_euclid(*step_ms),
        Bucketing::Days(zone) => local(zone).num_days_from_ce().into(),
        Bucketing::Months(zone) => i64::from(local(zone).year()) * 12 + i64::from(local(zone).month()),
    }
}

#[tokio::test]
async fn summaries_cover_exactly_the_range_with_few_raw_points() {
    const STEP: i64 = 631_007;
    let cdf =
        SimulatorFixture::start(&Project::new().with_series(build_counting_series("year", STEP, 52_000)), "");
    let (start, end) = (parse_epoch_ms("2024-01-02T03:43:25.100Z"), parse_epoch_ms("2024-12-30T21:07:09Z"));
    let fixed = |step_ms, origin_ms| Bucketing::Fixed { step_ms, origin_ms };
    let cases = [
        (Bucketing::SingleBucket, true),
        (Bucketing::Days("UTC".into()), true),
        (Bucketing::Days("America/Havana".into()), true),
        (Bucketing::Days("+05:45".into()), true),
        (Bucketing::Months("Europe/Oslo".into()), true),
        (fixed(7 * DAY, 4 * DAY), true),
        (fixed(150 * 60_000, 0), true),
        (fixed(DAY, -HOUR / 2), true),
        (fixed(HOUR, 500), false),
        (Bucketing::Days("+00:07".into()), false),
    ];
    for (bucketing, uses_buckets) in cases {
        let mut expected = BTreeMap::<i64, [f64; 4]>::new();
        let mut actual = expected.clone();
        let merge = |cells: &mut BTreeMap<i64, [f64; 4]>, time, new: [f64; 4]| {
            let add = |old: &mut [f64; 4]| {
                *old = [old[0] + new[0], old[1] + new[1], old[2].min(new[2]), old[3].max(new[3])]
            };
            cells.entry(get_bucket_index(&bucketing, time)).and_modify(add).or_insert(new);
        };
        for (n, time) in
            (0..52_000).map(|n| (n as f64, START + n * STEP)).filter(|(_, time)| (start..end).contains(time))
        {
            merge(&mut expected, time, [1.0, n, n, n]);
        }
        let rows = read_rows(
            &cdf,
            &[SeriesRead {
                start,
                end,
                ..build_unbounded_read("year", ReadMode::Summary(bucketing.clone()))
            }],
        )
        .await;
        let times: Vec<i64> = rows.iter().map(|row| row[1].as_i64().unwrap()).collect();
        assert!(times.is_sorted() && times.iter().all(|time| (start..end).contains(time)));
        for (row, time) in rows.iter().zip(times) {
            merge(&mut actual, time, [2, 4, 5, 6].map(|column| row[column].as_f64().unwrap()));
        }
        assert!(actual == expected, "{bucketing:?}");
        let counters = cdf.take_counters();
        assert!(
            !uses_buckets || counters.datapoints <= 2 && counters.datapoint_requests == 1,
            "{bucketing:?}: {counters:?}"
        );
    }
}

#[tokio::test]
async fn many_dense_summaries_turn_to_buckets_after_one_raw_page() {
    let project = (0..101).fold(Project::new(), |project, n| {
        project.with_series(build_counting_series(&n.to_string(), 60_000, 50_000))
    });
    let cdf = SimulatorFixture::start(&project, "");
    let (start, end) = (START + 1, START + 43_210 * 60_000 + 1);
    let reads: Vec<_> = (0..101)
        .map(|n| SeriesRead {
            start,
            end,
            ..build_unbounded_read(&n.to_string(), ReadMode::Summary(Bucketing::Days("UTC".into())))
        })
        .collect();
    let mut totals = [(0, 0.0); 101];
    for batch in read_batches(&cdf, &reads).await.unwrap() {
        let PointValues::Summary { count, sum, .. } = batch.values else { panic!() };
        totals[batch.read_index].0 += count.values().iter().sum::<i64>();
        totals[batch.read_index].1 += sum.values().iter().sum::<f64>();
    }
    assert_eq!(totals, [(43_210, 43_210.0 * 43_211.0 / 2.0); 101]);
    assert!(cdf.take_counters().datapoints <= 101 * 1100);
}

#[tokio::test]
async fn time_split_points_are_balanced_for_any_distribution() {
    let even: Vec<_> = (0..300_000).map(|n| START + n * 1000).collect();
    let years = (0..3_000).map(|n| START + n * DAY);
    let burst = (0..297_000).map(|n| START + 1_000 * DAY + HOUR + n * 10);
    let bursty: Vec<_> = years.chain(burst).sorted().collect();
    let series = |id, times: &[i64]| Series::from_numbers(id, times.iter().map(|time| (*time, 0.0)));
    let project = Project::new()
        .with_series(series("s:even", &even))
        .with_series(series("s:bursty", &bursty))
        .with_series(series("s:text", &even).with_string_labels(&["on"]));
    // Two requests find the ends. Each count takes another, and two if it meets a text series.
    for (name, times, max_requests) in [("even", &even, 3), ("bursty", &bursty, 5), ("text", &even, 4)] {
        let cdf = SimulatorFixture::start(&project, "");
        let split_points = cdf
            .create_reader()
            .find_time_split_points(
                &[build_unbounded_read(name, RAW), build_unbounded_read("unknown", RAW)],
                4,
            )
            .await
            .unwrap();
        let before: Vec<_> =
            split_points.iter().map(|split_point| times.partition_point(|time| time < split_point)).collect();
        let percents: Vec<_> = before.iter().map(|points| (points + 1_500) / 3_000).collect();
        assert_eq!(percents, [25, 50, 75], "{name}");
        assert!(cdf.take_counters().datapoint_requests <= max_requests, "{name}: {:?}", cdf.take_counters());
    }
    let cdf = SimulatorFixture::start(&project, "");
    assert!(
        cdf.create_reader()
            .find_time_split_points(&[build_unbounded_read("unknown", RAW)], 4)
            .await
            .unwrap()
            .is_empty()
    );
}
