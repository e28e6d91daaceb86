"""Starts cdfsql's servers on loopback, and measures a piece of work in this process and its children."""

import json
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil
from workloads import DATAPOINT, ROW, SCHEMA, VALUE

T = TypeVar("T")
SAMPLING_SECONDS = 0.05


@contextmanager
def start_server(*command: str | Path) -> Iterator[tuple[int, int]]:
    """Gives the process id, and the port that the command's first line names."""
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            line = process.stdout.readline() if process.stdout else b""
            if not line:
                errors.seek(0)
                sys.exit(errors.read())
            yield process.pid, int(line.rsplit(b":", 1)[1])
        finally:
            process.terminate()


class Simulator:
    def __init__(self, config: Path) -> None:
        self.config = config
        self.keys: dict[str, str] = tomllib.loads(config.read_text())["cognite"]

    def send_request(self, path: str, body: str | None = None) -> Any:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(
            f"{self.keys['base_url']}/_sim/{path}", None if body is None else body.encode()
        ) as response:
            return json.load(response)

    def set_service_costs(self, latency: float) -> None:
        costs = {
            "row_us": ROW * 1e6,
            "value_us": VALUE * 1e6,
            "datapoint_us": DATAPOINT * 1e6,
            "latency_ms": latency * 1e3,
        }
        self.send_request("options", ",".join(f"{key}={value:g}" for key, value in costs.items()))

    def count_requests(self) -> int:
        counters = self.send_request("counters")
        return sum(
            counters[f"{class_name}_requests"]
            for class_name in ("instance", "aggregate", "datapoint", "latest", "classic", "raw")
        )


@contextmanager
def start_simulator(binary: str, shape: str = "", settings: str = "") -> Iterator[Simulator]:
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory) / "config.toml"
        with start_server(
            binary, "sim", f"--benchmark={shape}", f"--set={settings}", "--write-config", config
        ):
            yield Simulator(config)


@dataclass
class CommandResult:
    status: int
    message: str
    seconds: float
    megabytes: float


def run_query(
    binary: str, cdf: Simulator, sql: str, *options: str, wrapper_command: Sequence[str] = ()
) -> CommandResult:
    """Runs the command line, and discards the rows, which are Arrow unless the options say otherwise."""
    format_options = [] if "--format" in options else ["--format", "arrow"]
    command = [binary, "query", "--config", str(cdf.config), "--schema", SCHEMA, *format_options, *options]
    started = time.perf_counter()
    # Linux counts a child's memory from before it starts the program, so a small process is put between.
    completed = subprocess.run(
        [*wrapper_command, "/usr/bin/time", "--quiet", "--format=%M", *command],
        input=sql.encode(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    *stderr_lines, last = completed.stderr.decode().splitlines() or ["timed out"]
    megabytes = int(last) / 1_000 if last.isdigit() else float("nan")
    message = (stderr_lines or [last])[0] if completed.returncode else ""
    return CommandResult(completed.returncode, message, time.perf_counter() - started, megabytes)


@dataclass
class Measurement:
    seconds: float
    cpu: float
    megabytes: float
    requests: int


def measure_workload(work: Callable[[], T], cdf: Simulator) -> tuple[T, Measurement]:
    root_process = psutil.Process()
    # Looking for children takes CPU of its own, so it is done only where there are some, and seldom.
    has_children = bool(root_process.children())
    cpu_by_pid: dict[int, float] = {}
    peak = 0

    def sample_usage() -> None:
        nonlocal peak
        memory = 0
        for process in [root_process, *(root_process.children(recursive=True) if has_children else [])]:
            with suppress(psutil.Error):
                cpu_by_pid[process.pid] = sum(process.cpu_times()[:2])
                memory += process.memory_info().rss
        peak = max(peak, memory)

    def sample_periodically() -> None:
        while not done.wait(SAMPLING_SECONDS * (20 if has_children else 1)):
            sample_usage()

    sample_usage()
    done, requests = threading.Event(), cdf.count_requests()
    before = sum(cpu_by_pid.values())
    sampler = threading.Thread(target=sample_periodically)
    sampler.start()
    started = time.perf_counter()
    try:
        result = work()
        seconds = time.perf_counter() - started
    finally:
        done.set()
        sampler.join()
    sample_usage()
    return result, Measurement(
        seconds, sum(cpu_by_pid.values()) - before, peak / 1e6, cdf.count_requests() - requests
    )
