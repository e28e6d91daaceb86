use std::ops::Bound;

use cdfsql_cdf::{
    Column, ErrorKind, FieldComponent, Filter, InstanceField, InstanceId, InstanceKind, InstanceRead,
    InstanceSource, Keys, SortKey, Value, ViewId,
};
use cdfsql_sim::{Instances, Model, Project, View};
use futures::TryStreamExt;
use serde_json::json;

use crate::simulator_fixture::{
    BEHAVIOURS, SimulatorFixture, build_numbered_pumps, build_plant_project, build_varied_project,
    collect_range, get_property_value,
};
use crate::support::{build_read, find_field, to_json_rows};

#[tokio::test]
async fn schema_listing_follows_all_cursors() {
    let cdf = SimulatorFixture::start(&build_varied_project(1), "page_cap=1");
    let models = cdf.client.list_data_models().await.unwrap();
    let core = models.iter().find(|model| model.id.external_id == "CogniteCore").unwrap();
    assert!(core.is_global && models.iter().any(|model| model.id.external_id == "Plant"));
    let ids = [core.views.as_slice(), &[ViewId::new("plant", "Unknown", "v1")]].concat();
    let views = cdf.client.retrieve_views(&ids).await.unwrap();
    assert_eq!(views.iter().map(|view| view.id.clone()).collect::<Vec<_>>(), core.views);
    assert_eq!(cdf.client.inspect_token().await.unwrap().missing_capabilities, [""; 0]);
}

#[tokio::test]
async fn small_results_cost_one_request() {
    let cdf = SimulatorFixture::start(&build_varied_project(9000), "gzip");
    let pumps = cdf.load_pump_view().await;
    let all = build_read(&pumps, &["n"]);
    assert_eq!(cdf.read_sorted_numbers(all.clone()).await, collect_range(9000));
    let counters = cdf.take_counters();
    assert_eq!((counters.instance_requests, counters.aggregate_requests, counters.rows), (1, 0, 9000));

    let filter = Filter::Equals(find_field(&pumps, "site"), Value::Text("site-7".into()));
    assert_eq!(cdf.read_sorted_numbers(InstanceRead { filter, ..all.clone() }).await, [7, 2507, 5007, 7507]);
    let counters = cdf.take_counters();
    assert_eq!((counters.instance_requests, counters.rows), (1, 4));

    assert!(cdf.read_sorted_numbers(InstanceRead { filter: Filter::Nothing, ..all }).await.is_empty());
    assert_eq!(cdf.take_counters().instance_requests, 0);
}

#[tokio::test]
async fn small_project_is_paginated_without_splits() {
    let cdf = SimulatorFixture::start(&build_plant_project(build_numbered_pumps(25_000)), "");
    assert_eq!(
        cdf.read_sorted_numbers(build_read(&cdf.load_pump_view().await, &["n"])).await,
        collect_range(25_000)
    );
    let counters = cdf.take_counters();
    assert_eq!((counters.instance_requests, counters.aggregate_requests, counters.rows), (3, 0, 25_000));
}

#[tokio::test]
async fn limit_hint_sizes_the_first_page_without_truncating() {
    let cdf = SimulatorFixture::start(&build_plant_project(build_numbered_pumps(40_000)), "");
    let few = InstanceRead { limit_hint: Some(10), ..build_read(&cdf.load_pump_view().await, &["n"]) };
    assert_eq!(
        cdf.create_reader().read_instances(few.clone()).try_next().await.unwrap().unwrap().num_rows(),
        10
    );
    let counters = cdf.take_counters();
    assert_eq!((counters.instance_requests, counters.rows), (1, 10));
    assert_eq!(cdf.read_sorted_numbers(few).await, collect_range(40_000));
}

#[tokio::test]
async fn filters_are_encoded_in_supported_forms() {
    for behaviour in BEHAVIOURS {
        let cdf = SimulatorFixture::start(&build_varied_project(30), behaviour);
        let pumps = cdf.load_pump_view().await;
        let id = |space, id| Value::Instance(InstanceId::new(space, id));
        let seen = |n| Value::Timestamp(get_property_value("seen", n).as_i64().unwrap());
        let kinds =
            Filter::In(find_field(&pumps, "kind"), vec![Value::Text("a".into()), Value::Text("c".into())]);
        let early = Filter::Range {
            field: find_field(&pumps, "seen"),
            lower: Bound::Excluded(seen(2)),
            upper: Bound::Included(seen(8)),
        };
        let cases = [
            (Filter::and([kinds, early]), vec![4, 6, 8]),
            (
                Filter::In(
                    InstanceField::Identity,
                    vec![id("north", "Pump-3"), id("north", "Pump-4"), id("east", "Pump-5")],
                ),
                vec![3, 5],
            ),
            (Filter::Equals(find_field(&pumps, "owner"), id("s1", "o-9")), vec![9]),
            (Filter::Exists(find_field(&pumps, "site")).negate(), vec![0, 11, 22]),
        ];
        for (filter, expected) in cases {
            assert!(filter.is_within_limits(&pumps));
            assert_eq!(
                cdf.read_sorted_numbers(InstanceRead { filter, ..build_read(&pumps, &["n"]) }).await,
                expected
            );
        }
    }
}

#[tokio::test]
async fn keys_are_batched_and_each_row_comes_once() {
    let cdf = SimulatorFixture::start(&build_varied_project(6000), "");
    let pumps = cdf.load_pump_view().await;
    let by =
        |field, values| InstanceRead { keys: Some(Keys { field, values }), ..build_read(&pumps, &["n"]) };
    let id = |n| {
        Value::Instance(InstanceId::new(
            get_property_value("space", n).as_str().unwrap(),
            format!("Pump-{n}"),
        ))
    };
    assert_eq!(
        cdf.read_sorted_numbers(by(InstanceField::Identity, (0..2500).map(id).collect())).await,
        collect_range(2500)
    );
    let counters = cdf.take_counters();
    assert_eq!((counters.instance_requests, counters.rows), (3, 2500));

    let tags = (0..3000).map(|n| Value::Text(format!("t{n}"))).collect();
    assert_eq!(cdf.read_sorted_numbers(by(find_field(&pumps, "tags"), tags)).await, collect_range(6000));

    let scattered =
        (0..200).map(|n| Value::Instance(InstanceId::new(format!("space{n}"), "x"))).chain([id(8)]);
    assert_eq!(cdf.read_sorted_numbers(by(InstanceField::Identity, scattered.collect())).await, [8]);
    assert!(cdf.read_sorted_numbers(by(InstanceField::Identity, Vec::new())).await.is_empty());
}

#[tokio::test]
async fn edges_need_no_view() {
    let edge =
        json!({"space": "a", "externalId": "e", "type": "t:feeds", "startNode": "a:x", "endNode": "b:y"});
    let cdf = SimulatorFixture::start(&Project::new().with_instances(Instances::from_rows("", [edge])), "");
    let columns =
        [InstanceField::Identity, InstanceField::Type, InstanceField::StartNode, InstanceField::EndNode]
            .map(|field| Column { field, component: FieldComponent::InstanceId });
    let edges = InstanceRead::new(InstanceSource { view: None, kind: InstanceKind::Edge }, columns.to_vec());
    assert_eq!(cdf.try_read_rows(edges).await.unwrap(), [json!(["a:e", "t:feeds", "a:x", "b:y"])]);
}

#[tokio::test]
async fn instances_in_global_spaces_are_included() {
    let cdf = SimulatorFixture::start(
        &Project::new().with_instances(Instances::new_nodes("CogniteUnit", 3).with_space("mine")),
        "",
    );
    let units = build_read(&cdf.load_view("cdf_cdm", "CogniteUnit").await, &["@space"]);
    let in_space = |space: &str| InstanceRead {
        filter: Filter::Equals(InstanceField::Space, Value::Text(space.into())),
        ..units.clone()
    };
    let global = cdf.try_read_rows(in_space("cdf_cdm_units")).await.unwrap().len();
    assert!(global > 0);
    assert_eq!(cdf.try_read_rows(units.clone()).await.unwrap().len(), global + 3);
    let sort = vec![SortKey { field: InstanceField::ExternalId, descending: false, nulls_first: false }];
    assert_eq!(cdf.create_reader().read_top_k(units.clone(), sort.clone(), 2).await.unwrap(), None);
    assert!(cdf.create_reader().read_top_k(in_space("mine"), sort, 2).await.unwrap().is_some());
}

#[tokio::test]
async fn top_k_is_exact_or_none() {
    for (options, is_supported) in
        [("", true), ("unindexed_sorts_have_cursors page_cap=3", true), ("unindexed_sorts_time_out", false)]
    {
        let cdf = SimulatorFixture::start(&build_plant_project(build_numbered_pumps(6000)), options);
        let pumps = cdf.load_pump_view().await;
        let sort = vec![SortKey { field: find_field(&pumps, "n"), descending: true, nulls_first: true }];
        let top = cdf.create_reader().read_top_k(build_read(&pumps, &["n"]), sort, 10).await.unwrap();
        let expected = (5990..6000).rev().map(|n| json!([n])).collect::<Vec<_>>();
        assert_eq!(top.as_ref().map(to_json_rows), is_supported.then_some(expected), "{options}");
    }
}

#[tokio::test]
async fn pages_shrink_after_a_timeout() {
    let cdf = SimulatorFixture::start(&build_plant_project(build_numbered_pumps(5000)), "time_out_above=700");
    assert_eq!(
        cdf.read_sorted_numbers(build_read(&cdf.load_pump_view().await, &["n"])).await,
        collect_range(5000)
    );
}

#[tokio::test]
async fn a_token_is_renewed_in_mid_scan() {
    let cdf = SimulatorFixture::start(
        &build_plant_project(build_numbered_pumps(1000)),
        "token_lifetime_s=1 page_cap=100 latency_ms=150",
    );
    assert_eq!(
        cdf.read_sorted_numbers(build_read(&cdf.load_pump_view().await, &["n"])).await,
        collect_range(1000)
    );
    assert!(cdf.take_counters().token_requests > 1);
}

#[tokio::test]
async fn error_names_the_changed_view() {
    let cdf = SimulatorFixture::start(&build_plant_project(build_numbered_pumps(1)), "");
    let pumps = cdf.load_pump_view().await;
    let changed = |properties| {
        Project::new().with_model(Model::new("plant", "Plant", "v1").with_view(View::new("Pump", properties)))
    };
    let retyped =
        changed(&[("n", "text")]).with_instances(Instances::new_nodes("Pump", 1).with_constant("n", "one"));
    for (project, kind) in
        [(retyped, ErrorKind::Decode), (changed(&[("other", "text")]), ErrorKind::Rejected)]
    {
        let error = SimulatorFixture::start(&project, "")
            .try_read_rows(build_read(&pumps, &["n"]))
            .await
            .unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains("view plant:Pump/v1"), "{error}");
        assert!(error.hint().unwrap().contains("changed"));
    }
}
