"""A Docker host in a network namespace of its own, whose only neighbour is a mock metadata service."""

import os
import subprocess
import sys
from pathlib import Path

from harness import BUSYBOX, clean_environment, wait_for

BLOCKED = ["203.0.113.254", "2001:db8::254"]
NEIGHBOURS = ["203.0.113.253", "2001:db8::253"]
NETWORKS = ["bridge", "lab"]
# This script listens on its first argument, and answers every question with its second.
RESOLVER = """
import socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind((sys.argv[1], 53))
record = bytes.fromhex("c00c 0001 0001 0000003c 0004") + socket.inet_aton(sys.argv[2])
while True:
    query, client = server.recvfrom(512)
    server.sendto(query[:2] + bytes.fromhex("8180 0001 0001 0000 0000") + query[12:] + record, client)
"""


class Namespace:
    """New network and mount namespaces, with no route out. Every command of a test runs in one."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        script = "mount -t tmpfs tmpfs /run && ip link set lo up && echo ready && exec cat"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.holder.stdout and self.holder.stdout.readline() == b"ready\n", "namespaces take root"
        assert os.readlink(f"/proc/{self.holder.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        self.enter = ["nsenter", "--target", str(self.holder.pid), "--net", "--mount"]
        self.processes: list[subprocess.Popen[bytes]] = []

    def attempt(self, *command: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run([*self.enter, *command], env=self.environment, capture_output=True, text=True)

    def run(self, *command: str) -> str:
        done = self.attempt(*command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def spawn(self, *command: str) -> "subprocess.Popen[bytes]":
        self.processes.append(subprocess.Popen([*self.enter, *command], env=self.environment))
        return self.processes[-1]

    def close(self) -> None:
        for process in reversed(self.processes):
            stop(process)
        self.holder.communicate()


def stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    process.wait()


def url(address: str) -> str:
    return f"http://[{address}]/" if ":" in address else f"http://{address}/"


class Lab:
    def __init__(self, home: Path) -> None:
        self.home = home
        environment = clean_environment(home) | {"DOCKER_HOST": "unix:///run/docker.sock"}
        del environment["STOWLINE_BLOCK_INSTANCE_METADATA"]
        self.host, self.outside = Namespace(environment), Namespace(environment)

    def build(self, image: Path) -> None:
        host, outside = self.host, self.outside
        for side in (host, outside):
            side.run("sh", "-c", "echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad")
        host.run("sh", "-c", "echo 1 > /proc/sys/net/ipv6/conf/all/forwarding")
        host.run(*f"ip link add wire type veth peer name wire netns {outside.holder.pid}".split())
        for side, addresses in ((host, ["203.0.113.1", "2001:db8::1"]), (outside, BLOCKED + NEIGHBOURS)):
            for address in addresses:
                side.run("ip", "address", "add", f"{address}/{64 if ':' in address else 24}", "dev", "wire")
            side.run("ip", "link", "set", "wire", "up")
        outside.run("ip", "route", "add", "2001:db8::/32", "via", "2001:db8::1")
        (self.home / "www").mkdir()
        (self.home / "www/index.html").write_text("user data\n")
        outside.spawn("busybox", "httpd", "-f", "-h", str(self.home / "www"))
        # As on Google Compute Engine, the blocked address is a resolver too. HTTP stands in for DNS over TCP.
        outside.spawn(sys.executable, "-c", RESOLVER, BLOCKED[0], NEIGHBOURS[0])
        outside.spawn("busybox", "httpd", "-f", "-p", "53", "-h", str(self.home / "www"))
        (self.home / "daemon.json").write_text("{}")
        self.start_engine()
        host.run("docker", "load", "--input", str(image))
        # No pattern such as docker+ or br-* would match this bridge's name.
        options = "--ipv6 --subnet 2001:db8:2::/64 --opt com.docker.network.bridge.name=odd0"
        host.run("docker", "network", "create", *options.split(), "lab")

    def start_engine(self) -> None:
        self.engine = self.host.spawn(
            "dockerd",
            f"--config-file={self.home}/daemon.json",
            f"--data-root={self.home}/docker",
            "--ipv6",
            "--fixed-cidr-v6=2001:db8:1::/64",
            "--log-level=error",
        )
        wait_for("the private engine", lambda: self.host.attempt("docker", "version").returncode == 0)

    def reached(self, network: str) -> list[str]:
        """Returns the mock's addresses that answer a container on this network."""
        tries = [
            f"(timeout 3 wget -qO /dev/null {url(address)} && echo {address}) &"
            for address in BLOCKED + NEIGHBOURS
        ]
        script = " ".join([*tries, "wait"])
        command = ["docker", "run", "--rm", "--network", network, BUSYBOX, "sh", "-c", script]
        return sorted(self.host.run(*command).split())

    def tables(self) -> list[str]:
        return [line for line in self.host.run("nft", "list", "tables").splitlines() if "stowline" in line]

    def close(self) -> None:
        self.host.close()
        self.outside.close()
