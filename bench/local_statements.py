"""The tables and statements of the local computation benchmark: sensors, readings and work orders."""

from dataclasses import dataclass

# DuckDB generates the tables. `{rows}` is the number of readings, and `hash` makes the values reproducible.
TABLES = {
    "sites": """
        SELECT i AS site_id, 'site-' || i AS site_name, 'region-' || i % 5 AS region FROM range(25) t(i)""",
    "assets": """
        SELECT i AS asset_id, (hash(i, 1) % 25)::BIGINT AS site_id, 'asset-' || i AS asset_name,
               ['pump', 'valve', 'compressor', 'turbine', 'tank', 'motor'][1 + (hash(i, 2) % 6)::INT] AS kind,
               (hash(i, 3) % 1000)::DOUBLE AS rating
        FROM range({rows} // 1000) t(i)""",
    "sensors": """
        SELECT i AS sensor_id, (hash(i, 4) % ({rows} // 1000))::BIGINT AS asset_id,
               (10 + i % 80) || '-' || ['PT', 'TT', 'FT', 'VT'][1 + i % 4] || '-' || i AS tag,
               ['bar', 'degC', 'm3/h', 'mm/s'][1 + i % 4] AS unit
        FROM range({rows} // 200) t(i)""",
    "readings": """
        SELECT i AS reading_id, (hash(i, 5) % ({rows} // 200))::BIGINT AS sensor_id,
               to_timestamp(1735689600 + i * 31536000 // {rows}) AS taken_at,
               (hash(i, 6) % 1000000)::DOUBLE / 1000 AS reading,
               CASE WHEN hash(i, 7) % 50 = 0 THEN (hash(i, 8) % 100)::DOUBLE END AS setpoint,
               ['good', 'good', 'good', 'uncertain', 'bad'][1 + (hash(i, 9) % 5)::INT] AS quality,
               ((hash(i, 10) % 100000)::INT / 100)::DECIMAL(12, 2) AS price,
               ((hash(i, 11) % 11)::INT / 100)::DECIMAL(12, 2) AS discount
        FROM range({rows}) t(i)""",
    "work_orders": """
        SELECT i AS order_id, (hash(i, 12) % ({rows} // 1000))::BIGINT AS asset_id,
               (hash(i, 13) % ({rows} // 200))::BIGINT AS sensor_id,
               to_timestamp(1735689600 + (hash(i, 14) % 31536000)::BIGINT) AS started_at,
               (hash(i, 15) % 100000)::DOUBLE / 10 AS cost, (1 + hash(i, 16) % 5)::BIGINT AS priority,
               ['Replace', 'Inspect', 'Repair', 'Calibrate'][1 + (hash(i, 17) % 4)::INT] || ' the '
                   || ['seal', 'bearing', 'impeller', 'gasket', 'filter'][1 + (hash(i, 18) % 5)::INT]
                   || ' on line ' || hash(i, 19) % 5000 AS summary
        FROM range({rows} // 4) t(i)""",
}


@dataclass(frozen=True)
class Statement:
    title: str
    sql: str
    # Replacements that turn `sql`, which is Databricks SQL, into that of the other two.
    postgres: tuple[tuple[str, str], ...] = ()
    duckdb: tuple[tuple[str, str], ...] = ()

    def format_sql(self, dialect: str) -> str:
        sql = self.sql
        for old, new in {"postgres": self.postgres, "duckdb": self.duckdb}.get(dialect, ()):
            sql = sql.replace(old, new)
        return sql


MONTH = "date_format(taken_at, 'yyyy-MM')"

STATEMENTS = [
    Statement(
        "Filter and sum",
        "SELECT sum(reading), count(*) FROM readings WHERE quality = 'good' AND reading > 500",
    ),
    Statement(
        "Decimal arithmetic", "SELECT quality, sum(price * (1 - discount)) FROM readings GROUP BY quality"
    ),
    Statement(
        "Conditional sums",
        """SELECT sensor_id % 100, sum(CASE WHEN quality = 'bad' THEN 1 ELSE 0 END),
                  avg(CASE WHEN reading > 100 THEN reading / 2 END) FROM readings GROUP BY 1""",
    ),
    Statement(
        "Many groups",
        """SELECT count(*), max(n) FROM (SELECT sensor_id, quality, date_trunc('day', taken_at), count(*) AS n
           FROM readings GROUP BY 1, 2, 3) g""",
    ),
    Statement("Distinct count", "SELECT quality, count(DISTINCT sensor_id) FROM readings GROUP BY quality"),
    Statement(
        "Median", "SELECT sensor_id, median(reading), stddev(reading) FROM readings GROUP BY sensor_id"
    ),
    Statement(
        "Rollup",
        """SELECT kind, priority, sum(cost) FROM work_orders JOIN assets USING (asset_id)
           GROUP BY ROLLUP (kind, priority)""",
    ),
    Statement(
        "Group by formatted date",
        f"SELECT {MONTH}, avg(reading) FROM readings GROUP BY 1",
        postgres=((MONTH, "to_char(taken_at, 'YYYY-MM')"),),
        duckdb=((MONTH, "strftime(taken_at, '%Y-%m')"),),
    ),
    Statement(
        "Date parts",
        """SELECT extract(month FROM taken_at), extract(hour FROM taken_at + INTERVAL '6 hours'), max(reading)
           FROM readings GROUP BY 1, 2""",
    ),
    Statement(
        "String functions",
        """SELECT upper(split_part(summary, ' ', 3)), sum(length(replace(summary, 'line', 'pipe')))
           FROM work_orders WHERE summary LIKE '%on line 1%' OR substring(summary, 1, 3) = 'Rep'
           GROUP BY 1""",
    ),
    Statement(
        "Regular expression",
        "SELECT regexp_replace(summary, '[0-9]+$', ''), count(*) FROM work_orders GROUP BY 1",
    ),
    Statement(
        "Four-way join",
        """SELECT region, kind, avg(reading) FROM readings JOIN sensors USING (sensor_id)
           JOIN assets USING (asset_id) JOIN sites USING (site_id) WHERE unit = 'bar' GROUP BY 1, 2""",
    ),
    Statement(
        "Five-way join with inequalities",
        """SELECT site_name, count(*) FROM readings r, work_orders w, sensors s, assets a, sites t
           WHERE r.sensor_id = s.sensor_id AND w.sensor_id = s.sensor_id AND s.asset_id = a.asset_id
             AND a.site_id = t.site_id AND t.region = 'region-1' AND a.kind = 'pump' AND w.priority = 1
             AND r.taken_at > w.started_at AND r.reading > a.rating GROUP BY 1""",
    ),
    Statement(
        "Large join",
        """SELECT priority, sum(reading) FROM readings r JOIN work_orders w ON w.order_id = r.reading_id
           GROUP BY 1""",
    ),
    Statement(
        "Correlated average",
        """SELECT count(*) FROM work_orders w
           WHERE cost > 1.5 * (SELECT avg(cost) FROM work_orders o WHERE o.asset_id = w.asset_id)""",
    ),
    Statement(
        "EXISTS and NOT EXISTS",
        """SELECT unit, count(*) FROM sensors s
           WHERE EXISTS (SELECT 1 FROM readings r WHERE r.sensor_id = s.sensor_id AND reading > 995)
             AND NOT EXISTS (SELECT 1 FROM work_orders w WHERE w.sensor_id = s.sensor_id AND cost > 9900)
           GROUP BY unit""",
    ),
    Statement(
        "A CTE of INTERSECTs, used three times",
        """WITH suspect AS (SELECT sensor_id FROM readings WHERE reading > 990
                            INTERSECT SELECT sensor_id FROM readings WHERE quality = 'bad' AND reading < 20
                            INTERSECT SELECT sensor_id FROM work_orders WHERE priority = 1)
           SELECT (SELECT count(*) FROM suspect),
                  (SELECT sum(cost) FROM work_orders WHERE sensor_id IN (SELECT sensor_id FROM suspect)),
                  (SELECT max(tag) FROM sensors WHERE sensor_id IN (SELECT sensor_id FROM suspect))""",
    ),
    Statement(
        "lag over partitions",
        """SELECT sum(abs(step)) FROM (SELECT reading - lag(reading) OVER (PARTITION BY sensor_id
           ORDER BY taken_at) AS step FROM readings) t""",
    ),
    Statement(
        "Moving average",
        """SELECT max(mean) FROM (SELECT avg(reading) OVER (PARTITION BY sensor_id ORDER BY taken_at
           ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS mean FROM readings) t""",
    ),
    Statement(
        "Top 3 of each group",
        """SELECT sum(cost) FROM (SELECT cost, row_number() OVER (PARTITION BY asset_id ORDER BY cost DESC)
           AS n FROM work_orders) t WHERE n <= 3""",
    ),
    Statement(
        "Forward fill",
        """SELECT sum(filled) FROM (SELECT last_value(setpoint) IGNORE NULLS OVER (PARTITION BY sensor_id
           ORDER BY taken_at) AS filled FROM readings) t""",
        duckdb=(("(setpoint) IGNORE NULLS", "(setpoint IGNORE NULLS)"),),
    ),
    Statement("Sort", "SELECT reading_id, reading FROM readings ORDER BY reading, reading_id"),
    Statement("Top 100", "SELECT order_id, summary FROM work_orders ORDER BY cost DESC, order_id LIMIT 100"),
    Statement(
        "As-of join",
        """SELECT priority, avg(reading) FROM work_orders w
           ASOF JOIN readings r ON r.sensor_id = w.sensor_id AND w.started_at >= r.taken_at GROUP BY 1""",
    ),
]
