"""Results as Markdown."""

import math
import os
import platform
import subprocess
from collections.abc import Sequence
from pathlib import Path

from bench.figures import Figure, Goal, Result
from bench.nomad import NOMAD
from harness import PROGRAM


def machine() -> dict[str, str]:
    def first_line(*command: str) -> str:
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
        return done.stdout.splitlines()[0]

    cpus = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(": ")[1] for line in cpus if line.startswith("model name")), platform.machine())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return {
        "Processor": f"{len(os.sched_getaffinity(0))} cores of {model}",
        "Memory": f"{memory:.1f} GiB",
        "Load before the run": f"{os.getloadavg()[0]:.2f}",
        "Kernel": platform.release(),
        "Stowline": first_line(PROGRAM, "--version"),
        "Nomad": first_line(NOMAD, "version"),
        "Docker": first_line("dockerd", "--version"),
        "Compose": first_line("docker-compose", "version", "--short"),
    }


def heading(facts: dict[str, str], tiny: bool) -> str:
    title = "Benchmarks at a tiny size, whose figures mean nothing" if tiny else "Benchmarks"
    return "\n".join([f"# {title}", "", *(f"- {name}: {value}" for name, value in facts.items()), ""])


def number(value: float) -> str:
    """Formats a value with three significant digits, or all of those before the point."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def table(columns: Sequence[str], lines: Sequence[Sequence[str]]) -> list[str]:
    cells = [columns, ["---"] * len(columns), *lines] if lines else []
    return [*(f"| {' | '.join(line)} |" for line in cells), ""]


def figure_line(figure: Figure) -> list[str]:
    rounds = len(figure.samples)
    spread = f"{number(min(figure.samples))} to {number(max(figure.samples))}" if rounds > 1 else ""
    return [figure.subject, figure.measure, f"{number(figure.median)} {figure.unit}", spread, str(rounds)]


def goal_line(goal: Goal) -> list[str]:
    bounds = (("at least", goal.at_least), ("at most", goal.at_most))
    limit = " and ".join(f"{words} {bound:,g}" for words, bound in bounds if bound is not None)
    if not limit:
        return [goal.name, number(goal.value), "", "", ""]
    verdict = "met" if goal.met else "**missed**"
    return [goal.name, number(goal.value), limit, "floor" if goal.floor else "target", verdict]


def section(result: Result) -> str:
    figures = table(
        ["Subject", "Measure", "Median", "Spread", "Samples"], list(map(figure_line, result.figures))
    )
    goals = table(["Goal", "Value", "Limit", "Kind", "Verdict"], list(map(goal_line, result.goals)))
    return "\n".join([f"## {result.work}", "", *figures, *goals])
