//! What a check and a refresh cost, and when a copy must not be used.

use std::time::Duration;

use cdfsql_cache::Error;
use cdfsql_sim::{Credentials, Fault, Model, RequestKind, ScriptedFault, View};
use serde_json::json;

use crate::fixture::*;

const ONE_MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn refresh_fetches_only_the_changed_rows() {
    for is_on_disk in [false, true] {
        let fixture = Fixture::new(3000, "");
        let (cache, reader) = (fixture.open_cache(MEMORY_BYTES), &fixture.reader);
        let source = load_source(reader, "Pump").await;
        if is_on_disk {
            cache.cache_table(reader, &source, "pump".into()).await.unwrap();
        }
        read_cached(&cache, reader, &source).await;
        for (changed_count, max_staleness, sync_requests, rows) in [
            (0, Duration::ZERO, 1, 0),
            (100, ONE_MINUTE, 0, 0),
            (0, Duration::ZERO, 2, 100),
            (1500, Duration::ZERO, 2, 1500),
        ] {
            fixture.set_flows(0..changed_count, -(changed_count as i64));
            fixture.simulator.reset_history();
            assert!(read_cached(&cache, &create_reader(&fixture.client, max_staleness), &source).await.1);
            let counters = fixture.simulator.get_counters();
            assert_eq!((counters.sync_requests, counters.rows), (sync_requests, rows), "{changed_count}");
            assert!(max_staleness.is_zero() || fixture.simulator.list_requests().is_empty());
        }
        assert_copy_is_current(&cache, reader, &source).await;
    }
}

#[tokio::test]
async fn credentials_never_share_a_copy() {
    for is_on_disk in [false, true] {
        let fixture = Fixture::new(10, "restricted_spaces=s1");
        let config = fixture
            .simulator
            .format_config_toml()
            .replace("simulated-client", Credentials::RESTRICTED_CLIENT_ID);
        let (cache, restricted) =
            (fixture.open_cache(MEMORY_BYTES), create_reader(&create_client(&config), ONE_MINUTE));
        let source = load_source(&restricted, "Pump").await;
        if is_on_disk {
            cache.cache_table(&fixture.reader, &source, "pump".into()).await.unwrap();
        }
        for _ in 0..2 {
            assert_eq!(
                read_cached(&cache, &create_reader(&fixture.client, ONE_MINUTE), &source).await.0.len(),
                10
            );
            assert_eq!(read_cached(&cache, &restricted, &source).await.0.len(), 5);
        }
    }
}

#[tokio::test]
async fn unreadable_feed_bypasses_the_copy() {
    let fixture = Fixture::new(10, "");
    let (cache, reader) = (fixture.open_cache(0), &fixture.reader);
    let source = load_source(reader, "Pump").await;
    cache.cache_table(reader, &source, "pump".into()).await.unwrap();
    fixture.set_flows(0..1, -1);
    fixture
        .simulator
        .inject_fault(ScriptedFault::new(RequestKind::Sync, Fault::Status(403)).repeat_forever());
    assert_eq!(read_cached(&cache, reader, &source).await, (read_uncached(reader, &source).await, false));
    assert!(matches!(cache.refresh_table(reader, &source).await, Err(Error::Cdf(_))));
}

#[tokio::test]
async fn view_larger_than_the_memory_limit_is_not_retained() {
    let fixture = Fixture::new(3000, "");
    let (cache, source) = (fixture.open_cache(50_000), load_source(&fixture.reader, "Pump").await);
    for _ in 0..2 {
        let (rows, is_from_copy) =
            read_cached(&cache, &create_reader(&fixture.client, ONE_MINUTE), &source).await;
        assert_eq!((rows.len(), is_from_copy), (3000, false));
    }
}

#[tokio::test]
async fn view_with_a_nested_filter_cannot_be_cached() {
    let fixture = Fixture::new(10, "");
    let filter = json!({"nested": {"scope": ["plant", "Pump", "feeds"], "filter": {"matchAll": {}}}});
    let model = Model::new("plant", "Other", "v1")
        .with_view(View::new("Feeding", &[]).with_parent_view("Pump").with_filter(filter));
    fixture.simulator.update_project(|project| project.with_model(model)).unwrap();
    let source = load_source(&fixture.reader, "Feeding").await;
    let error =
        fixture.open_cache(0).cache_table(&fixture.reader, &source, "feeding".into()).await.unwrap_err();
    assert!(error.to_string().contains("cannot be tracked"), "{error}");
}
