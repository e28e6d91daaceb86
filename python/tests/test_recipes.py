"""The report of docs/recipes.md. The command line's tests run the page's other examples."""

import re
import shlex
import subprocess

import openpyxl
import pytest
from conftest import ROOT
from services import COMMAND, PROCESS_TIMEOUT_SECONDS


def test_availability_report_accounts_for_every_hour_of_december(tmp_path):
    (command,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "recipes.md").read_text(), re.DOTALL)
    arguments = shlex.split(command)[1:]
    subprocess.run([*COMMAND, *arguments], cwd=tmp_path, check=True, timeout=PROCESS_TIMEOUT_SECONDS)
    sheets = openpyxl.load_workbook(tmp_path / "availability.xlsx").worksheets
    turbines, outages = (list(sheet.iter_rows(min_row=2, values_only=True)) for sheet in sheets)

    assert len(turbines) == 24
    assert outages
    for name, hours, running_hours, availability, energy in turbines:
        outage_hours = sum(outage[-1] for outage in outages if outage[0] == name)
        assert (hours, running_hours) == pytest.approx((744, 744 - outage_hours))
        assert availability == pytest.approx(running_hours / 744)
        # The demo's counters rise by 1.5 an hour on average, and some are reset in December.
        assert energy == pytest.approx(1.5 * 744, abs=65)
