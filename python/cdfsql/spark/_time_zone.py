"""Spark's session time zone, on the driver and on executors."""

import re

from pyspark import TaskContext
from pyspark.sql import SparkSession

_SETTING = "spark.sql.session.timeZone"


def get_session_time_zone(spark: SparkSession) -> str:
    return _normalize_time_zone(spark.conf.get(_SETTING) or "UTC")


def get_task_time_zone() -> str | None:
    """Returns the zone of the running query, if the session sets one. Spark sends it with each task."""
    task = TaskContext.get()
    time_zone = task and task.getLocalProperty(_SETTING)
    return _normalize_time_zone(time_zone) if time_zone else None


def _normalize_time_zone(time_zone: str) -> str:
    """Converts Java's forms of a fixed offset, such as `GMT+1`, to `+01:00`."""
    if offset := re.fullmatch(r"(?:GMT|UTC?)?([+-])(\d\d?)(?::?(\d\d?))?", time_zone):
        sign, hours, minutes = offset.groups("0")
        return f"{sign}{int(hours):02}:{int(minutes):02}"
    return "UTC" if time_zone in ("Z", "UT") else time_zone
