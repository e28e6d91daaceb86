"""The wheel, its stubs, and the examples that users copy."""

import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import nbformat
import pytest
from conftest import ROOT, read_python_blocks
from nbclient import NotebookClient
from services import PROCESS_TIMEOUT_SECONDS, kill_on_timeout

BUILD_TIMEOUT_SECONDS = 3600


def run_command(*command, timeout=PROCESS_TIMEOUT_SECONDS, **options):
    completed = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


def test_every_page_with_python_has_a_test_that_runs_it():
    """Those of databricks.md and spark.md are with the other tests of their subjects."""
    pages = {page.name for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")] if read_python_blocks(page)}
    assert pages == {"README.md", "python.md", "databricks.md", "spark.md"}


@pytest.mark.parametrize(
    ("page", "expected_output"), [("README.md", "boats"), ("docs/python.md", "external_id")]
)
def test_documentation_examples_run(page, expected_output, capsys):
    namespace = {}
    exec(read_python_blocks(ROOT / page), namespace)
    namespace["con"].close()
    assert expected_output in capsys.readouterr().out


def test_the_notebook_draws_its_plot():
    notebook = nbformat.read(ROOT / "examples/fleet.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600).execute()
    mime_types = [
        kind
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        for kind in output.get("data", {})
    ]
    assert {"image/png", "text/html"} <= set(mime_types)


def test_the_stubs_match_the_native_module(tmp_path):
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nmypy_path = {ROOT / 'python'}\nfollow_imports = skip")
    (tmp_path / "allowed").write_text("cdfsql._native.__all__")
    options = ["--concise", "--mypy-config-file", "mypy.ini", "--allowlist", "allowed"]
    run_command(sys.executable, "-m", "mypy.stubtest", "cdfsql._native", *options, cwd=tmp_path)


@pytest.mark.wheel
def test_the_wheel_installs_and_runs_the_readme(tmp_path):
    maturin = Path(sys.executable).with_name("maturin")
    run_command(
        maturin,
        "build",
        "--locked",
        "--profile",
        "dev",
        "--strip",
        "--out",
        tmp_path,
        cwd=ROOT,
        timeout=BUILD_TIMEOUT_SECONDS,
    )
    [wheel] = tmp_path.glob("*-cp311-abi3-*.whl")
    run_command(sys.executable, "-m", "venv", tmp_path / "env")
    bin_directory = tmp_path / "env" / "bin"
    isolated_options = {"cwd": tmp_path, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    run_command(bin_directory / "pip", "install", "--no-compile", wheel, **isolated_options)

    example = read_python_blocks(ROOT / "README.md")
    assert re.search(r"cdfsql\.demo\(", example)
    assert (
        run_command(
            bin_directory / "python", "-c", f"{example}\nprint(cdfsql.__file__)", **isolated_options
        ).count(str(tmp_path))
        == 1
    )
    assert run_command(
        bin_directory / "cdfsql", "demo", "--format", "csv", "SELECT 1 AS n", **isolated_options
    ).split() == ["n", "1"]

    command = [bin_directory / "cdfsql", "demo", "--ui", "--no-open"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **isolated_options) as workbench,
        kill_on_timeout(workbench),
    ):
        page_url = workbench.stdout.readline().partition("#token=")[0]
        with urllib.request.urlopen(f"{page_url}index.js") as script:
            assert b"/api/v1/" in script.read()
        workbench.terminate()
