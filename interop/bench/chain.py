"""Containers that exit at once, each waiting for the success of the one before."""

import json
import subprocess
from functools import partial
from itertools import pairwise

from bench import subjects
from bench.engine import LABEL, Engine
from bench.figures import Figure, Goal, Options, Result
from harness import BUSYBOX

COMMAND = ["true"]


def row(options: Options, engine: Engine) -> list[Result]:
    names = [f"step{number}" for number in range(options.size(5, 2))]

    def loop(tag: str) -> None:
        for _ in names:
            if engine.api.wait(subjects.bare_start(engine, tag, COMMAND))["StatusCode"]:
                raise RuntimeError("a container of the bare chain failed")

    def bare(tag: str) -> list[float]:
        return engine.time_starts(tag, len(names), partial(loop, tag))

    def compose(tag: str) -> list[float]:
        plain = {"image": BUSYBOX, "command": COMMAND, "labels": {LABEL: tag}, "network_mode": "bridge"}
        services = {name: plain | {"mem_limit": f"{subjects.MEMORY_MIB}m"} for name in names}
        for earlier, later in pairwise(names):
            services[later]["depends_on"] = {earlier: {"condition": "service_completed_successfully"}}
        file = options.home / "compose.json"
        file.write_text(json.dumps({"services": services}))
        command = ["docker-compose", "--file", str(file), "--project-name", tag, "up", "--detach"]
        return engine.time_starts(tag, len(names), partial(run_quietly, command))

    def ordered(tag: str) -> list[float]:
        steps = {name: subjects.container(tag, name, COMMAND, essential=name == names[-1]) for name in names}
        for earlier, later in pairwise(names):
            steps[later]["dependsOn"] = [{"containerName": earlier, "condition": "SUCCESS"}]
        with subjects.tasks(stowline, tag, 1, list(steps.values())) as send_request:
            return engine.time_starts(tag, len(names), send_request)

    def turn(name: str, tag: str) -> list[float]:
        starts = chains[name](tag)
        engine.clear(tag)
        return starts

    chains = {"Stowline": ordered, "Bare Docker": bare, "Compose": compose}
    with subjects.stowline_up(options) as stowline:
        samples = subjects.take_turns(options, 9, {name: partial(turn, name) for name in chains})
    whole = [
        Figure(name, "last start after", "s", [starts[-1] for starts in samples[name]]) for name in chains
    ]
    # This leaves out the time that Compose takes to load.
    inner = [
        Figure(name, "first start to last", "s", [starts[-1] - starts[0] for starts in samples[name]])
        for name in chains
    ]
    ours, looped, composed = (figure.median for figure in whole)
    goals = [
        Goal("Chain, times Compose", ours / composed, at_most=1),
        Goal("Chain from its first start, times Compose", inner[0].median / inner[2].median, at_most=1),
        Goal("Chain, times a bare Docker loop", ours / looped, at_most=1.10),
    ]
    return [Result(f"A chain of {len(names)} containers", whole + inner, goals)]


def run_quietly(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr}")
