//! The rows of sequences.

use serde_json::json;

use super::{create_fixture, query_with_requests};

#[tokio::test]
async fn rows_have_the_sequences_columns_in_any_response_order() {
    for settings in ["", "behaviour=opposite page_cap=2"] {
        let cdf = create_fixture(settings);
        let rows = cdf.query_rows("SELECT * FROM _cdf_sequences.`Well-1` WHERE rowNumber < 25").await;
        assert_eq!(rows, ["0 0.0 NULL 0", "10 0.5 layer 1 1", "20 1.0 layer 2 2"]);
        let sql = "SELECT count(*), count(rock), max(_rowNumber) FROM _cdf_sequences.`well-1`";
        assert_eq!(cdf.query_rows(sql).await, ["25 20 24"]);
    }
}

#[tokio::test]
async fn row_numbers_columns_and_limits_are_sent() {
    let cdf = create_fixture("");
    let sql = "SELECT rock FROM _cdf_sequences.`Well-1` WHERE rowNumber BETWEEN 10 AND 40 LIMIT 2";
    let (rows, requests) = query_with_requests(&cdf, sql).await;
    assert_eq!(rows, ["layer 1", "layer 2"]);
    assert_eq!(
        requests[1..],
        [(
            "/sequences/data/list".to_owned(),
            json!({"id": 7, "start": 10, "end": 41, "columns": ["rock"], "limit": 2})
        )]
    );

    let (rows, requests) =
        query_with_requests(&cdf, "SELECT 1 FROM _cdf_sequences.`Well-1` WHERE rowNumber < -5").await;
    assert_eq!((rows.len(), requests.len()), (0, 1));
}

#[tokio::test]
async fn an_unknown_sequence_gets_a_suggestion() {
    let message = create_fixture("").expect_error_message("SELECT * FROM _cdf_sequences.`Well-2`").await;
    assert!(message.contains("does not exist") && message.contains("Well-1"), "{message}");
}
