//! Identical reads of several statements.

use std::time::Duration;

use arrow::array::RecordBatch;
use cdfsql_cache::StatementCache;
use cdfsql_cdf::{ErrorKind, InstanceRead, ReadMetrics, Reader, Result};
use futures::future::join_all;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::fixture::*;

const ONE_MINUTE: Duration = Duration::from_secs(60);

type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// Returns a function that begins a statement, and returns its lazy read of all pumps.
async fn prepare_reads(fixture: &Fixture) -> impl Fn(Reader) -> BatchStream + use<> {
    let cache = fixture.open_cache(MEMORY_BYTES);
    let read = InstanceRead::new(load_source(&fixture.reader, "Pump").await, Vec::new());
    move |reader| {
        StatementCache::new(cache.clone()).share_read(
            &reader,
            &read,
            reader.read_instances(read.clone()),
            |_| 1,
        )
    }
}

async fn count_rows(batches: BatchStream) -> Result<usize> {
    batches.try_fold(0, async |row_count, batch| Ok(row_count + batch.num_rows())).await
}

#[tokio::test]
async fn identical_concurrent_reads_become_one() {
    for (max_staleness, expected_requests) in [(ONE_MINUTE, 1), (Duration::ZERO, 2)] {
        let fixture = Fixture::new(10, "");
        let start_read = prepare_reads(&fixture).await;
        for _ in 0..2 {
            let reads = [(); 5].map(|()| start_read(create_reader(&fixture.client, max_staleness)));
            assert!(join_all(reads.map(count_rows)).await.into_iter().all(|count| count.unwrap() == 10));
        }
        assert_eq!(fixture.simulator.get_counters().instance_requests, expected_requests);
    }
}

#[tokio::test]
async fn read_that_began_before_a_statement_is_not_shared_with_it() {
    let fixture = Fixture::new(10, "");
    let start_read = prepare_reads(&fixture).await;
    let mut paused = start_read(fixture.reader.clone());
    assert_eq!(paused.try_next().await.unwrap().unwrap().num_rows(), 10);
    fixture.set_flows(10..11, 0);
    assert_eq!(count_rows(start_read(fixture.reader.clone())).await.unwrap(), 11);
}

#[tokio::test]
async fn request_limit_pause_and_cancellation_affect_only_their_own_statement() {
    for scenario in ["limit", "pause", "cancel"] {
        let fixture = Fixture::new(10, "page_cap=4");
        let start_read = prepare_reads(&fixture).await;
        let metrics = ReadMetrics::with_limits((scenario == "limit").then_some(1), None);
        let mut leader = start_read(fixture.client.with_max_staleness(ONE_MINUTE).create_reader(metrics));
        let mut follower = count_rows(start_read(create_reader(&fixture.client, ONE_MINUTE))).boxed();
        leader.next().await.unwrap().unwrap();
        assert!((&mut follower).now_or_never().is_none());
        let leader = (scenario != "cancel").then_some(leader);
        assert_eq!(follower.await.unwrap(), 10, "{scenario}");
        if let Some(leader) = leader {
            let expected = if scenario == "limit" { Err(ErrorKind::RequestLimit) } else { Ok(6) };
            assert_eq!(count_rows(leader).await.map_err(|error| error.kind()), expected);
        }
    }
}
