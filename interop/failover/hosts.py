"""Test hosts, each a network namespace, on a switch that has no way out."""

import ctypes
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from harness import wait_for

NEW_NETWORK = 0x40000000


def sh(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd="/").stdout.strip()


class Host:
    def __init__(self, number: int) -> None:
        self.address, self.port = f"203.0.113.{number}", f"port{number}"
        script = "ip link set lo up && echo ready && exec cat"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.holder.stdout and self.holder.stdout.readline() == b"ready\n", "namespaces take root"
        self.enter = ["nsenter", "--target", str(self.holder.pid), "--net"]
        self.processes: list[subprocess.Popen[bytes]] = []

    def spawn(self, *command: str) -> "subprocess.Popen[bytes]":
        self.processes.append(subprocess.Popen([*self.enter, *command], cwd="/"))
        return self.processes[-1]

    def set_connected(self, connected: bool) -> None:
        """Connects or cuts off the host. Its link stays up, so cut-off packets vanish without an error."""
        sh("ip", "link", "set", self.port, *(["master", "switch"] if connected else ["nomaster"]))

    def close(self) -> None:
        for process in reversed(self.processes):
            process.kill()
            process.wait()
        self.holder.communicate()


class Site:
    """A switch and its hosts. While it is open, this thread and all that it starts are on the switch."""

    def __init__(self) -> None:
        self.hosts: list[Host] = []
        self.outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.libc = ctypes.CDLL(None, use_errno=True)
        assert self.libc.unshare(NEW_NETWORK) == 0, "namespaces take root"
        for line in [
            "link set lo up",
            "link add switch up type bridge",
            "address add 203.0.113.1/24 dev switch",
        ]:
            sh("ip", *line.split())
        # A bridge otherwise takes its lowest port's address, and would lose it with that port.
        sh("ip", "link", "set", "switch", "address", "02:00:00:00:00:01")

    def host(self) -> Host:
        host = Host(10 + len(self.hosts))
        self.hosts.append(host)
        sh(*f"ip link add {host.port} up type veth peer name wire netns {host.holder.pid}".split())
        sh(*host.enter, "ip", "address", "add", f"{host.address}/24", "dev", "wire")
        sh(*host.enter, "ip", "link", "set", "wire", "up")
        host.set_connected(True)
        return host

    def close(self) -> None:
        for host in reversed(self.hosts):
            host.close()
        assert self.libc.setns(self.outside, NEW_NETWORK) == 0
        os.close(self.outside)


class Database:
    """PostgreSQL on a host of its own. With `primary`, it is that one's synchronous standby."""

    def __init__(self, host: Host, primary: "Database | None" = None) -> None:
        self.host = host
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
        self.directory = Path(tempfile.mkdtemp(prefix="stowline-failover-"))
        shutil.chown(self.directory, "postgres")
        data = self.directory / "data"
        owner = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        if primary:
            copy = ["--write-recovery-conf", "--no-sync", "--checkpoint=fast", "--host", primary.host.address]
            sh(*owner, self.programs / "pg_basebackup", *copy, "--pgdata", data)
        else:
            sh(
                *owner,
                self.programs / "initdb",
                "--no-sync",
                "--encoding=UTF8",
                "--locale=C",
                "-A",
                "trust",
                data,
            )
            with (data / "pg_hba.conf").open("a") as rules:
                rules.write("host all,replication all 203.0.113.0/24 trust\n")
        settings = ["-h", host.address, "-k", str(self.directory), "-c", "log_min_messages=panic"]
        self.process = host.spawn(*owner, str(self.programs / "postgres"), "-D", str(data), *settings)
        ready: list[str | Path] = [self.programs / "pg_isready", "--quiet", "--host", self.directory]
        wait_for("PostgreSQL", lambda: subprocess.run(ready).returncode == 0)
        if primary:
            primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
            primary.sql("SELECT pg_reload_conf()")
            wait_for(
                "the standby", lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
            )

    def sql(self, statements: str) -> str:
        return sh(
            self.programs / "psql", "-XqAt", "--host", self.directory, "-U", "postgres", "-c", statements
        )

    def close(self) -> None:
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.directory)
