import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from services import Simulator

import cdfsql

pytest_plugins = ["databricks_fixtures"]

ROOT = Path(__file__).resolve().parents[2]
JDBC_JAR = Path(os.environ.get("POSTGRESQL_JAR", "/usr/share/java/postgresql.jar"))


def require_dependency(is_present, description):
    """Skips the test if `is_present` is false, or fails it in CI."""
    if not is_present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{description} is missing")


def read_python_blocks(page):
    return "\n".join(re.findall(r"^ *```python\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE))


def format_plans(frame):
    """Returns the parsed, analyzed, optimized and physical plans of `frame`."""
    return frame._jdf.queryExecution().toString()


def get_jdbc_password(spark):
    reference = spark.conf.get("spark.sql.catalog.main.password")
    return spark._jvm.System.getProperty(reference.removeprefix("${system:").removesuffix("}"))


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    """Keeps the tests away from a developer's own project, workspace and home."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("CDF_", "IDP_", "DATABRICKS_")) or name in ("CDFSQL_CONFIG", "LOGIN_FLOW"):
                patch.delenv(name)
        patch.setenv("CDFSQL_HOME", str(tmp_path_factory.mktemp("home")))
        yield


# Both connection fixtures disable the cache, so that request counts do not depend on earlier tests.
@pytest.fixture(scope="session")
def demo():
    """One demo connection for the whole run. A test that changes settings or stores things takes `con`."""
    with cdfsql.demo() as connection:
        connection.sql("SET cache = off")
        yield connection


@pytest.fixture
def con(demo, tmp_path):
    """A new connection to the demo's simulator, with an empty home."""
    with cdfsql.connect(demo.config.keys(), home=tmp_path / "home") as connection:
        connection.sql("SET cache = off")
        yield connection


@pytest.fixture(scope="session")
def demo_config(demo, tmp_path_factory):
    """A config.toml for the demo's simulator."""
    path = tmp_path_factory.mktemp("demo") / "config.toml"
    lines = (f"{key} = {json.dumps(value)}" for key, value in demo.credentials().items())
    path.write_text("\n".join(["[cognite]", *lines]))
    return path


@pytest.fixture
def simulator(demo_config):
    """The demo's simulator, with its counters at zero."""
    simulator = Simulator(demo_config)
    simulator.reset_state()
    yield simulator
    simulator.reset_state()


@pytest.fixture
def sdk_client(simulator, monkeypatch):
    """A client of Cognite's SDK for the demo's simulator."""
    from cognite.client import ClientConfig, CogniteClient, global_config
    from cognite.client.credentials import OAuthClientCredentials

    monkeypatch.setattr(global_config, "disable_pypi_version_check", True)
    monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    keys = simulator.keys
    scopes = [f"https://{keys['cdf_cluster']}.cognitedata.com/.default"]
    credentials = OAuthClientCredentials(keys["token_url"], keys["client_id"], keys["client_secret"], scopes)
    return CogniteClient(
        ClientConfig("cdfsql-tests", keys["project"], credentials, base_url=simulator.base_url)
    )


@pytest.fixture(scope="session")
def spec_directory():
    """The directory of the pages whose examples must run."""
    directory = ROOT.parent / "shared" / "spec"
    require_dependency(directory.is_dir(), directory)
    return directory


def require_spark():
    require_dependency(shutil.which("java"), "Java")
    require_dependency(JDBC_JAR.exists(), JDBC_JAR)


def create_spark_builder(master, directory):
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.jars": str(JDBC_JAR),
        "spark.local.dir": str(directory / "local"),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(directory / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.master(master).config(map=settings)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One local session for the whole run, since a JVM is slow to start."""
    require_spark()
    session = create_spark_builder("local[1]", tmp_path_factory.mktemp("spark")).getOrCreate()
    yield session
    session.stop()
