"""A Docker engine for one row, in network and mount namespaces that have no route out.

Swarm mode changes an engine, and other containers would disturb the clock, so the machine's own is not used.
"""

import ctypes
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from multiprocessing import get_context
from typing import Any

import docker

from bench.figures import Options, Result
from harness import import_busybox, wait_for

ADDRESS = "unix:///run/docker.sock"
CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
LABEL = "bench.round"
DEADLINE_SECONDS = 180


def seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


class Engine:
    def __init__(self) -> None:
        self.api = docker.APIClient(ADDRESS, version="1.41", timeout=DEADLINE_SECONDS, max_pool_size=16)

    def answers(self) -> bool:
        with suppress(OSError):
            return bool(self.api.ping())
        return False

    def containers(self, tag: str, stopped_too: bool = False) -> list[Any]:
        return list(self.api.containers(all=stopped_too, filters={"label": f"{LABEL}={tag}"}))

    def time_starts(self, tag: str, count: int, send_request: Callable[[], object]) -> list[float]:
        """Returns the seconds from `send_request` to each start, in order, by the engine's own times."""
        filters = {"type": "container", "event": "start", "label": f"{LABEL}={tag}"}
        since, until = (f"{time.time() + ahead:.9f}" for ahead in (0, DEADLINE_SECONDS))
        with closing(self.api.events(since, until, filters=filters, decode=True)) as events:
            asked = time.time()
            send_request()
            started = [event["Actor"]["ID"] for _, event in zip(range(count), events, strict=False)]
        if len(started) < count:
            raise TimeoutError(f"only {len(started)} of the {count} containers of {tag} started")
        states = [self.api.inspect_container(container)["State"] for container in started]
        return sorted(seconds(state["StartedAt"]) - asked for state in states)

    def clear(self, tag: str) -> None:
        """Waits for the containers to stop, and removes those that their owner would keep for later."""
        wait_for(f"the containers of {tag} to stop", lambda: not self.containers(tag))
        for container in self.containers(tag, stopped_too=True):
            with suppress(docker.errors.APIError):  # Its owner may be removing it too.
                self.api.remove_container(container)


def isolate() -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS | CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot make namespaces, which takes root")
    for command in ("mount --make-rprivate /", "mount -t tmpfs tmpfs /run", "ip link set lo up"):
        subprocess.run(command.split(), check=True)
    for name in [name for name in os.environ if name.startswith(("DOCKER_", "COMPOSE_", "NOMAD_"))]:
        del os.environ[name]
    os.environ["DOCKER_HOST"] = ADDRESS


@contextmanager
def running(options: Options) -> Iterator[Engine]:
    config, log = options.home / "daemon.json", options.home / "dockerd.log"
    config.write_text("{}")
    command = ["dockerd", f"--config-file={config}", f"--data-root={options.home}/docker"]
    with log.open("w") as output:
        daemon = subprocess.Popen([*command, "--log-level=error"], stdout=output, stderr=output)
    try:
        engine = Engine()
        wait_for("the private engine", lambda: engine.answers() or daemon.poll() is not None)
        if daemon.poll() is not None:
            raise RuntimeError(f"the private engine did not start:\n{log.read_text()}")
        import_busybox(options.home)
        yield engine
    finally:
        daemon.terminate()  # It stops its containers.
        daemon.wait()


EngineRow = Callable[[Options, Engine], list[Result]]


def measure_inside(row: EngineRow, options: Options) -> list[Result]:
    isolate()
    with running(options) as engine:
        return row(options, engine)


def on_private_engine(row: EngineRow) -> Callable[[Options], list[Result]]:
    def measure(options: Options) -> list[Result]:
        # The row runs in a process of its own, because there is no way back out of the namespaces.
        with ProcessPoolExecutor(1, get_context("fork")) as child:
            return child.submit(measure_inside, row, options).result()

    return measure
