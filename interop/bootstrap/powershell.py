"""Runs Windows scripts under pwsh, many to a process since it is slow to start."""

import json
import os
import subprocess
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PWSH = os.environ["STOWLINE_TEST_POWERSHELL"]


@dataclass
class Run:
    home: Path
    code: int
    output: str

    @property
    def calls(self) -> list[str]:
        """Returns the mocked calls of every run in this home so far."""
        path = self.home / "calls"
        return path.read_text().splitlines() if path.exists() else []

    @property
    def program(self) -> Path:
        return self.home / "Program Files/Stowline/stowline.exe"

    @property
    def config(self) -> dict[str, Any]:
        return tomllib.loads((self.home / "ProgramData/Stowline/agent.toml").read_text())


def run(folder: Path, scripts: Sequence[tuple[str, str]], suffix: str = "ps1") -> list[Run]:
    """Runs pairs of a machine's name and a script. Each script must be ASCII, in the syntax of 5.1."""
    jobs = []
    for number, (machine, script) in enumerate(scripts):
        path = folder / f"{number}.{suffix}"
        path.write_text(script, encoding="ascii")
        jobs.append({"script": str(path), "home": str(folder / machine)})
    (folder / "jobs").write_text(json.dumps(jobs))
    quiet = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    environment = os.environ | quiet
    direct = {name: value for name, value in environment.items() if not name.lower().endswith("_proxy")}
    command = [PWSH, "-NoProfile", "-NonInteractive", str(Path(__file__).with_name("mocked.ps1"))]
    subprocess.run([*command, str(folder / "jobs")], env=direct, check=True)
    results = json.loads((folder / "jobs.out").read_text())
    assert [result["syntax"] for result in results] == [[]] * len(jobs)
    return [
        Run(Path(job["home"]), result["code"], result["output"])
        for job, result in zip(jobs, results, strict=True)
    ]
