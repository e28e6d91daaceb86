use cdfsql_sim::{Instances, Model, Project, Simulator, View};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value as Json, json};

pub struct TestServer {
    pub simulator: Simulator,
    pub http: Client,
}

impl TestServer {
    pub fn start_simulator(project: Project, settings: &str) -> Self {
        #[allow(deprecated, reason = "these tests use no TLS, but the client asks for a provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http =
            Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
        Self {
            simulator: Simulator::start(project, settings.parse().unwrap()).unwrap(),
            http: http.build().unwrap(),
        }
    }

    pub fn apply_settings(&self, settings: &str) {
        self.simulator.update_options(|options| options.apply_settings(settings).unwrap());
    }

    /// A GET if the body is null, else a POST.
    pub fn build_request(&self, path: &str, body: &Json) -> RequestBuilder {
        let url = format!("{}{path}", self.simulator.project_url());
        let request = match body {
            Json::Null => self.http.get(url),
            _ => self.http.post(url).header("content-type", "application/json").body(body.to_string()),
        };
        request.bearer_auth(self.simulator.get_credentials().token)
    }

    pub async fn fetch_json(&self, path: &str, body: Json) -> Json {
        let (status, response) = send_request(self.build_request(path, &body)).await;
        assert_eq!(status, 200, "{body} gave {response}");
        response
    }

    pub async fn fetch_status(&self, path: &str, body: Json) -> u16 {
        send_request(self.build_request(path, &body)).await.0
    }

    /// The sorted ids of the pumps that pass the filter, joined.
    pub async fn list_matching_ids(&self, filter: &Json) -> String {
        let mut ids = get_external_ids(&self.fetch_json(LIST, build_pump_list_body(filter)).await["items"]);
        ids.sort();
        ids.join(" ")
    }
}

pub async fn send_request(request: RequestBuilder) -> (u16, Json) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default())
}

pub const LIST: &str = "/models/instances/list";
pub const QUERY: &str = "/models/instances/query";
pub const AGGREGATE: &str = "/models/instances/aggregate";
pub const POINTS: &str = "/timeseries/data/list";

pub fn build_view_reference(space: &str, external_id: &str, version: &str) -> Json {
    json!({"type": "view", "space": space, "externalId": external_id, "version": version})
}

pub fn build_pump_reference() -> Json {
    build_view_reference("plant", "Pump", "v1")
}

pub fn build_pump_list_body(filter: &Json) -> Json {
    json!({"sources": [{"source": build_pump_reference()}], "filter": filter})
}

pub fn build_property_path(name: &str) -> Json {
    match name {
        "space" | "externalId" | "createdTime" | "lastUpdatedTime" => json!(["node", name]),
        _ => json!(["plant", "Pump/v1", name]),
    }
}

/// A filter with one operand, such as `build_filter("range", "flow", "gt", 1)`.
pub fn build_filter(operator: &str, property: &str, operand: &str, value: impl Into<Json>) -> Json {
    json!({operator: {"property": build_property_path(property), operand: value.into()}})
}

pub fn get_external_ids(items: &Json) -> Vec<String> {
    items.as_array().unwrap().iter().map(|item| item["externalId"].as_str().unwrap().to_owned()).collect()
}

pub fn build_plant_project() -> Project {
    let properties = [
        ("name", "text"),
        ("label", "text:en-US"),
        ("flow", "float64"),
        ("ratio", "float32"),
        ("starts", "int32"),
        ("serial", "int64"),
        ("state", "enum:on,off"),
        ("seen", "timestamp"),
        ("built", "date"),
        ("tags", "text[]"),
        ("owner", "direct"),
        ("notes", "json"),
    ];
    let running = json!({"equals": {"property": ["plant", "Pump", "state"], "value": "on"}});
    let model = Model::new("plant", "Plant", "v1")
        .with_view(View::new("Pump", &properties).with_index("flow"))
        .with_view(View::new("Running", &[]).with_parent_view("Pump").with_filter(running));
    Project::new().with_model(model)
}

pub fn build_four_pump_project() -> Project {
    let rows = [
        json!({"externalId": "a", "name": "Main_1", "label": "b", "flow": 1.0, "ratio": 0.1, "state": "on",
               "serial": 9_007_199_254_740_993_i64, "seen": "2025-01-01T01:00:00.170+01:00", "tags": ["x", "y"]}),
        json!({"externalId": "b", "name": "main-2", "label": "C", "flow": 2.5, "state": "off", "tags": [],
               "owner": "plant:a", "built": "2020-02-29"}),
        json!({"externalId": "C", "name": "Main_1", "flow": 4.0, "state": "on", "tags": ["y"]}),
        json!({"externalId": "d"}),
    ];
    build_plant_project().with_instances(Instances::from_rows("Pump", rows))
}

/// A file of `cdf-samples`, which lies beside the repository where it is present.
pub fn read_sample(name: &str) -> Option<Vec<u8>> {
    let bytes =
        std::fs::read(format!("{}/../../../shared/cdf-samples/{name}", env!("CARGO_MANIFEST_DIR"))).ok();
    if bytes.is_none() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "the sample {name} is missing");
        eprintln!("skipped: the sample {name} is not here");
    }
    bytes
}

pub fn read_sample_json(name: &str) -> Option<Json> {
    read_sample(name).map(|bytes| serde_json::from_slice(&bytes).unwrap())
}
