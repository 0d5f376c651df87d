"""From a dependency being ready until the container that waits for it to be HEALTHY is created."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench import subjects
from bench.engine import Engine, seconds
from bench.figures import Figure, Goal, Result, Setting
from harness import Stowline

# Seconds after the dependency's start. Each gets up to a second more, to fall anywhere between two probes.
MOMENTS = [1, 4, 9, 20, 40, 58]
# The interval is ECS's default.
CHECK = {"command": ["CMD", "test", "-e", "/signal/ready"], "interval": 30, "startPeriod": 60}


def delay(setting: Setting, engine: Engine, stowline: Stowline, moment: int) -> float:
    tag = f"r{time.monotonic_ns()}-{moment}"
    signal = setting.home / tag
    signal.mkdir()
    ready = signal / "ready"
    mounts = [{"sourceVolume": "signal", "containerPath": "/signal"}]
    waits = [{"containerName": "db", "condition": "HEALTHY"}]
    db = subjects.container(tag, "db", subjects.IDLE, healthCheck=CHECK, mountPoints=mounts)
    db["dockerLabels"] = {**db.get("dockerLabels", {}), "stowline.early-probes": "true"}
    containers = [db, subjects.container(tag, "app", subjects.IDLE, dependsOn=waits)]
    volumes = [{"name": "signal", "host": {"sourcePath": str(signal)}}]
    with subjects.tasks(stowline, tag, 1, containers, volumes=volumes) as ask:
        engine.time_starts(tag, 1, ask)
        time.sleep(moment + random.random())
        engine.time_starts(tag, 1, ready.touch)
        created = max(seconds(engine.api.inspect_container(it)["Created"]) for it in engine.containers(tag))
    engine.clear(tag)
    return created - ready.stat().st_mtime


def row(setting: Setting, engine: Engine) -> list[Result]:
    moments = [0] if setting.tiny else MOMENTS
    delays: list[float] = []
    # The tasks of a round run together, so that it takes one minute.
    with subjects.stowline_up(setting) as stowline, ThreadPoolExecutor(len(moments)) as pool:
        for _ in range(setting.repeats(3)):
            delays += pool.map(partial(delay, setting, engine, stowline), moments)
    figure = Figure("Stowline", "dependant created after", "s", delays)
    goal = Goal("Longest delay of a HEALTHY dependant, in seconds", max(delays), at_most=1)
    return [Result("From a dependency being ready to its dependant being created", [figure], [goal])]
