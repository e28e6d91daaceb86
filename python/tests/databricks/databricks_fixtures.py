"""A plugin, since a second conftest.py would hide the first from the tests that import it."""

import json

import pytest
from cognite.client import global_config
from mock_workspace import MockWorkspace
from services import COMMAND, start_simulator

import cdfsql
from cdfsql.databricks import CDFConnectionConfig, Embedded, generate_udtf_notebook, warehouse

BOATS = ("sailboat", "Sailboat", "v1")


@pytest.fixture
def workspace(monkeypatch):
    monkeypatch.setattr(warehouse, "MAX_POLL_INTERVAL_SECONDS", 0)
    workspace = MockWorkspace()
    yield workspace
    workspace.close()


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """A placeholder for the real wheel, in tests that only upload it."""
    path = tmp_path_factory.mktemp("wheel") / "cdfsql-1.0-cp311-abi3-manylinux_2_28_x86_64.whl"
    path.write_bytes(b"a wheel")
    return path


@pytest.fixture
def create_generator(demo, workspace, wheel):
    """Makes a generator for the mock workspace."""

    def create_generator(model=BOATS, client=demo, **options):
        options.setdefault("mode", Embedded(wheels=[wheel]))
        return generate_udtf_notebook(model, client, workspace.client, **options)

    return create_generator


def build_view(name, properties, description=None):
    container = {"type": "container", "space": "sp-lims", "externalId": name}
    mapped = {
        key: {"type": type_name, "container": container, "containerPropertyIdentifier": key, "nullable": True}
        for key, type_name in properties.items()
    }
    identity = {"space": "sp-lims", "externalId": name, "version": "1"}
    return identity | {"usedFor": "node", "description": description, "properties": mapped}


@pytest.fixture(scope="session")
def boundary_project(tmp_path_factory):
    """A connection to a project whose names and types need escaping, and its model id."""
    type_names = ("text", "boolean", "int64", "float32", "float64", "timestamp", "date", "json")
    properties = {f"a_{type_name}": {"type": type_name} for type_name in type_names}
    properties |= {f"many_{type_name}": {"type": type_name, "list": True} for type_name in type_names}
    properties |= {name: {"type": "text"} for name in ("select", "project", "request", "with-dash")}
    views = [
        build_view("Sample", properties, "it's `odd` \\ ${env:HOME} $$"),
        build_view("SmallBoat", {"name": {"type": "text"}}),
        build_view("Small_Boat", {"name": {"type": "text"}}),
    ]
    directory = tmp_path_factory.mktemp("awkward")
    model = directory / "model.json"
    model.write_text(
        json.dumps({"space": "sp-lims", "externalId": "MyModel", "version": "1.0", "views": views})
    )
    with (
        start_simulator(COMMAND, directory, "--model", model) as simulator,
        cdfsql.connect(simulator.config, home=directory / "home") as connection,
    ):
        yield connection, ("sp-lims", "MyModel", "1.0")


@pytest.fixture
def cognite_client(simulator, monkeypatch):
    monkeypatch.setattr(global_config, "disable_pypi_version_check", True)
    return CDFConnectionConfig(**{"cdf_cluster": "demo"} | simulator.keys).create_client()
