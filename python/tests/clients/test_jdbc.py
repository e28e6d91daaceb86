import subprocess
from itertools import takewhile
from pathlib import Path

from services import kill_on_timeout

from .expectations import BOAT_TYPES


def test_pgjdbc_from_oslo(server, simulator, find_program):
    driver = find_program("/usr/share/java/postgresql.jar")
    source = Path(__file__).with_name("Client.java")
    url = f"jdbc:postgresql://127.0.0.1:{server.port}/cdf"
    options = ["-XX:TieredStopAtLevel=1", "-Duser.timezone=Europe/Oslo", "-cp", driver]
    command = [find_program("java"), *options, source, url, server.user, server.password]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client,
        kill_on_timeout(client),
    ):
        lines = list(takewhile(lambda line: line != "pause\n", client.stdout))
        with simulator.count_requests() as requests:
            lines += client.communicate("\n", timeout=120)[0].splitlines()

    assert dict(line.strip().split("=", 1) for line in lines) == {
        "product": "PostgreSQL 16",
        "tables": "[SmallBoat, owner]",
        "remarks": "[A small boat]",
        "types": f"[{', '.join(BOAT_TYPES)}]",
        "keys": "[]",
        "imported": "[]",
        "indexes": "[]",
        "has int8": "true",
        "row": "[2025-01-01T03:00:00Z, 2020-01-04, {x,y}, 4.50]",
        "scale": "2",
        "local literal": "[8]",
        "prepared": "[2, 3, 4, 5, 6, 7, 8]",
        "pages": "[1, 2, 3, 4, 5, 6, 7, 8, 9, 10]",
        "missing": "42P01",
        "count": "[4]",
    }
    assert requests == {"aggregate_requests": 1}
