//! Decoding of the classic resources, from recorded and from malformed responses.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use cdfsql_cdf::{ClassicRead, ClassicResource, ClassicType, ErrorKind, ReadMetrics, Result};
use futures::TryStreamExt;
use serde_json::{Value as Json, json};

use crate::mock_server::{MockServer, build_ok_response};
use crate::support::{load_sample, to_json_value};

/// Returns every field of each of `items`, as the client decodes them.
async fn decode_items(resource: ClassicResource, items: Json) -> Result<Vec<Vec<Json>>> {
    let server = MockServer::start(move |_, _| build_ok_response(json!({"items": items}))).await;
    let reader =
        server.create_client("token = 'token'\nretry_time = 0.01").create_reader(ReadMetrics::default());
    let read = ClassicRead::new(resource, (0..resource.get_fields().len()).collect());
    let batches: Vec<_> = reader.read_classic(read).try_collect().await?;
    let to_json = |array: &dyn Array, row: usize| match array.as_map_opt().filter(|maps| maps.is_valid(row)) {
        Some(maps) => {
            let entries = maps.value(row);
            let keys = entries.column(0).as_string::<i32>().iter().flatten();
            keys.zip(entries.column(1).as_string::<i32>()).collect()
        }
        None => to_json_value(array, row),
    };
    let rows = batches.iter().flat_map(|batch| {
        (0..batch.num_rows())
            .map(move |row| batch.columns().iter().map(|array| to_json(array, row)).collect())
    });
    Ok(rows.collect())
}

#[tokio::test]
async fn recorded_items_decode_to_their_values() {
    let recordings = [
        ("assets-list", ClassicResource::Assets, 10),
        ("events-list", ClassicResource::Events, 7),
        ("files", ClassicResource::Files, 5),
        ("timeseries-list-lags", ClassicResource::TimeSeries, 4),
    ];
    for (name, resource, item_count) in recordings {
        let Some(bytes) = load_sample(&format!("recorded/{name}.json")) else { return };
        let exchanges: Vec<Json> = serde_json::from_slice(&bytes).unwrap();
        let items = exchanges.iter().flat_map(|exchange| exchange["response"]["items"].as_array().unwrap());
        let items: Vec<&Json> = items.filter(|item| item["createdTime"].is_number()).collect();
        assert_eq!(items.len(), item_count, "{name}");
        for item in items {
            let expected =
                resource.get_fields().iter().map(|field| match (field.value_type, &item[field.name]) {
                    (ClassicType::Timestamp, time) => json!(time.as_i64().map(|ms| ms * 1000)),
                    (ClassicType::Labels, Json::Array(labels)) if !labels.is_empty() => {
                        labels.iter().map(|label| label["externalId"].clone()).collect()
                    }
                    (ClassicType::Labels | ClassicType::Aggregates, _) => Json::Null,
                    (_, value) => value.clone(),
                });
            assert_eq!(decode_items(resource, json!([item])).await.unwrap(), [expected.collect::<Vec<_>>()]);
        }
    }
}

#[tokio::test]
async fn a_value_of_another_type_is_an_error_that_names_its_field() {
    let error =
        decode_items(ClassicResource::Events, json!([{"id": 1, "assetIds": ["a"]}])).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Decode);
    assert!(error.to_string().contains("assetIds"), "{error}");
}
