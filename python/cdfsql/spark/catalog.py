"""Serves the engine from the driver, as a JDBC catalog."""

from __future__ import annotations

import datetime
import re
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession

from cdfsql import _native
from cdfsql._arrow import Params, bind_parameters
from cdfsql.connection import Connection
from cdfsql.errors import Error, InterfaceError, NotSupportedError, ProgrammingError
from cdfsql.result import Query, Result
from cdfsql.spark._executor_connection import is_spark_connect
from cdfsql.spark._published_queries import PublishedQueries
from cdfsql.spark._time_zone import get_session_time_zone
from cdfsql.spark._types import normalize_schema, to_spark_schema

_CATALOG_CLASS = "org.apache.spark.sql.execution.datasources.v2.jdbc.JDBCTableCatalog"
_DRIVER_CLASS = "org.postgresql.Driver"
_USER = "spark"
_JDBC_FETCH_SIZE = 10_000

# Keeps each server alive while Spark may use it, even if the caller drops the `AttachedSession`.
_attached_sessions: dict[tuple[SparkSession, str], AttachedSession] = {}


class AttachedSession:
    """A SparkSession whose `sql` can also call cdfsql's functions by their full names.

    Every other attribute is the session's own. `spark` is the session itself.
    """

    def __init__(self, spark: SparkSession, con: Connection) -> None:
        self.spark = spark
        self.connection = con
        self._session = con.session.create_sibling()
        for name, value in _get_freshness_settings(con).items():
            self._session.set_setting(name, value)
        # The server's threads call Spark through this one, since each calling thread needs a Py4J connection.
        self._settings_thread = ThreadPoolExecutor(1, "cdfsql-spark-settings")
        server = _start_server(
            spark, con, lambda: self._settings_thread.submit(_get_time_settings, spark).result()
        )
        self._server: _native.Server | None = server
        self._published_queries = PublishedQueries(server)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.spark, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.spark)})

    def sql(self, sqlQuery: str, args: Any = None, **kwargs: Any) -> DataFrame:
        """Routes a statement that references only cdfsql objects to the engine, and others to Spark."""
        values = args.values() if isinstance(args, dict) else args or ()
        has_spark_objects = bool(kwargs) or any(isinstance(value, Column) for value in values)
        statement = None if has_spark_objects else self._parse_engine_statement(sqlQuery)
        if statement is None:
            return self.spark.sql(sqlQuery, args, **kwargs)
        try:
            return self._execute_statement(statement, args)
        except (ProgrammingError, NotSupportedError) as engine_error:
            if not (statement.is_query and _native.is_spark_only_error(engine_error.sqlstate or "")):
                raise
            try:
                return self.spark.sql(sqlQuery, args)
            except AnalysisException as error:
                raise engine_error from error

    def detach(self) -> SparkSession:
        """Stops the server and removes the catalog. Returns the plain session."""
        if self._server:
            self._server.close()
            self._server = None
            self._settings_thread.shutdown(wait=False)
            del _attached_sessions[self.spark, self.connection.catalog]
            _unregister_catalog(self.spark, self.connection.catalog)
        return self.spark

    def stop(self) -> None:
        self.detach().stop()

    def _parse_engine_statement(self, text: str) -> _native.Statement | None:
        try:
            statements = self._session.parse_statements(text) if self._server else []
        except Error:
            return None
        if len(statements) == 1 and statements[0].is_for_catalog(self.connection.catalog):
            return statements[0]
        return None

    def _execute_statement(self, statement: _native.Statement, params: Params) -> DataFrame:
        self._session.set_setting("timezone", get_session_time_zone(self.spark))
        query = Query(
            self._session, statement, bind_parameters(_localize_datetimes(params)), self.connection.progress
        )
        result = query.plan_lazily() if statement.is_query else query.execute_now()
        if self._server and statement.is_query and all(_is_jdbc_compatible(f.type) for f in result.schema):
            # As a table, it is read when Spark needs it, and later filters and limits are still pushed down.
            table = self._server.publish_query(self._session, statement, query.parameters)
            name = ".".join(map(_native.quote_identifier, [self.connection.catalog, *table]))
            frame = self.spark.table(name)
            self._published_queries.track_table(table[1], frame)
            return frame.toDF(*result.columns)
        return _copy_to_spark(self.spark, result)


def _localize_datetimes(params: Any) -> Any:
    """Interprets naive datetimes in the local time zone, as Spark does."""
    if isinstance(params, dict):
        return {name: _localize_datetimes(value) for name, value in params.items()}
    if isinstance(params, list):
        return [_localize_datetimes(value) for value in params]
    return params.astimezone() if isinstance(params, datetime.datetime) else params


def _is_jdbc_compatible(data_type: pa.DataType) -> bool:
    """Returns whether `data_type` is unchanged by the PostgreSQL protocol and Spark's JDBC mapping."""
    if pa.types.is_list(data_type):
        item = data_type.value_type
        return not pa.types.is_list(item) and not pa.types.is_decimal(item) and _is_jdbc_compatible(item)
    is_interval = pa.types.is_duration(data_type) or pa.types.is_interval(data_type)
    return not (is_interval or pa.types.is_nested(data_type) or data_type in (pa.null(), pa.int8()))


def _copy_to_spark(spark: SparkSession, result: Result) -> DataFrame:
    if result.status:
        return spark.range(0).select()
    schema = normalize_schema(result.schema)
    schema = pa.schema([field.with_name(f"c{index}") for index, field in enumerate(schema)])
    table = result.to_arrow().rename_columns(schema.names).cast(schema)
    return spark.createDataFrame(table, to_spark_schema(schema)).toDF(*result.columns)


def _check_driver(spark: SparkSession) -> None:
    try:
        spark._jsparkSession.sharedState().jarClassLoader().loadClass(_DRIVER_CLASS)
    except Py4JJavaError:
        raise InterfaceError(
            "Spark does not have PostgreSQL's JDBC driver",
            'run spark.sql("ADD JAR /path/to/postgresql.jar"), or start Spark with '
            "spark.jars.packages=org.postgresql:postgresql:42.7.4; cdfsql.spark.read() needs no driver",
        ) from None


def _get_freshness_settings(con: Connection) -> dict[str, str]:
    return {name: value for name in ("cache", "max_staleness") if (value := con.session.get_setting(name))}


def _get_time_settings(spark: SparkSession) -> tuple[str, bool]:
    """Returns the session's zone, and whether pushed timestamp literals are in it and not in the JVM's."""
    uses_instants = str(spark.conf.get("spark.sql.datetime.java8API.enabled")).lower() == "true"
    return get_session_time_zone(spark), uses_instants


def _start_server(
    spark: SparkSession, con: Connection, get_time_settings: Callable[[], tuple[str, bool]]
) -> _native.Server:
    context = spark.sparkContext
    password = secrets.token_urlsafe(32)
    # Spark copies the session's settings into its event log unredacted, so they only refer to the password.
    property_name = f"cdfsql.password.{secrets.token_hex(4)}"
    spark._jvm.System.setProperty(property_name, password)  # type: ignore[union-attr]
    options = {"driver": _DRIVER_CLASS, "user": _USER, "password": f"${{system:{property_name}}}"}
    options["fetchsize"] = str(_JDBC_FETCH_SIZE)
    if re.fullmatch(r"local(\[.*\])?", context.master or ""):
        host = "127.0.0.1"
        server = _native.Server(con.session, host, None, _USER, password, get_time_settings)
        options["sslmode"] = "disable"
    else:
        settings = context.getConf()
        host = settings.get("spark.driver.host", "").strip("[]")
        server = _native.Server(
            con.session,
            settings.get("spark.driver.bindAddress", host),
            host,
            _USER,
            password,
            get_time_settings,
        )
        # This factory trusts the one certificate, and takes it as text, so executors need no file.
        options["sslmode"] = "require"
        options["sslfactory"] = "org.postgresql.ssl.SingleCertValidatingFactory"
        options["sslfactoryarg"] = server.certificate or ""
    address = f"[{host}]" if ":" in host else host
    options["url"] = f"jdbc:postgresql://{address}:{server.port}/{quote(con.catalog, safe='')}"
    options["options"] = " ".join(
        f"-c {name}=" + value.replace(" ", r"\ ") for name, value in _get_freshness_settings(con).items()
    )
    options["preferTimestampNTZ"] = "true"

    prefix = f"spark.sql.catalog.{con.catalog}"
    spark.conf.set(prefix, _CATALOG_CLASS)
    for name, value in options.items():
        spark.conf.set(f"{prefix}.{name}", value)
    spark.conf.set("spark.sql.optimizer.datasourceV2JoinPushdown", "true")
    return server


def _unregister_catalog(spark: SparkSession, catalog: str) -> None:
    prefix = f"spark.sql.catalog.{catalog}"
    for name in spark.conf.getAll:
        if name == prefix or name.startswith(f"{prefix}."):
            spark.conf.unset(name)
    # Spark caches each used catalog with its URL and password, and can only reset all of them.
    current, database = spark.catalog.currentCatalog(), spark.catalog.currentDatabase()
    spark._jsparkSession.sessionState().catalogManager().reset()
    if current != catalog:
        spark.catalog.setCurrentCatalog(current)
        if database:
            spark.catalog.setCurrentDatabase(database)


def attach(spark: SparkSession | AttachedSession, con: Connection) -> AttachedSession:
    """Makes the connection's catalog a catalog of this Spark session, with the same name.

    Spark then pushes filters, limits, aggregates and joins to the engine, which pushes them on to CDF.
    """
    if isinstance(spark, AttachedSession):
        spark = spark.spark
    if is_spark_connect(spark):
        raise NotSupportedError(
            "attach does not support Spark Connect: the remote driver cannot reach this process",
            "use the data source: cdfsql.spark.read(spark, con, view_or_sql)",
        )
    if not re.fullmatch(r"[\w -]+", con.catalog):
        # Spark makes a regular expression of the name, to find the catalog's settings.
        raise InterfaceError(
            f"Spark cannot name a catalog {con.catalog}", "connect with a catalog= of letters, digits and _"
        )
    _check_driver(spark)
    previous = _attached_sessions.get((spark, con.catalog))
    if previous and previous.connection is con:
        return previous
    if previous:
        previous.detach()
    elif con.catalog == "spark_catalog" or spark.conf.get(f"spark.sql.catalog.{con.catalog}", None):
        raise InterfaceError(
            f"Spark already has a catalog named {con.catalog}", 'connect with another, such as catalog="cdf"'
        )
    attached = _attached_sessions[spark, con.catalog] = AttachedSession(spark, con)
    return attached
