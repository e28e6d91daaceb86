"""Settings, secrets, names and the wheel."""

import inspect
import subprocess
import sys
from importlib import metadata

import pytest
from services import PROCESS_TIMEOUT_SECONDS

import cdfsql
from cdfsql import _native
from cdfsql.databricks import (
    CDFConnectionConfig,
    SecretManagerHelper,
    SQLQueryAnalyzer,
    UDTFGenerator,
    WorkspaceError,
    generate_udtf_notebook,
    to_udtf_function_name,
    wheel,
)

CREDENTIALS = {"project": "plant", "client_id": "app", "client_secret": "hush-æ", "tenant_id": "tenant"}
WORKERS = "debug=False, max_workers=5, max_parallel_requests=None"


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (
            generate_udtf_notebook,
            "data_model, client, workspace_client=None, catalog='main', schema=None, output_dir=None, "
            "warehouse_id=None, debug=False",
        ),
        (
            UDTFGenerator,
            "workspace_client=None, cognite_client=None, catalog='main', schema=None, code_generator=None, "
            "warehouse_id=None",
        ),
        (
            UDTFGenerator.register_udtfs,
            f"self, data_model=None, secret_scope=None, if_exists='skip', {WORKERS}",
        ),
        (
            UDTFGenerator.register_views,
            f"self, data_model=None, secret_scope=None, warehouse_id=None, if_exists='replace', {WORKERS}",
        ),
        (
            UDTFGenerator.register_udtfs_and_views,
            f"self, data_model=None, secret_scope=None, warehouse_id=None, if_exists='skip', {WORKERS}",
        ),
        (UDTFGenerator.create_sql_function, "self, name, sql, secret_scope=None, warehouse_id=None"),
    ],
)
def test_positional_calls_keep_their_meaning(function, expected):
    parameters = inspect.signature(function).parameters.values()
    positional = [
        parameter.replace(annotation=parameter.empty)
        for parameter in parameters
        if parameter.kind != parameter.KEYWORD_ONLY
    ]
    assert ", ".join(map(str, positional)) == expected


def test_the_package_imports_without_its_extras():
    absent = "import sys; sys.modules.update(databricks=None, pyspark=None, cognite=None)"
    code = f"{absent}; from cdfsql.databricks import to_udtf_function_name as f; print(f('A'))"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True, timeout=PROCESS_TIMEOUT_SECONDS)
        == "a_udtf\n"
    )


def test_settings_hide_the_secret_and_honour_base_url(tmp_path):
    path = tmp_path / "config.toml"
    settings = CREDENTIALS | {
        "cdf_cluster": "https://west-1.cognitedata.com/api/",
        "base_url": " http://127.0.0.1:9/",
    }
    path.write_text("\n".join(["[cognite]", *(f"{k} = '{v}'" for k, v in settings.items())]), "utf-8-sig")
    config = CDFConnectionConfig.from_toml(path)
    assert config == CDFConnectionConfig(**settings)
    assert (config.cdf_cluster, config.base_url) == ("west-1", "http://127.0.0.1:9")
    assert config.scopes == ["https://west-1.cognitedata.com/.default"]
    assert config.token_url == "https://login.microsoftonline.com/tenant/oauth2/v2.0/token"
    assert "hush" not in repr(config)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base_url": "http://127.0.0.1:9"}, "cdf_cluster or scopes is required"),
        ({"cdf_cluster": "west-1", "authority_url": "http://127.0.0.1:9/tenant"}, "token_url and scopes"),
        ({"cdf_cluster": "west-1", "provider": "cdf"}, "token_url and scopes"),
    ],
)
def test_custom_provider_requires_token_url_and_scopes(settings, message, tmp_path):
    path = tmp_path / "config.toml"
    path.write_text("\n".join(["[cognite]", *(f"{k} = '{v}'" for k, v in (CREDENTIALS | settings).items())]))
    with pytest.raises(ValueError, match=message):
        CDFConnectionConfig.from_toml(path)


def test_credentials_are_stored_and_read_back_as_text(workspace):
    secrets = SecretManagerHelper(workspace.client)
    secrets.set_cdf_credentials("plant", cdf_cluster="west-1", **CREDENTIALS)
    stored = CREDENTIALS | {"cdf_cluster": "west-1", "base_url": "https://west-1.cognitedata.com"}
    assert workspace.scopes == {"plant": stored}
    assert secrets.get_secret("plant", "client_secret") == "hush-æ"
    assert secrets.create_scope_if_not_exists("plant").name == "plant"
    assert secrets.ensure_base_url("plant", "http://127.0.0.1:9") is False
    with pytest.raises(WorkspaceError, match="read token from the secret scope plant"):
        secrets.get_secret("plant", "token")


def test_incomplete_credentials_store_nothing(workspace):
    with pytest.raises(cdfsql.InterfaceError, match="client_secret"):
        SecretManagerHelper(workspace.client).set_cdf_credentials(
            "plant", "plant", "west-1", "app", " ", "tenant"
        )
    assert workspace.scopes == {}


def test_udtf_name_is_snake_case_of_view_id():
    assert to_udtf_function_name("NMEATimeSeries") == "nmea_time_series_udtf"


@pytest.mark.parametrize(
    ("selected", "condition", "hints"),
    [
        ("date_trunc('DAY', timestamp), avg(value)", "true", (None, None, "average", "1d")),
        (
            "max(t.value)",
            "timestamp >= '2025-01-01' AND (timestamp < 'now')",
            ("2025-01-01", "now", "max", None),
        ),
        (
            "*",
            "timestamp > '1970-01-02' AND timestamp <= DATE '1970-01-03'",
            ("86400001", "172800001", None, None),
        ),
        ("*", "timestamp BETWEEN '1970-01-02' AND '1970-01-03'", ("1970-01-02", "172800001", None, None)),
        ("*", "'1970-01-03' <= t.timestamp AND timestamp >= '1970-01-02'", ("1970-01-03", None, None, None)),
        ("*", "CAST(timestamp AS DATE) = '1970-01-02' AND a = 1", ("1970-01-02", "172800000", None, None)),
        ("*", "timestamp >= current_timestamp() - INTERVAL 1 DAY", (None, None, None, None)),
        ("min(value), max(value)", "timestamp >= '2025-01-01' OR value > 1", (None, None, None, None)),
        ("count(DISTINCT value)", "timestamp > '1d-ago' -- AND timestamp < 'now'", (None, None, None, None)),
    ],
)
def test_hints_cover_the_queried_range(selected, condition, hints):
    query = f"SELECT {selected} FROM time_series_sql t WHERE {condition}"
    assert SQLQueryAnalyzer.extract_pushdown_hints(query) == hints


@pytest.mark.parametrize(
    ("query", "moved"),
    [
        ("SELECT 'é uc.s.t'\r\nFROM /* 🚤 */ UC . `S`.t", "SELECT 'é uc.s.t'\r\nFROM /* 🚤 */ `a`.`b``c`.t"),
        (
            "SELECT s.x FROM s.t s, LATERAL uc.s.f(s.x)",
            "SELECT s.x FROM `a`.`b``c`.t s, LATERAL `a`.`b``c`.f(s.x)",
        ),
        ("SELECT (SELECT 1 FROM s.t) FROM other.s.t", "SELECT (SELECT 1 FROM `a`.`b``c`.t) FROM other.s.t"),
    ],
)
def test_schema_mapping_rewrites_only_table_names(demo, query, moved):
    assert _native.map_schemas(demo.session, query, [(("uc", "s"), ("a", "b`c"))]) == moved


def install_mock_package(directory, tag):
    files = {
        "cdfsql/__init__.py": "ANSWER = 42",
        "cdfsql/__pycache__/stale.pyc": "",
        "cdfsql.libs/bundled.so": "library",
        "cdfsql-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: cdfsql\nVersion: 1.0\n",
        "cdfsql-1.0.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp311-abi3-{tag}\n",
    }
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(content)
    return metadata.Distribution.at(directory / "cdfsql-1.0.dist-info"), directory / "cdfsql"


def test_the_installed_package_is_uploaded_as_a_wheel_that_pip_installs(
    create_generator, workspace, tmp_path, monkeypatch
):
    monkeypatch.setattr(wheel, "_PACKAGE", install_mock_package(tmp_path, "linux_x86_64")[1])
    monkeypatch.syspath_prepend(tmp_path)
    for _ in range(2):
        create_generator(mode=None).register_views(if_exists="replace")
    [(path, content)] = workspace.files.items()
    packed = tmp_path / path.rpartition("/")[2]
    packed.write_bytes(content)
    pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "install", "--no-index"]
    options = ["--no-deps", "--no-compile", "--platform", "linux_x86_64", "--target", tmp_path / "site"]
    subprocess.run([*pip, *options, packed], check=True, capture_output=True, timeout=PROCESS_TIMEOUT_SECONDS)
    assert [path.name for path in (tmp_path / "site/cdfsql").iterdir()] == ["__init__.py"]
    assert (tmp_path / "site/cdfsql.libs/bundled.so").read_text() == "library"


def test_a_package_for_another_system_is_not_uploaded(tmp_path):
    with pytest.raises(cdfsql.InterfaceError, match="pass Linux wheels"):
        wheel.pack_wheel(*install_mock_package(tmp_path, "macosx_11_0_arm64"), tmp_path)
