"""Expectations for each client's catalog queries and commands, in the order in which it sends them.

A check takes cdfsql's result and PostgreSQL's. A statement that reads the tables has `DATA`.
"""

from psycopg.pq import TransactionStatus

DATA = object()
INT4, INT8 = 23, 20
BOAT_TYPES = ["text"] * 3 + [
    "float8",
    "int8",
    "int4",
    "bool",
    "date",
    "timestamptz",
    "timestamp",
    "_text",
    "text",
    "text",
]
BOAT_TYPE_OIDS = [25, 25, 25, 701, 20, 23, 16, 1082, 1184, 1114, 1009, 25, 25]


def expect_same(*columns):
    """Returns a check that the results are equal in `columns`, or in all columns if none is given."""

    def check_result(actual, reference_result):
        assert (actual.tag.split()[0], actual.status) == (
            reference_result.tag.split()[0],
            reference_result.status,
        )
        assert [name.lower() for name in actual.columns] == [
            name.lower() for name in reference_result.columns
        ]
        for column in columns:
            assert actual.get_column(column) == reference_result.get_column(column)
        assert columns or actual.rows == reference_result.rows

    return check_result


def expect_rows(*expected):
    def check_result(actual, reference_result):
        assert (actual.columns, actual.rows) == (reference_result.columns, list(expected))

    return check_result


def check_no_rows(actual, reference_result):
    assert actual.rows == []
    assert len(actual.columns) == len(reference_result.columns)


def check_no_rows_ignoring_columns(actual, _):
    """For `SELECT *`, whose columns change with PostgreSQL's version."""
    assert actual.rows == []


def expect_superset(columns, *expected, exactly=False):
    def check_result(actual, _):
        actual_values = set(zip(*(actual.get_column(column) for column in columns.split()), strict=True))
        assert actual_values == set(expected) if exactly else actual_values >= set(expected)

    return check_result


def expect_exact_set(columns, *expected):
    return expect_superset(columns, *expected, exactly=True)


def check_rejected(actual, _):
    assert actual.sqlstate is not None
    assert actual.status == TransactionStatus.IDLE


def check_npgsql_types(actual, reference_result):
    def index_by_name(result):
        return {row[1]: (row[0], row[2], row[4], row[5], row[6]) for row in result.rows}

    actual_values, expected = index_by_name(actual), index_by_name(reference_result)
    for name in [
        "bool",
        "int2",
        "int4",
        "int8",
        "float4",
        "float8",
        "numeric",
        "text",
        "date",
        "timestamp",
        "timestamptz",
    ]:
        assert (actual_values[name], actual_values[f"_{name}"]) == (expected[name], expected[f"_{name}"])
    order = {oid: position for position, oid in enumerate(actual.get_column("oid"))}
    assert all(order[row[6]] < order[row[2]] for row in actual.rows if row[6] in order), "elements come first"


def check_navigator_columns(actual, reference_result):
    assert actual.types[1] == INT4
    expect_same("column_name", "ordinal_position")(actual, reference_result)
    assert set(actual.get_column("is_nullable")) <= {"YES", "NO"}
    assert actual.get_column("data_type") == [
        "text" if name == "jsonb" else name for name in reference_result.get_column("data_type")
    ]


def check_navigator_tables(actual, _):
    expect_superset("table_schema table_name", ("fleet", "SmallBoat"), ("fleet", "owner"))(actual, _)
    assert set(actual.get_column("table_type")) <= {"BASE TABLE", "VIEW"}


def check_single_bigint(actual, _):
    assert (actual.types, len(actual.rows)) == ([INT8], 1)


def check_jdbc_columns(actual, reference_result):
    expect_same("attname", "attnum")(actual, reference_result)
    assert actual.get_column("atttypid") == BOAT_TYPE_OIDS


def check_metabase_columns(actual, reference_result):
    expect_same("name", "table-name", "database-position", "database-is-generated")(actual, reference_result)
    assert actual.get_column("database-type")[:13] == BOAT_TYPES


def check_keywords(actual, _):
    [(words,)] = actual.rows
    assert "ilike" in words.split(",")
    assert "select" not in words.split(",")


def check_version(actual, _):
    [(text,)] = actual.rows
    assert (actual.columns, text.split()[:2]) == (["version"], ["PostgreSQL", "16.0"])


def check_sizes(actual, _):
    assert len(actual.rows) == 2
    assert all(isinstance(size, int) for row in actual.rows for size in row)


def check_schemas_with_duplicate_oid(actual, _):
    assert actual.columns[:2] == ["oid", "oid"]
    assert "fleet" in actual.get_column("nspname")


SCHEMAS = expect_superset("table_schem", ("fleet",), ("cdf_models",))
TABLES = expect_same("table_schem", "table_name", "table_type")
BOTH_TABLES = [("fleet", "SmallBoat"), ("fleet", "owner")]
OWNER_COLUMNS = expect_exact_set(
    "relname attnum attname", ("owner", 1, "space"), ("owner", 2, "external_id"), ("owner", 3, "name")
)
SOME_TYPES = expect_superset("typname oid", ("int8", 20), ("_text", 1009), ("timestamptz", 1184))

EXPECTATIONS = {
    "powerbi": [
        *[
            check_npgsql_types,
            check_no_rows,
            check_no_rows,
            expect_same(),
            expect_same(),
            check_navigator_tables,
            check_navigator_columns,
        ],
        *[check_no_rows, check_no_rows, check_no_rows, check_single_bigint],
        *[DATA] * 15,
    ],
    "pgjdbc": [
        *[
            expect_same(),
            expect_same(),
            expect_same(),
            expect_rows(("cdf_models",)),
            expect_same(),
            SCHEMAS,
            TABLES,
            check_jdbc_columns,
            check_no_rows,
        ],
        *[
            expect_same(),
            check_no_rows,
            expect_same(),
            SOME_TYPES,
            expect_same(),
            expect_same(),
            OWNER_COLUMNS,
        ],
        *[DATA, expect_same(), DATA, expect_same()],
    ],
    "grafana": [
        *[
            expect_rows((1600,)),
            check_no_rows,
            expect_superset("table", ('fleet."SmallBoat"',), ("fleet.owner",), ("edges",)),
            expect_same(),
        ],
        *[DATA] * 4,
    ],
    "dbeaver": [
        *[
            expect_same(),
            expect_rows(("cdf_models", "analyst")),
            check_schemas_with_duplicate_oid,
            expect_rows(("cdf_models",)),
        ],
        *[
            expect_exact_set("datname", ("cdf",)),
            expect_exact_set("setting", ("on",)),
            check_keywords,
            check_version,
            check_no_rows,
            check_no_rows,
            SOME_TYPES,
        ],
        *[expect_exact_set("relname relkind", ("SmallBoat", "r"), ("owner", "r")), check_sizes],
        OWNER_COLUMNS,
        *[check_no_rows_ignoring_columns] * 2,
    ],
    "spark-jdbc": [
        SCHEMAS,
        TABLES,
        DATA,
        expect_exact_set("attndims", (1,)),
        expect_same(),
        *[DATA] * 15,
        expect_same(),
    ],
    "metabase": [
        *[expect_same(), expect_same(), expect_same(), SCHEMAS],
        expect_superset("schema table select update", *[(*table, True, False) for table in BOTH_TABLES]),
        *[
            expect_same("schema", "name", "type"),
            expect_same(),
            check_no_rows,
            check_metabase_columns,
            check_no_rows,
            DATA,
            DATA,
        ],
    ],
    "tableau": [
        *[check_rejected] * 3,
        expect_same(),
        expect_superset("nspname relname", *BOTH_TABLES),
        *[DATA] * 3,
    ],
}
