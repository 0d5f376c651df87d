"""How fast one container's flood of output is stored, and how fast it is read back."""

import subprocess
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import subjects
from bench.engine import Engine, seconds
from bench.figures import Figure, Goal, Options, Result, memory_mib
from harness import PROGRAM, Stowline

AWSLOGS = {"logDriver": "awslogs", "options": {"awslogs-group": "bench"}}


@dataclass(frozen=True)
class Flood:
    title: str
    lines: int
    script: str


@dataclass(frozen=True)
class Times:
    until_stored: float
    reading: float


def read_all(command: list[str], lines: int, environment: dict[str, str] | None = None) -> float:
    """Returns the time at which the command had printed every line."""
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as reader:
        count = int(subprocess.run(["wc", "-l"], stdin=reader.stdout, capture_output=True, check=True).stdout)
    if reader.returncode or count != lines:
        raise RuntimeError(f"{command} gave {count} of {lines} lines")
    return time.time()


def started_at(engine: Engine, tag: str) -> float:
    (container,) = engine.containers(tag, stopped_too=True)
    return seconds(engine.api.inspect_container(container)["State"]["StartedAt"])


def by_stowline(stowline: Stowline, engine: Engine, flood: Flood, tag: str) -> Times:
    container = subjects.container(tag, "app", ["sh", "-c", flood.script], logConfiguration=AWSLOGS)
    stowline.ecs.register_task_definition(family=tag, containerDefinitions=[container])
    task = stowline.ecs.run_task(taskDefinition=tag)["tasks"][0]["taskArn"]
    command = [PROGRAM, "logs", task, "--data-dir", stowline.data_dir]
    # This prints nothing, and ends when the store has all of the container's output.
    stored = read_all([*command, "--follow", "--since", "2999-01-01"], 0, stowline.environment)
    times = Times(
        stored - started_at(engine, tag), read_all(command, flood.lines, stowline.environment) - stored
    )
    engine.clear(tag)
    return times


def by_docker(engine: Engine, flood: Flood, tag: str) -> Times:
    container = subjects.bare_start(engine, tag, ["sh", "-c", flood.script])["Id"]
    engine.api.wait(container)
    stored = time.time()
    times = Times(
        stored - started_at(engine, tag), read_all(["docker", "logs", container], flood.lines) - stored
    )
    engine.clear(tag)
    return times


def peak_mebibytes(pid: int) -> float:
    """Returns the peak memory of the process and its children. An agent's child is its output keeper."""
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return memory_mib(pid, "VmHWM") + sum(peak_mebibytes(int(child)) for child in children.split())


def row(options: Options, engine: Engine) -> list[Result]:
    short, wide = options.size(2_000_000, 1000), options.size(200_000, 100)
    floods = [
        Flood(f"{short:,} short lines", short, f"seq {short}"),
        Flood(f"{wide:,} lines of 1 kB", wide, f"yes $(printf %01000d 0) | head -n {wide}"),
    ]
    results = []
    with closing(Stowline(options.home)) as stowline:
        stowline.start("server", "--log-level", "warn")
        agent = stowline.agent("node", "default", "--log-level", "warn")
        for flood in floods:
            turns = {
                "Stowline": partial(by_stowline, stowline, engine, flood),
                "docker logs": partial(by_docker, engine, flood),
            }
            samples = subjects.take_turns(options, 3, turns).items()
            stored = [
                Figure(name, "stored", "lines/s", [flood.lines / run.until_stored for run in times])
                for name, times in samples
            ]
            read = [
                Figure(name, "read back", "lines/s", [flood.lines / run.reading for run in times])
                for name, times in samples
            ]
            memory = Figure("Stowline", "peak of agent and keeper", "MiB", [peak_mebibytes(agent.pid)])
            goals = [
                Goal(f"{flood.title} stored, times Docker", stored[0].median / stored[1].median, at_least=2),
                Goal(f"{flood.title} read, times Docker", read[0].median / read[1].median, at_least=2),
                Goal(f"{flood.title}, MiB on the node", memory.median, at_most=100, floor=True),
            ]
            if flood is floods[0]:
                goals.append(
                    Goal("Short lines stored a second", stored[0].median, at_least=200_000, floor=True)
                )
            results.append(Result(flood.title, [*stored, *read, memory], goals))
    return results
