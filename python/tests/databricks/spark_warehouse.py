"""Runs a workspace's statements on open-source Spark."""

import re
import textwrap

from mock_workspace import DEFINITION, PART, MockWorkspace, StatementError, parse_name, parse_parameters
from pyspark.sql.functions import udf


class SparkWarehouse:
    """Emulates Databricks features with their closest Spark equivalents.

    A Python UDF's body becomes a session UDF, and a foreign catalog becomes a JDBC catalog. Only temporary
    objects may call a session UDF, so those in `temporary_schema` lose their catalog and schema.
    """

    def __init__(self, spark, temporary_schema=None):
        self.spark = spark.newSession()
        self.workspace = MockWorkspace(self._execute_statement)
        self._prefix = temporary_schema and f"{temporary_schema}."
        self._connections = {}

    def fetch_rows(self, query):
        scopes = self.workspace.scopes
        self.spark.udf.register(
            "secret", udf(lambda scope, key: scopes[scope][key], "string", useArrow=False)
        )
        return [tuple(row) for row in self.spark.sql(self._strip_schema(query)).collect()]

    def _strip_schema(self, statement):
        return statement.replace(self._prefix, "") if self._prefix else statement

    def _execute_statement(self, statement):
        if statement.startswith("SELECT"):
            assert len(self.fetch_rows(statement)) <= 1
            return
        match = DEFINITION.fullmatch(statement)
        kind, name, rest = match["kind"], parse_name(match["name"])[-1], match["rest"]
        if kind == "CONNECTION":
            self._connections[name] = self._parse_options(rest)
        elif statement.startswith("CREATE FOREIGN"):
            self._register_jdbc_catalog(name, rest)
        elif "\nLANGUAGE PYTHON\n" in rest:
            self._register_python_udf(name, rest)
        elif kind not in ("CATALOG", "VOLUME"):
            try:
                self._run_on_spark(statement, kind, name, rest)
            except Exception as error:
                raise StatementError(str(error)[:1000]) from error

    def _run_on_spark(self, statement, kind, name, rest):
        self.spark._jsparkSession.sessionState().sqlParser().parsePlan(statement)
        if not self._prefix:
            self.spark.sql(statement)
        elif statement.startswith("DROP"):
            self.spark.sql(f"DROP TEMPORARY FUNCTION `{name}`")
        elif kind != "SCHEMA":
            self.fetch_rows(f"CREATE OR REPLACE TEMPORARY {kind} `{name}`{rest}")

    def _register_python_udf(self, name, definition):
        parameters = ", ".join(parse_name(name_part)[0] for name_part, _ in parse_parameters(definition))
        namespace = {"__name__": "__main__"}
        exec(f"def body({parameters}):{textwrap.indent(definition.split('$$')[1], '    ')}", namespace)
        function = udf(namespace["body"], re.search(r"\nRETURNS (.*)", definition)[1], useArrow=False)
        self.spark.udf.register(
            name, function if "\nDETERMINISTIC" in definition else function.asNondeterministic()
        )

    def _parse_options(self, definition):
        options = dict(re.findall(r"(\w+) '([^']*)'", definition))
        for option, scope, key in re.findall(r"(\w+) SECRET\('(\w+)', '(\w+)'\)", definition):
            options[option] = self.workspace.scopes[scope][key]
        return options

    def _register_jdbc_catalog(self, name, definition):
        connection = parse_name(re.search(rf"USING CONNECTION ({PART})", definition)[1])[0]
        options = self._connections[connection] | self._parse_options(definition)
        settings = {
            "": "org.apache.spark.sql.execution.datasources.v2.jdbc.JDBCTableCatalog",
            ".url": "jdbc:postgresql://{host}:{port}/{database}".format(**options),
            ".driver": "org.postgresql.Driver",
            ".user": options["user"],
            ".password": options["password"],
        }
        for key, value in settings.items():
            self.spark.conf.set(f"spark.sql.catalog.{name}{key}", value)
