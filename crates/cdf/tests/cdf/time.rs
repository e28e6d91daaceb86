use cdfsql_cdf::{
    Aggregate, END_TIMESTAMP_MS, ErrorKind, Granularity, InstanceId, MIN_TIMESTAMP_MS, parse_time,
};
use chrono::{DateTime, FixedOffset, SecondsFormat};
use proptest::prelude::*;

use crate::support::{build_proptest_config, parse_epoch_ms};

const NOW: i64 = 1_750_000_000_000;

#[test]
fn common_time_formats_parse() {
    let cases = [
        (" NOW ", NOW),
        ("2w-ago", NOW - 14 * 86_400_000),
        ("30M-Ahead", NOW + 1_800_000),
        ("3 days ago", NOW - 3 * 86_400_000),
        ("1735689600000", parse_epoch_ms("2025-01-01T00:00:00Z")),
        ("0", 0),
        ("2025-01-01", parse_epoch_ms("2025-01-01T00:00:00+01:00")),
        ("2025-07-01 12:30", parse_epoch_ms("2025-07-01T12:30:00+02:00")),
        ("2025-01-01t00:00:00.25z", parse_epoch_ms("2025-01-01T00:00:00.250Z")),
        ("2025-01-01T00:00:00.0001Z", parse_epoch_ms("2025-01-01T00:00:00.001Z")),
        ("2025-01-01 00:00:00 UTC", parse_epoch_ms("2025-01-01T00:00:00Z")),
        ("2025-01-01T00:00:00+05", parse_epoch_ms("2025-01-01T00:00:00+05:00")),
        ("2025-01-01T00:00:00-0330", parse_epoch_ms("2025-01-01T00:00:00-03:30")),
        // Clocks skip the first and show the second twice.
        ("2025-03-30 02:30:00", parse_epoch_ms("2025-03-30T03:30:00+02:00")),
        ("2025-10-26 02:30:00", parse_epoch_ms("2025-10-26T02:30:00+02:00")),
    ];
    for (text, expected) in cases {
        assert_eq!(parse_time(text, NOW, "Europe/Oslo").unwrap(), expected, "{text}");
    }
    assert_eq!(parse_time("2025-01-01", NOW, "+05:30").unwrap(), parse_epoch_ms("2025-01-01T00:00:00+05:30"));
}

#[test]
fn ambiguous_and_malformed_times_are_rejected() {
    let texts = [
        "",
        "01/02/2025",
        "01-02-03",
        "2025",
        "20250101",
        "1735689600",
        "1735689600000000",
        "1d-agoxyz",
        "1mo-ago",
        "-1d-ago",
        "1.5h-ago",
        "2025-02-30",
        "2025-01-01 00:00:00 CST",
        "99999999999999999w-ago",
    ];
    for text in texts {
        assert_eq!(
            parse_time(text, NOW, "UTC").map_err(|error| error.kind()),
            Err(ErrorKind::Input),
            "{text}"
        );
    }
    assert!(
        parse_time("2025-01-01", NOW, "Mars/Olympus").unwrap_err().to_string().contains("not a time zone")
    );
}

#[test]
fn granularities_and_aggregates_by_name() {
    for (text, sent) in
        [("30s", "30s"), ("hour", "1h"), (" 2 Days", "2d"), ("2w", "14d"), ("1q", "3mo"), ("1y", "12mo")]
    {
        assert_eq!(text.parse::<Granularity>().unwrap().to_string(), sent);
    }
    for text in ["", "0h", "121m", "1M", "1.5h", "h1", "99999999999999999999d"] {
        assert!(text.parse::<Granularity>().is_err(), "{text}");
    }
    assert_eq!("STEP_interpolation".parse::<Aggregate>().unwrap(), Aggregate::StepInterpolation);
    assert!("min,max".parse::<Aggregate>().is_err());
}

#[test]
fn buckets_align_to_the_calendar_of_the_zone() {
    let align = |granularity: &str, zone| {
        granularity
            .parse::<Granularity>()
            .unwrap()
            .align_timestamp(parse_epoch_ms("2025-08-14T23:43:25Z"), zone)
    };
    assert_eq!(align("15m", None), parse_epoch_ms("2025-08-14T23:30:00Z"));
    assert_eq!(align("1h", Some("Asia/Kolkata")), parse_epoch_ms("2025-08-15T05:00:00+05:30"));
    assert_eq!(align("1d", Some("Europe/Oslo")), parse_epoch_ms("2025-08-15T00:00:00+02:00"));
    assert_eq!(align("1q", Some("America/New_York")), parse_epoch_ms("2025-07-01T00:00:00-04:00"));
}

#[test]
fn instance_id_splits_at_the_first_colon() {
    assert_eq!(InstanceId::parse(" boats : urn:mrn::1 ").unwrap(), InstanceId::new("boats", "urn:mrn::1"));
    for text in ["", "boats", ":x", "boats: "] {
        assert_eq!(InstanceId::parse(text).unwrap_err().kind(), ErrorKind::Input);
    }
    assert!(InstanceId::new("a-b_c", "é".repeat(255)).is_valid());
    for (space, id) in
        [("1a", "x"), ("a b", "x"), (&"a".repeat(44), "x"), ("a", "x\0"), ("a", &"x".repeat(257))]
    {
        assert!(!InstanceId::new(space, id).is_valid(), "{space}:{id}");
    }
}

proptest! {
    #![proptest_config(build_proptest_config(1000))]

    #[test]
    fn parsers_take_any_text(text in "\\PC{0,12}|[0-9]{1,20}[ smhdw]{0,2}-?(ago|ahead)?|[0-9]{4}-[0-9T:.Z+ é-]{0,24}", now: i64) {
        for error in [parse_time(&text, now, &text).err(), text.parse::<Granularity>().err(), InstanceId::parse(&text).err()] {
            prop_assert!(error.is_none_or(|error| error.kind() == ErrorKind::Input && error.hint().is_some()));
        }
    }

    #[test]
    fn times_round_trip(time in MIN_TIMESTAMP_MS..END_TIMESTAMP_MS, quarters in -48..56) {
        let written = DateTime::from_timestamp_millis(time).unwrap().with_timezone(&FixedOffset::east_opt(quarters * 900).unwrap());
        prop_assert_eq!(parse_time(&written.to_rfc3339_opts(SecondsFormat::AutoSi, true), 0, "UTC").unwrap(), time);
    }

    #[test]
    fn instance_ids_round_trip(space in "[a-z][a-z0-9_-]{0,40}", id in "[!-~é漢]([ -~]{0,30}[!-~])?") {
        let id = InstanceId::new(space, id);
        prop_assert!(id.is_valid());
        prop_assert_eq!(InstanceId::parse(&id.to_string()).unwrap(), id);
    }

    #[test]
    fn aligned_bucket_contains_the_timestamp(
        time in 0..END_TIMESTAMP_MS,
        granularity in "[1-9][0-9]?(s|m|h|d|mo)",
        zone in "UTC|Europe/Oslo|America/Sao_Paulo|Asia/Kathmandu|Australia/Lord_Howe",
    ) {
        let granularity: Granularity = granularity.parse().unwrap();
        let start = granularity.align_timestamp(time, Some(&zone));
        prop_assert!(start <= time && time - start < granularity.max_duration_ms());
        prop_assert_eq!(granularity.align_timestamp(start, Some(&zone)), start);
    }
}
