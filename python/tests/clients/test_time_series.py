"""The time series functions and gap filling, with bound parameters, on the demo's server."""

from datetime import UTC, datetime, timedelta

import psycopg
from services import kill_on_timeout, start_server

RESAMPLE = "SELECT timestamp, value FROM time_series_resample(%(id)s, %(start)s, %(end)s, %(width)s, 'step')"
GAP_FILL = """
    SELECT time_bucket_gapfill(%(width)s, timestamp), locf(max(value)) FROM time_series_datapoints
    WHERE instance_id = %(id)s AND timestamp >= %(start)s AND timestamp < %(end)s GROUP BY 1
"""
POINT = "SELECT value FROM time_series_datapoints WHERE instance_id = %s AND timestamp = %s"


def test_resampling_and_gap_filling_hold_the_point_before_the_range(cdfsql_bin, tmp_path):
    series, hour, width = "power:turbine-0.vibration", datetime(2025, 6, 1, tzinfo=UTC), timedelta(minutes=15)
    parameters = {"id": series, "start": hour + width, "end": hour + 4 * width, "width": width}
    command = [cdfsql_bin, "demo", "--serve", "--listen", "127.0.0.1:0", "--scale", "0.01"]
    with (
        start_server(command, tmp_path / "log") as (process, _),
        kill_on_timeout(process),
        psycopg.connect(process.stdout.readline().decode().strip()) as connection,
    ):
        (value,) = connection.execute(POINT, [series, hour]).fetchone()
        expected = [(hour + index * width, value) for index in range(1, 4)]
        for sql in [RESAMPLE, GAP_FILL]:
            assert connection.execute(f"{sql} ORDER BY 1", parameters).fetchall() == expected
