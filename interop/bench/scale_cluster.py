"""A server with default settings, and simulated nodes on the real link from a second process."""

import json
import os
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from bench.figures import Options, memory_mib
from bench.scale_client import Client, Signed
from harness import PROGRAM, Stowline

FAMILIES = ["LINUX"] * 7 + [
    "WINDOWS_SERVER_2019_FULL",
    "WINDOWS_SERVER_2022_FULL",
    "WINDOWS_SERVER_2022_CORE",
]
CLIENTS = 8
TIMEOUT_SECONDS = 600


def until(description: str, condition: Callable[[], object], pause: float) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {description}")
        time.sleep(pause)


def mixed_fleet(nodes: int) -> list[dict[str, Any]]:
    """Returns the fleet that Nomad is given: 32 cores and 64 GiB each, four OS families and three zones."""
    kinds = 3 * len(FAMILIES)
    return [
        {
            "count": len(range(kind, nodes, kinds)),
            "cpu": 32768,
            "memory": 65536,
            "attributes": {"ecs.os-family": FAMILIES[kind % 10], "ecs.availability-zone": "abc"[kind % 3]},
        }
        for kind in range(kinds)
    ]


def definition(name: str, family: str = "LINUX") -> dict[str, Any]:
    container = {"name": "app", "image": "busybox:local", "cpu": 128, "memory": 256}
    constraint = {"type": "memberOf", "expression": f"attribute:ecs.os-family == {family}"}
    return {"family": name, "containerDefinitions": [container], "placementConstraints": [constraint]}


@dataclass(frozen=True)
class FillTimes:
    """The seconds from the first request until all tasks were placed, and until all were running."""

    placed: float
    running: float


class SimulatedCluster:
    def __init__(self, stowline: Stowline) -> None:
        self.stowline = stowline
        self.client = Client(stowline.environment)

    def memory_mib(self, line: str = "VmRSS") -> float:
        return memory_mib(self.stowline.server.pid, line)

    def peak_mib(self) -> float:
        return self.memory_mib("VmHWM")

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.stowline.server.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def stored(self, query: str) -> Any:
        with closing(
            sqlite3.connect(f"file:{self.stowline.data_dir}/stowline.db?mode=ro", uri=True)
        ) as store:
            return store.execute(query).fetchone()[0]

    def counts(self) -> tuple[int, int]:
        """Counts pending and running tasks. Like any reply, this waits until its state is committed."""
        (cluster,) = self.client.call("DescribeClusters")["clusters"]
        return cluster["pendingTasksCount"], cluster["runningTasksCount"]

    def fill(self, services: int, count: int) -> FillTimes:
        """Registers a definition for each service and creates it, as a Nomad job does both."""

        def requests(index: int) -> list[Signed]:
            name = f"job-{index}"
            return [
                self.client.sign("RegisterTaskDefinition", **definition(name, FAMILIES[index % 10])),
                self.client.sign("CreateService", serviceName=name, taskDefinition=name, desiredCount=count),
            ]

        jobs, total = list(map(requests, range(services))), services * count
        # The pause is about a hundredth of the whole time.
        pause = max(total / 4e6, 0.005)
        self.client.disconnect()
        with ThreadPoolExecutor(CLIENTS) as pool:
            start = time.monotonic()
            list(pool.map(lambda job: list(map(self.client.send, job)), jobs))
        until("all tasks to be placed", lambda: sum(self.counts()) == total, pause)
        placed = time.monotonic() - start
        until("all tasks to run", lambda: self.counts()[1] == total, pause)
        return FillTimes(placed, time.monotonic() - start)

    def kill_and_start(self) -> None:
        self.stowline.server.kill()
        self.stowline.server.wait()
        self.client.disconnect()
        address = urlsplit(self.client.url).netloc
        flags = ["--data-dir", self.stowline.data_dir, "--listen", address, "--log-level", "warn"]
        self.stowline.server = self.stowline.spawn("server", *flags)


@contextmanager
def simulated_cluster(options: Options, nodes: int, *simulate_flags: str) -> Iterator[SimulatedCluster]:
    with tempfile.TemporaryDirectory(dir=options.home) as home:
        stowline = Stowline(Path(home))
        try:
            stowline.start("server", "--log-level", "warn")
            fleet = Path(home, "fleet.json")
            fleet.write_text(json.dumps(mixed_fleet(nodes)))
            command = [PROGRAM, "simulate", str(fleet), "--server", stowline.url, "--token", stowline.token()]
            simulation = subprocess.Popen(
                [*command, *simulate_flags], env=stowline.environment, stdout=subprocess.PIPE
            )
            stowline.processes.append(simulation)
            if not (simulation.stdout and simulation.stdout.readline()):
                raise RuntimeError("the simulated nodes did not join")
            yield SimulatedCluster(stowline)
        finally:
            stowline.close()
