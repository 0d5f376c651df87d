"""Every row runs its steps and yields figures. Speed is never asserted."""

import json
import math
import os
import subprocess
import sys

import pytest

from bench.__main__ import ROWS
from bench.nomad import NOMAD
from harness import PROGRAM, ROOT


def bench(*arguments):
    command = [sys.executable, "-m", "bench", *arguments]
    # Every test's environment has been cleared of these.
    environment = os.environ | {"STOWLINE_TEST_PROGRAM": PROGRAM, "STOWLINE_TEST_NOMAD": NOMAD}
    return subprocess.run(command, cwd=ROOT / "interop", env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("row", ROWS)
def test_a_row_yields_figures_and_goals(row, tmp_path):
    done = bench(row, "--tiny", "--json", str(tmp_path / "figures.json"))
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "figures.json").read_text())["results"]
    assert any(result["goals"] for result in results)
    for result in results:
        assert f"## {result['work']}" in done.stdout
        assert result["figures"]
        for figure in result["figures"]:
            assert figure["samples"] and all(map(math.isfinite, figure["samples"])), figure
        for goal in result["goals"]:
            assert math.isfinite(goal["value"]), goal
            assert f"| {goal['name']} |" in done.stdout


def test_an_unknown_row_is_refused_with_the_list():
    done = bench("sprint")
    assert done.returncode == 2
    assert "no row sprint" in done.stderr and ", ".join(ROWS) in done.stderr
