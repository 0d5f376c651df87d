"""The time from a dependency being ready until the container that waits for it is created."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench import subjects
from bench.engine import Engine, seconds
from bench.figures import Figure, Goal, Options, Result
from harness import Stowline

# When the dependency gets ready, in seconds after its start. Each moment gets up to a second more, so that it
# can fall anywhere between two probes.
MOMENTS = [1, 4, 9, 20, 40, 58]
# The interval is ECS's default.
CHECK = {"command": ["CMD", "test", "-e", "/signal/ready"], "interval": 30, "startPeriod": 60}


def delay(options: Options, engine: Engine, stowline: Stowline, moment: int) -> float:
    tag = f"r{time.monotonic_ns()}-{moment}"
    signal = options.home / tag
    signal.mkdir()
    ready = signal / "ready"
    mounts = [{"sourceVolume": "signal", "containerPath": "/signal"}]
    waits = [{"containerName": "db", "condition": "HEALTHY"}]
    db = subjects.container(tag, "db", subjects.IDLE, healthCheck=CHECK, mountPoints=mounts)
    db["dockerLabels"] = {**db.get("dockerLabels", {}), "stowline.early-probes": "true"}
    containers = [db, subjects.container(tag, "app", subjects.IDLE, dependsOn=waits)]
    volumes = [{"name": "signal", "host": {"sourcePath": str(signal)}}]
    with subjects.tasks(stowline, tag, 1, containers, volumes=volumes) as send_request:
        engine.time_starts(tag, 1, send_request)
        time.sleep(moment + random.random())
        engine.time_starts(tag, 1, ready.touch)
        created = max(
            seconds(engine.api.inspect_container(container)["Created"])
            for container in engine.containers(tag)
        )
    engine.clear(tag)
    return created - ready.stat().st_mtime


def row(options: Options, engine: Engine) -> list[Result]:
    moments = [0] if options.tiny else MOMENTS
    delays: list[float] = []
    # The tasks of a round run together, so that it takes one minute.
    with subjects.stowline_up(options) as stowline, ThreadPoolExecutor(len(moments)) as pool:
        for _ in range(options.repeats(3)):
            delays += pool.map(partial(delay, options, engine, stowline), moments)
    figure = Figure("Stowline", "dependant created after", "s", delays)
    goal = Goal("Longest delay of a HEALTHY dependant, in seconds", max(delays), at_most=1)
    return [Result("From a dependency being ready to its dependant being created", [figure], [goal])]
