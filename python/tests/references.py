"""Helpers for the checks against independent references: Cognite's SDK and CDF's OpenAPI documents."""

import json

import jsonschema
from conftest import ROOT, require_dependency


def to_epoch_milliseconds(time):
    return round(time.timestamp() * 1000)


def load_openapi_document(file_name):
    file = ROOT.parent / "shared" / "cdf-samples" / file_name
    require_dependency(file.exists(), file)
    # The document's alternatives overlap, so that no request could match exactly one.
    return json.loads(file.read_text().replace('"oneOf"', '"anyOf"'))


def assert_requests_follow_document(requests, file_name):
    """Validates the body of each of the simulator's logged POST `requests` against an OpenAPI document."""
    document = load_openapi_document(file_name)
    assert requests
    for request in requests:
        body = document["paths"][request["path"]]["post"]["requestBody"]
        if "$ref" in body:
            body = document["components"]["requestBodies"][body["$ref"].rpartition("/")[2]]
        schema = body["content"]["application/json"]["schema"]
        validator = jsonschema.Draft202012Validator({**schema, "components": document["components"]})
        error = jsonschema.exceptions.best_match(validator.iter_errors(request["body"]))
        assert error is None, f"{request['path']} {json.dumps(request['body'])}: {error.message}"
