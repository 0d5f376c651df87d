"""Three servers, their databases and their agents, each on a host of its own, and a client that writes."""

import itertools
import json
import ssl
import subprocess
import threading
import time
import urllib.request
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from failover.hosts import Database, Host, Site
from harness import PROGRAM, remove_containers, wait_for

# This trigger notes the sender of each transaction that writes a record, in the order of their commits.
WRITE_LOG = """
CREATE SCHEMA witness;
CREATE TABLE witness.writes (number serial, sender text);
CREATE FUNCTION witness.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO witness.writes (sender) VALUES (host(inet_client_addr())); RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE ON records DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION witness.note();
"""


class Server:
    def __init__(self, host: Host, home: Path, store: str) -> None:
        self.host, self.data_dir = host, home / host.address
        self.url = f"https://{host.address}:8470"
        self.flags = ["--store", store, "--key-file", str(home / "key"), "--listen", f"{host.address}:8470"]
        self.start()

    def start(self) -> None:
        self.process = self.host.spawn(PROGRAM, "server", "--data-dir", str(self.data_dir), *self.flags)

    def role(self) -> str | None:
        try:
            trust = urllib.request.HTTPSHandler(
                context=ssl.create_default_context(cafile=self.data_dir / "ca.pem")
            )
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)
            with opener.open(f"{self.url}/healthz", timeout=2) as reply:
                return str(reply.headers["stowline-role"])
        except OSError:
            return None

    def command(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        """Runs a command on the server's own host, so it gets through when the host is cut off."""
        line = [*self.host.enter, PROGRAM, *arguments, "--data-dir", str(self.data_dir)]
        return subprocess.run(line, capture_output=True, text=True)


class Deployment:
    def __init__(self, home: Path) -> None:
        self.home, self.site = home, Site()
        self.databases: list[Database] = []

    def build(self) -> None:
        self.databases.append(Database(self.site.host()))
        self.databases.append(Database(self.site.host(), primary=self.databases[0]))
        (self.home / "key").write_text("0123456789abcdef" * 4)
        hosts = ",".join(database.host.address for database in self.databases)
        store = f"postgres://postgres@{hosts}/postgres?sslmode=disable"
        # The servers start together on an empty database, and must agree on one CA and one admin key.
        self.servers = [Server(self.site.host(), self.home, store) for _ in range(3)]
        self.leader()
        self.databases[0].sql(WRITE_LOG)
        self.key = json.loads(
            self.servers[1].command("key", "create", "ci", "--role", "deployer", "--json").stdout
        )
        token = self.servers[2].command("token", "create").stdout.strip()
        for number in range(3):
            urls = ",".join(server.url for server in self.servers[number:] + self.servers[:number])
            flags = ["--data-dir", str(self.home / f"node{number}"), "--host-name", f"node{number}"]
            self.site.host().spawn(PROGRAM, "agent", "--server", urls, "--token", token, *flags)
        self.wait_for_nodes(self.servers[0])

    def leader(self) -> Server:
        """Waits until one server leads and the others follow, and returns the leader."""

        def settled() -> Server | None:
            roles = [server.role() for server in self.servers]
            return (
                self.servers[roles.index("leader")]
                if roles.count("follower") == 2 and "leader" in roles
                else None
            )

        return wait_for("one leader and two followers", settled)

    def client(self, server: Server, service: str = "ecs") -> Any:
        """Returns a client with the first server's CA, and a key that was made before any failover."""
        return boto3.Session().client(
            service,
            endpoint_url=server.url,
            region_name="us-east-1",
            aws_access_key_id=self.key["accessKeyId"],
            aws_secret_access_key=self.key["secretAccessKey"],
            verify=str(self.servers[0].data_dir / "ca.pem"),
            config=Config(retries={"total_max_attempts": 1}, proxies={}, connect_timeout=5, read_timeout=30),
        )

    def wait_for_nodes(self, server: Server) -> None:
        ecs = self.client(server)
        connected = "agentConnected == true"
        wait_for(
            "three nodes",
            lambda: len(ecs.list_container_instances(filter=connected)["containerInstanceArns"]) == 3,
        )

    def close(self) -> None:
        for database in self.databases:
            database.close()
        self.site.close()
        remove_containers(self.home)


class Writer:
    """Registers one family after another, and records each that was acknowledged, with its times."""

    numbers = itertools.count()

    def __init__(self, ecs: Any) -> None:
        self.ecs, self.stopping = ecs, threading.Event()
        self.acknowledged: list[tuple[str, float, float]] = []
        self.thread = threading.Thread(target=self.write, daemon=True)
        self.thread.start()

    def write(self) -> None:
        containers = [{"name": "app", "image": "unused", "memory": 8}]
        while not self.stopping.wait(0.02):
            family, sent = f"write-{next(self.numbers)}", time.monotonic()
            try:
                self.ecs.register_task_definition(family=family, containerDefinitions=containers)
                self.acknowledged.append((family, sent, time.monotonic()))
            except (BotoCoreError, ClientError):
                pass

    def first_after(self, moment: float) -> float:
        """Returns the seconds from `moment` until a write that was sent after it was acknowledged."""
        return (
            wait_for(
                "a write", lambda: next((done for _, sent, done in self.acknowledged if sent > moment), None)
            )
            - moment
        )

    def stop(self) -> set[str]:
        self.stopping.set()
        self.thread.join()
        return {family for family, _, _ in self.acknowledged}
