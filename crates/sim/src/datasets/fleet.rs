//! The demo's boats, vessels and their owners.

use serde_json::json;

use super::{
    DAY_MS, MINUTE_MS, START_OF_2025_MS, generate_float, generate_signal, hash_index, round_to_hundredths,
    scale_row_count,
};
use crate::{Instances, Model, Project, Series, View};

const VIEWS: [&str; 7] =
    ["SmallBoat", "Vessel", "Owner", "Parent_View", "Child_View", "Voyage", "Inspection"];
const FIRST_WORDS: [&str; 8] =
    ["Northern", "Silver", "Morning", "Arctic", "Golden", "Restless", "Blue", "Little"];
const SECOND_WORDS: [&str; 9] =
    ["Tern", "Wind", "Star", "Wave", "Heron", "Fjord", "Spray", "Otter", "Horizon"];
const PORTS: [&str; 8] =
    ["Bergen", "Oslo", "Tromsø", "Ålesund", "Stavanger", "Bodø", "Arendal", "Kristiansand"];

fn generate_names() -> impl Iterator<Item = String> {
    FIRST_WORDS.iter().flat_map(|first| SECOND_WORDS.iter().map(move |second| format!("{first} {second}")))
}

fn build_model() -> Model {
    let named = |view, description: &str| {
        View::new(view, &[])
            .with_description(description)
            .with_property("name", "text", "Its name")
            .with_property("description", "text", "Free text")
    };
    let boat = named("SmallBoat", "A sailing boat with a racing certificate")
        .with_property("aph_tod", "float64", "All-purpose handicap, in seconds a nautical mile")
        .with_property("length", "float64:length:m", "Length overall")
        .with_property("draft", "float32:length:m", "Depth below the waterline")
        .with_property("crew", "int32", "People on board when racing")
        .with_property("mmsi", "int64", "Maritime radio identity")
        .with_property("active", "boolean", "Whether it races this season")
        .with_property("built", "date", "When it was launched")
        .with_property("lastSeen", "timestamp", "Its latest position report")
        .with_property("rig", "enum:sloop,ketch,cutter", "Its sail plan")
        .with_property("tags", "text[]", "Labels")
        .with_property("certificate", "json", "Measurements from its certificate")
        .with_property("log", "timeseries", "Its classic log series")
        .with_property("manual", "file", "Its owner's manual")
        .with_property("polar", "sequence", "Its speed at each wind angle")
        .with_property("owner", "direct:Owner", "Who owns it");
    let vessel = named("Vessel", "A working vessel that reports its speed")
        .with_property("length", "float64:length:m", "Length overall")
        .with_property("home_port", "text", "Where it is registered")
        .with_property("owner", "direct:Owner", "Who owns it")
        .with_property("speed_ts", "direct:cdf_cdm/CogniteTimeSeries/v1", "Its speed over ground")
        .with_edge_connection("voyages", "Parent_View", "sailboat:voyage");
    Model::new("sailboat", "Sailboat", "1")
        .with_description("A fleet of boats and vessels")
        .with_view(boat)
        .with_view(vessel)
        .with_view(
            named("Owner", "A company that owns boats")
                .with_property("city", "text", "Its home")
                .with_reverse_relation("vessels", "Vessel", "owner"),
        )
        .with_view(named("Parent_View", "A harbour"))
        .with_view(
            named("Child_View", "A berth")
                .with_property("parent", "direct:Parent_View", "Its harbour")
                .with_property("child", "direct:Vessel", "Who lies there"),
        )
        .with_view(
            View::new("Voyage", &[("departure", "timestamp"), ("distance", "float64")])
                .with_description("From a vessel to a harbour")
                .for_edges(),
        )
        .with_view(
            View::new("Inspection", &[("passed", "boolean"), ("inspected", "date")])
                .with_description("Of a place or a passage")
                .for_nodes_and_edges(),
        )
}

pub(super) fn add_fleet(project: Project, scale: f64) -> Project {
    let second_version = VIEWS.iter().fold(Model::new("sailboat", "Sailboat", "v1"), |model, view| {
        model.with_included_view(&format!("sailboat/{view}/1"))
    });
    let (vessels, owners) = (scale_row_count(1_000, scale, 130), scale_row_count(40, scale, 8));
    let port = |i: usize| format!("sailboat:harbour-{}", i % PORTS.len());
    let companies = Instances::new_nodes("Owner", owners)
        .with_external_id(|i| format!("owner-{i}"))
        .with_field("name", |i| {
            format!(
                "{} {}",
                PORTS[i % 8],
                ["Shipping", "Marine", "Charter", "Sailing Club", "Offshore"][i / 8 % 5]
            )
        })
        .with_values("city", PORTS, |i| i);
    let harbours = Instances::new_nodes("Parent_View", PORTS.len())
        .with_external_id(|i| format!("harbour-{i}"))
        .with_values("name", PORTS, |i| i);
    let berths = Instances::new_nodes("Child_View", 64)
        .with_external_id(|i| format!("berth-{i}"))
        .with_field("name", |i| format!("Berth {}", i / 8 + 1))
        .with_field("parent", port)
        .with_field("child", |i| format!("sailboat:vessel-{i}"));
    let passages = |view, count, kind: &'static str| {
        Instances::new_edges(view, count)
            .with_external_id(move |i| format!("{kind}-{i}"))
            .with_constant("type", format!("sailboat:{kind}"))
            .with_field("startNode", move |i| format!("sailboat:vessel-{}", i % vessels))
            .with_field("endNode", move |i| port(hash_index(i, 1)))
    };
    let voyages = passages("Voyage", vessels * 3, "voyage")
        .with_field("departure", |i| START_OF_2025_MS + (hash_index(i, 2) % 525_600) as i64 * MINUTE_MS)
        .with_field("distance", |i| generate_float(12.0, 640.0, i, 3));
    let inspected = |batch: Instances| {
        batch
            .with_field("passed", |i| i % 7 != 0)
            .with_field("inspected", |i| START_OF_2025_MS / DAY_MS + i as i64 * 5)
    };
    let project = project
        .with_model(build_model())
        .with_model(second_version.with_description("A fleet of boats and vessels"))
        .with_instances(build_boats(scale_row_count(5_000, scale, 130), owners))
        .with_instances(build_vessels(vessels, owners))
        .with_instances(companies)
        .with_instances(harbours)
        .with_instances(berths)
        .with_instances(voyages)
        .with_instances(inspected(Instances::new_nodes("Inspection", 30)))
        .with_instances(inspected(passages("Inspection", 20, "spot-check")));
    (0..vessels.min(MAX_SERIES_COUNT)).map(build_speed_series).fold(project, Project::with_series)
}

/// Each series is allocated separately, so above this count vessels share series.
const MAX_SERIES_COUNT: usize = 10_000;

fn format_speed_id(vessel: usize) -> String {
    match vessel % MAX_SERIES_COUNT {
        0 => "sailboat:my-speed-ts".to_owned(),
        other => format!("sailboat:vessel-{other}.speed"),
    }
}

fn build_speed_series(vessel: usize) -> Series {
    Series::up_to_now(&format_speed_id(vessel), START_OF_2025_MS, 15 * MINUTE_MS, move |time| {
        round_to_hundredths(8.0 * generate_signal(time, vessel))
    })
    .with_unit("velocity:m-per-sec")
    .with_property("description", "Speed over ground")
    .with_property("unit", "cdf_cdm_units:velocity:m-per-sec")
}

fn build_boats(count: usize, owners: usize) -> Instances {
    let tags = [
        json!(["racing"]),
        json!(["cruising", "family"]),
        json!(["racing", "offshore"]),
        json!([]),
        json!(null),
    ];
    let descriptions =
        [Some("Club racer"), Some("Coastal cruiser"), Some("Refitted for offshore racing"), None];
    Instances::new_nodes("SmallBoat", count)
        .with_values(
            "space",
            ["inst_sailboat_fleet_a", "inst_sailboat_fleet_b", "inst_sailboat_fleet_a", "sailboat"],
            |i| i,
        )
        .with_external_id(|i| if i == 123 { "my-boat-123".to_owned() } else { format!("boat-{i}") })
        .with_values(
            "name",
            ["MyBoat".to_owned(), "XBOX".to_owned()].into_iter().chain(generate_names()),
            |i| match i {
                123 => 0,
                0..=2 | 4 | 5 => 1,
                _ => 2 + hash_index(i, 1) % 72,
            },
        )
        .with_values("description", descriptions, |i| hash_index(i, 2))
        .with_dictionary("aph_tod", 997, |i| generate_float(420.0, 720.0, i, 3), |i| i)
        .with_dictionary("length", 991, |i| generate_float(6.0, 18.0, i, 4), |i| i)
        .with_dictionary("draft", 991, |i| generate_float(1.1, 3.2, i, 4), |i| i)
        .with_values("crew", (2..12).map(Some).chain([None]), |i| hash_index(i, 5))
        .with_field("mmsi", |i| 257_000_000 + i)
        .with_values("active", [true, true, false], |i| hash_index(i, 6))
        .with_dictionary("built", 983, |i| 3_650 + hash_index(i, 7) % 16_000, |i| i)
        .with_dictionary(
            "lastSeen",
            977,
            |i| START_OF_2025_MS + (hash_index(i, 8) % 525_600) as i64 * MINUTE_MS,
            |i| i,
        )
        .with_values("rig", ["sloop", "sloop", "sloop", "ketch", "cutter"], |i| hash_index(i, 9))
        .with_values("tags", tags, |i| hash_index(i, 10))
        .with_dictionary(
            "certificate",
            97,
            |i| json!({"year": 2023 + i % 3, "sailArea": generate_float(25.0, 140.0, i, 11)}),
            |i| i,
        )
        .with_dictionary("log", 97, |i| format!("log-{i}"), |i| i)
        .with_dictionary("manual", 11, |i| format!("manual-{i}.pdf"), |i| i)
        .with_dictionary("polar", 11, |i| format!("polar-{i}"), |i| i)
        .with_dictionary("owner", owners, |i| format!("sailboat:owner-{i}"), |i| hash_index(i, 12))
}

fn build_vessels(count: usize, owners: usize) -> Instances {
    let all_names = [Some("MyBoat".to_owned()), None].into_iter().chain(generate_names().map(Some));
    Instances::new_nodes("Vessel", count)
        .with_external_id(|i| format!("vessel-{i}"))
        .with_values("name", all_names, |i| match i {
            0 => 0,
            _ if i % 100 == 99 => 1,
            _ => 2 + hash_index(i, 13) % 72,
        })
        .with_values("description", [Some("Ferry"), Some("Trawler"), Some("Service vessel"), None], |i| {
            hash_index(i, 14)
        })
        .with_dictionary("length", 991, |i| generate_float(14.0, 90.0, i, 15), |i| i)
        .with_values("home_port", PORTS, |i| hash_index(i, 16))
        .with_dictionary("owner", owners, |i| format!("sailboat:owner-{i}"), |i| hash_index(i, 17))
        .with_dictionary("speed_ts", count.min(MAX_SERIES_COUNT), format_speed_id, |i| i)
}
