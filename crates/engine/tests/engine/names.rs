//! Name lookup, and the loading of data models.

use std::time::Duration;

use cdfsql_engine::ErrorKind::{
    AmbiguousName, CdfRejected, UnknownCatalog, UnknownColumn, UnknownFunction, UnknownTable,
};
use cdfsql_engine::get_function_name;
use cdfsql_sim::{Instances, Model, Options, Project, View};

use crate::small_project::{self, build_boat_view, create_fixture, format_secret_arguments};
use crate::support::Fixture;

#[test]
fn function_names_match_cognite_databricks() {
    let cases = "SmallBoat small_boat Small_Boat small_boat Smallboat smallboat Cognite3DModel cognite_3_d_model Model3D model_3d \
        CogniteCADNode cognite_cad_node Cognite360Image cognite_360_image NMEATimeSeries nmea_time_series HTTPResponse http_response \
        LIMS_Result lims_result PumpV2 pump_v_2 CO2Sensor co_2_sensor ISO14224Class iso_14224_class PIDs pi_ds IoTDevice io_t_device \
        P101A p_101_a My_UDTF my";
    for pair in cases.split_whitespace().collect::<Vec<_>>().chunks(2) {
        assert_eq!(get_function_name(pair[0]), format!("{}_udtf", pair[1]));
    }
}

#[tokio::test]
async fn names_resolve_case_insensitively_at_any_qualification() {
    let cdf = create_fixture();
    for name in [
        "SmallBoat",
        "smallboat",
        "`SMALLBOAT`",
        "Sailboat_Sailboat_V1.SmallBoat",
        "MAIN.sailboat_sailboat_v1.smallboat",
        "Small_Boat_UDTF()",
    ] {
        assert_eq!(
            cdf.query_rows(&format!("SELECT crew FROM {name} WHERE external_id = 'b2'")).await,
            ["2"],
            "{name}"
        );
    }
    assert_eq!(cdf.query_rows("SELECT label FROM Link").await, ["buoy"]);
    for edges in ["Link_edges", "link_edges_udtf()"] {
        assert_eq!(
            cdf.query_rows(&format!("SELECT label, start_node_external_id FROM {edges}")).await,
            ["tows b1"]
        );
    }
    assert_eq!(cdf.query_rows("SELECT external_id FROM edges").await, ["e1"]);
    for schema in ["", "cdf_models.", "main.sailboat_sailboat_v1."] {
        let sql = format!(
            "SELECT count(*) FROM {schema}time_series_datapoints_udtf(instance_id => 'fleet_a:speed', start => '2025-01-01')"
        );
        assert_eq!(cdf.query_rows(&sql).await, ["4"]);
    }
    assert!(
        std::fs::read_dir(cdf.home_directory.path()).unwrap().next().is_none(),
        "a plain query stores nothing"
    );
}

#[tokio::test]
async fn unknown_names_get_a_suggestion() {
    let cdf = create_fixture();
    cdf.assert_error("SELECT * FROM SmalBoat", UnknownTable, "did you mean sailboat_sailboat_v1.SmallBoat?")
        .await;
    cdf.assert_error("SELECT * FROM smallboat_udtf()", UnknownFunction, "small_boat_udtf?").await;
    cdf.assert_error("SELECT * FROM small_boat_udtf", UnknownTable, "call it with ()").await;
    cdf.assert_error("SELECT * FROM Owner_edges", UnknownTable, "Owner_edges does not exist").await;
    cdf.assert_error(
        "SELECT * FROM sailboat_sailboat_v2.Owner",
        UnknownTable,
        "did you mean sailboat_sailboat_v1?",
    )
    .await;
    cdf.assert_error("SELECT * FROM mian.sailboat_sailboat_v1.Owner", UnknownCatalog, "did you mean main?")
        .await;
    cdf.assert_error("SELECT boats FROM Owner", UnknownColumn, "JOIN").await;
}

/// The view at index `i` of `views` has `i + 1` nodes.
fn create_conflicting_names_fixture() -> Fixture {
    let view = |name| View::new(name, &[("name", "text")]);
    let project = Project::new()
        .with_model(Model::new("a", "Plant", "old").with_view(view("Gear")).with_included_view("b/Pump/1"))
        .with_model(
            Model::new("a", "Plant", "new")
                .with_view(view("Pump"))
                .with_view(view("Valve"))
                .with_view(view("Fan"))
                .with_view(view("FAN")),
        )
        .with_model(Model::new("b", "Site", "1").with_view(view("Pump")).with_included_view("a/Valve/new"))
        .with_model(
            Model::new("c", "Both", "1")
                .with_view(view("Tank"))
                .with_view(view("Small_Boat"))
                .with_view(view("SmallBoat"))
                .with_included_view("d/Tank/1"),
        )
        .with_model(Model::new("d", "Depot", "1").with_view(view("Tank")));
    let views = [
        "a/Gear/old",
        "a/Pump/new",
        "b/Pump/1",
        "a/Valve/new",
        "a/Fan/new",
        "a/FAN/new",
        "c/Tank/1",
        "d/Tank/1",
    ];
    let add_instances = |project: Project, (view, count): (&str, usize)| {
        project.with_instances(
            Instances::new_nodes(view, count)
                .with_external_id(move |index| format!("{count}-{index}"))
                .with_constant("name", "x"),
        )
    };
    Fixture::new(views.into_iter().zip(1..).fold(project, add_instances), Options::default())
}

#[tokio::test]
async fn unqualified_names_follow_search_path_and_ambiguity_fails() {
    let cdf = create_conflicting_names_fixture();
    let count = async |from: &str| cdf.query_rows(&format!("SELECT count(*) FROM {from}")).await.concat();
    assert_eq!(count("Valve").await, "4", "one view in two models is not ambiguous");
    cdf.assert_error(
        "SELECT * FROM Pump",
        AmbiguousName,
        "main.a_plant_new.Pump or table main.b_site_1.Pump",
    )
    .await;
    cdf.assert_error("SELECT * FROM Gear", UnknownTable, "Gear").await;
    assert_eq!(count(&format!("pump_udtf({})", format_secret_arguments("cdf_a_plant"))).await, "2");
    assert_eq!(count(&format!("pump_udtf({})", format_secret_arguments("cdf_b_site"))).await, "3");
    assert_eq!([count("Fan").await, count("FAN").await], ["5", "6"]);
    cdf.assert_error("SELECT * FROM fan", AmbiguousName, "FAN").await;
    cdf.assert_error("SELECT * FROM c_both_1.small_boat_udtf()", AmbiguousName, "Small_Boat").await;
    cdf.assert_error("SELECT * FROM c_both_1.Tank", AmbiguousName, "Tank_d_1").await;
    assert_eq!([count("c_both_1.Tank_c_1").await, count("c_both_1.Tank_d_1").await], ["7", "8"]);
    cdf.run_sql("USE a_plant_old").await;
    assert_eq!([count("Gear").await, count("Pump").await, count("Valve").await], ["1", "3", "4"]);
}

/// Returns the request counts for data models and for views.
fn count_schema_requests(cdf: &Fixture) -> [usize; 2] {
    let requests = cdf.simulator.list_requests();
    ["/datamodels", "/views/byids"]
        .map(|path| requests.iter().filter(|request| request.path.ends_with(path)).count())
}

#[tokio::test]
async fn concurrent_statements_load_models_once() {
    let cdf = create_fixture();
    cdf.run_sql("SELECT 1").await;
    assert_eq!(cdf.simulator.get_counters().schema_requests, 0);
    futures::future::join_all((0..8).map(|_| cdf.query_rows("SELECT * FROM SmallBoat LIMIT 0"))).await;
    cdf.run_sql("SELECT * FROM small_boat_udtf() LIMIT 0").await;
    assert_eq!(count_schema_requests(&cdf), [1, 1]);
}

#[tokio::test]
async fn hundreds_of_views_are_listed_in_batches_and_then_from_the_cache() {
    let model = |number| {
        let views =
            (0..100).map(|index| View::new(&format!("View{index}"), &[("name", "text"), ("size", "int64")]));
        views.fold(Model::new(&format!("space{number}"), "Big", "1"), Model::with_view)
    };
    let cdf = Fixture::new((0..3).map(model).fold(Project::new(), Project::with_model), Options::default());
    assert_eq!(
        cdf.query_rows("SELECT count(*) FROM information_schema.columns WHERE column_name = 'size'").await,
        ["300"]
    );
    assert_eq!(count_schema_requests(&cdf), [1, 4], "100 views a request, and the core model has its own");
    let (first, second) = (
        cdf.session.load_catalog_metadata().await.unwrap(),
        cdf.session.load_catalog_metadata().await.unwrap(),
    );
    assert!(std::sync::Arc::ptr_eq(&first, &second));
    assert_eq!(count_schema_requests(&cdf), [1, 4]);
}

fn replace_model(cdf: &Fixture, model: Model) {
    cdf.simulator.update_project(|project| project.with_model(model)).unwrap();
}

#[tokio::test]
async fn new_view_or_property_is_usable_immediately() {
    let cdf = create_fixture();
    cdf.run_sql("SELECT * FROM SmallBoat LIMIT 0").await;
    let build_extended_view = || build_boat_view().with_property("mast", "int64", "");
    replace_model(&cdf, small_project::build_model(build_extended_view()));
    assert_eq!(cdf.query_rows("SELECT mast FROM SmallBoat WHERE external_id = 'b1'").await, ["NULL"]);
    replace_model(
        &cdf,
        small_project::build_model(build_extended_view()).with_view(View::new("Dock", &[("name", "text")])),
    );
    assert_eq!(cdf.query_rows("SELECT count(*) FROM Dock").await, ["0"]);
}

#[tokio::test]
async fn removed_property_fails_once_and_invalidates_cache() {
    let cdf = create_fixture();
    cdf.run_sql("SELECT * FROM SmallBoat LIMIT 0").await;
    replace_model(
        &cdf,
        small_project::build_model(View::new("SmallBoat", &[("name", "text"), ("owner", "direct:Owner")])),
    );
    cdf.assert_error("SELECT crew FROM SmallBoat", CdfRejected, "SmallBoat").await;
    assert!(!cdf.query_rows("DESCRIBE SmallBoat").await.concat().contains("crew"));
}

#[tokio::test]
async fn cached_metadata_expires() {
    let cdf = Fixture::with_engine_options(small_project::build_project(), Options::default(), |options| {
        options.limits.model_cache_ttl = Duration::ZERO
    });
    assert_eq!(cdf.query_rows("SHOW TABLES LIKE 'Dock'").await.len(), 0);
    replace_model(
        &cdf,
        small_project::build_model(build_boat_view()).with_view(View::new("Dock", &[("name", "text")])),
    );
    assert_eq!(cdf.query_rows("SHOW TABLES LIKE 'Dock'").await, ["sailboat_sailboat_v1 Dock cdf NULL"]);
}
