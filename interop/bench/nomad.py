"""Nomad, for comparison: on free loopback ports, with its cloud probes and update check off."""

import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgpack

from bench.figures import Options, memory_mib
from harness import BUSYBOX

NOMAD = os.environ["STOWLINE_TEST_NOMAD"]
FAMILIES = ["LINUX"] * 7 + [
    "WINDOWS_SERVER_2019_FULL",
    "WINDOWS_SERVER_2022_FULL",
    "WINDOWS_SERVER_2022_CORE",
]
CLIENTS = 8
DISABLED_FINGERPRINTS = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


class Nomad:
    """One `nomad agent`, which has only just been started."""

    def __init__(self, folder: Path, settings: dict[str, Any], flags: tuple[str, ...]) -> None:
        self.http_port, self.rpc_port, serf = free_ports(3)
        client = {"cpu_total_compute": 100_000, "options": {"fingerprint.denylist": DISABLED_FINGERPRINTS}}
        common = {
            "data_dir": str(folder / "data"),
            "bind_addr": "127.0.0.1",
            "log_level": "ERROR",
            "disable_update_check": True,
            "advertise": dict.fromkeys(["http", "rpc", "serf"], "127.0.0.1"),
            "ports": {"http": self.http_port, "rpc": self.rpc_port, "serf": serf},
            "consul": dict.fromkeys(["auto_advertise", "server_auto_join", "client_auto_join"], False),
            "client": client,
        }
        config = folder / "nomad.json"
        config.write_text(json.dumps(common | settings))
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.log = folder / "nomad.log"
        self.began = time.monotonic()
        with self.log.open("w") as log:
            command = [NOMAD, "agent", *flags, "-config", str(config)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def call(self, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        with self.opener.open(f"http://127.0.0.1:{self.http_port}/v1/{path}", data, timeout=60) as reply:
            return json.load(reply)

    def wait(self, description: str, holds: Callable[[], object], pause: float, seconds: float = 90) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(OSError):
                if holds():
                    return
            time.sleep(pause)
        raise TimeoutError(f"Nomad never had {description}:\n{self.log.read_text()}")


@contextmanager
def agent(options: Options, settings: dict[str, Any], *flags: str) -> Iterator[Nomad]:
    nomad = Nomad(Path(tempfile.mkdtemp(prefix="nomad", dir=options.home)), settings, flags)
    try:
        yield nomad
    finally:
        nomad.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            nomad.process.wait(10)
        nomad.process.kill()
        nomad.process.wait()


def job(name: str, count: int, config: dict[str, Any], cpu: int, memory: int, **more: Any) -> dict[str, Any]:
    resources = {"CPU": cpu, "MemoryMB": memory}
    task = {"Name": "app", "Driver": "docker", "Config": {"image": BUSYBOX} | config, "Resources": resources}
    group = {"Name": "app", "Count": count, "Tasks": [task], "Update": {"MaxParallel": 0}}
    return {"Job": {"ID": name, "Type": "service", "Datacenters": ["dc1"], "TaskGroups": [group], **more}}


def node(index: int) -> dict[str, Any]:
    network = {"Mode": "host", "Device": "lo", "CIDR": "127.0.0.1/32", "IP": "127.0.0.1", "MBits": 1000}
    return {
        "ID": str(uuid.uuid4()),
        "SecretID": str(uuid.uuid4()),
        "Name": f"node-{index}",
        "Datacenter": "dc1",
        "NodePool": "default",
        "Status": "ready",
        "SchedulingEligibility": "eligible",
        "Attributes": {"nomad.version": "1.11.3", "driver.docker": "1", "kernel.name": "linux"},
        "Meta": {"family": FAMILIES[index % 10], "zone": "abc"[index % 3]},
        "Drivers": {"docker": {"Detected": True, "Healthy": True}},
        "NodeResources": {
            "Cpu": {"CpuShares": 32768, "TotalCpuCores": 32, "ReservableCpuCores": list(range(32))},
            "Memory": {"MemoryMB": 65536},
            "Disk": {"DiskMB": 10_000_000},
            "Networks": [network],
        },
    }


def register(nomad: Nomad, indexes: range) -> None:
    with socket.create_connection(("127.0.0.1", nomad.rpc_port)) as link:
        link.sendall(b"\x01")  # Chooses the plain RPC protocol.
        replies = msgpack.Unpacker(link.makefile("rb", buffering=0), raw=True, strict_map_key=False)
        for index in indexes:
            header = msgpack.packb({"ServiceMethod": "Node.Register", "Seq": index})
            link.sendall(header + msgpack.packb({"Node": node(index), "Region": "global"}))
            error, _ = next(replies).get(b"Error"), next(replies)
            if error:
                raise RuntimeError(f"Nomad refused a node: {error.decode()}")


def placement(options: Options, nodes: int, jobs: int, count: int) -> tuple[float, float]:
    """Returns a durable server's placements a second and peak MiB, until every job is placed.

    Nodes have 32 cores and 64 GiB, and lie in three zones. Each job asks for one OS family, in the
    proportions of the fleet, so there must be ten nodes at least.
    """

    def submit(index: int) -> None:
        family = {"LTarget": "${meta.family}", "Operand": "=", "RTarget": FAMILIES[index % 10]}
        nomad.call("jobs", job(f"job-{index}", count, {}, 128, 256, Constraints=[family]))

    def placed() -> int:
        return sum(each["JobSummary"]["Summary"]["app"]["Starting"] for each in nomad.call("jobs"))

    server = {"enabled": True, "bootstrap_expect": 1, "min_heartbeat_ttl": "1h"}
    with agent(options, {"server": server}) as nomad, ThreadPoolExecutor(CLIENTS) as pool:
        nomad.wait("a key", lambda: nomad.call("status/leader") and nomad.call("operator/keyring/keys"), 0.1)
        time.sleep(2)  # The signing key is listed shortly before it can be used.
        list(pool.map(lambda first: register(nomad, range(first, nodes, CLIENTS)), range(CLIENTS)))
        began = time.monotonic()
        list(pool.map(submit, range(jobs)))
        nomad.wait("every task placed", lambda: placed() >= jobs * count, 0.25, 900)
        seconds = time.monotonic() - began
        return jobs * count / seconds, memory_mib(nomad.process.pid, "VmHWM")
