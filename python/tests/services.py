"""The servers that tests talk to, all on loopback."""

import json
import subprocess
import sys
import threading
import tomllib
import urllib.request
from contextlib import contextmanager

# The command that the package holds.
COMMAND = [sys.executable, "-m", "cdfsql"]
DATA_REQUESTS = ["instance_requests", "aggregate_requests", "datapoint_requests", "latest_requests"]
PROCESS_TIMEOUT_SECONDS = 300
SHUTDOWN_TIMEOUT_SECONDS = 60


@contextmanager
def kill_on_timeout(process, timeout=PROCESS_TIMEOUT_SECONDS):
    """Kills `process` and raises if the block takes over `timeout` seconds. This unblocks pipe reads."""
    expired = threading.Event()

    def kill_process():
        expired.set()
        process.kill()

    timer = threading.Timer(timeout, kill_process)
    timer.start()
    try:
        yield
    except BaseException:
        # `Popen.__exit__` waits for the process without a timeout.
        process.kill()
        raise
    finally:
        timer.cancel()
        if expired.is_set():
            raise subprocess.TimeoutExpired(process.args, timeout)


@contextmanager
def start_server(command, log):
    """Runs `command` until the block ends. Yields the process and the port from its first output line."""
    with log.open("w") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process:
        try:
            with kill_on_timeout(process):
                line = process.stdout.readline()
            assert line, log.read_text()
            yield process, int(line.rsplit(b":", 1)[1])
        finally:
            process.terminate()
            with kill_on_timeout(process, SHUTDOWN_TIMEOUT_SECONDS):
                process.wait()


@contextmanager
def start_simulator(program, directory, *options):
    """Runs `cdfsql sim`. `program` is the start of the command line."""
    config = directory / "config.toml"
    with start_server([*program, "sim", *options, "--write-config", config], directory / "log"):
        yield Simulator(config)


class Simulator:
    """The control endpoints of a simulator. `config` is the path of its config.toml."""

    def __init__(self, config):
        self.config = config
        self.keys = tomllib.loads(config.read_text())["cognite"]
        self.base_url = self.keys["base_url"]

    def send_request(self, path, text=None):
        data = None if text is None else text.encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.base_url}/_sim/{path}", data, PROCESS_TIMEOUT_SECONDS) as response:
            return json.loads(response.read() or "null")

    def get_counters(self):
        return self.send_request("counters")

    def count_instance_rows(self):
        """Excludes the RAW rows and sequences that a client's listing of the catalog reads."""
        counters = self.get_counters()
        return counters["rows"] - counters["item_rows"]

    def get_requests(self):
        return self.send_request("requests")

    def reset_state(self):
        self.send_request("reset", "")

    @contextmanager
    def count_requests(self):
        """Yields a dict that receives the data request counts of the block when it ends."""
        before, request_counts = self.get_counters(), {}
        yield request_counts
        after = self.get_counters()
        request_counts.update(
            {kind: after[kind] - before[kind] for kind in DATA_REQUESTS if after[kind] > before[kind]}
        )
