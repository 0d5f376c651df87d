"""The metadata guard. Packets go only to the lab's mock, and only the lab's firewall changes."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from guard.lab import BLOCKED, NEIGHBOURS, NETWORKS, Lab, stop, url
from harness import BUSYBOX, PROGRAM, docker, wait_for

STAND_IN = f"--metadata-address={','.join(BLOCKED)}"
GUARD = ["--block-instance-metadata", STAND_IN]
NO_GUARD = "--block-instance-metadata=false"
SERVER = "http://127.0.0.1:8470"
EVERYTHING = sorted(BLOCKED + NEIGHBOURS)


@pytest.fixture(scope="module")
def lab(tmp_path_factory: pytest.TempPathFactory, busybox: str) -> Iterator[Lab]:
    home = tmp_path_factory.mktemp("lab")
    docker("save", "--output", str(home / "image.tar"), busybox)
    lab = Lab(home)
    try:
        lab.build(home / "image.tar")
        yield lab
    finally:
        lab.close()


class Cluster:
    """A server in the lab, and its agents."""

    def __init__(self, lab: Lab, home: Path) -> None:
        self.host, self.home = lab.host, home
        self.at_server = f"--data-dir={home}/server"
        self.processes = [self.host.spawn(PROGRAM, "server", self.at_server)]
        wait_for("the server", (home / "server/endpoint.json").exists)
        self.token = self.host.run(PROGRAM, "token", "create", self.at_server).strip()

    def command(self, name: str, *flags: str) -> list[str]:
        place = f"--data-dir={self.home / name}"
        return [PROGRAM, "agent", f"--server={SERVER}", f"--token={self.token}", place, *flags]

    def agent(self, name: str, *flags: str) -> "subprocess.Popen[bytes]":
        self.processes.append(self.host.spawn(*self.command(name, *flags)))
        self.host.run(PROGRAM, "bootstrap", "verify", f"--data-dir={self.home / name}")
        return self.processes[-1]

    def task_reaches(self, address: str) -> bool:
        return "user data" in self.task_fetches(url(address))

    def task_fetches(self, location: str) -> str:
        script = f"timeout 3 wget -qO- {location}; true"
        container = {"name": "probe", "image": BUSYBOX, "memory": 32, "command": ["sh", "-c", script]}
        file = self.home / "task.json"
        file.write_text(json.dumps({"family": "probe", "containerDefinitions": [container]}))
        return self.host.run(PROGRAM, "run", "--quiet", self.at_server, str(file))


@pytest.fixture
def cluster(lab: Lab, tmp_path: Path) -> Iterator[Cluster]:
    cluster = Cluster(lab, tmp_path)
    yield cluster
    for process in reversed(cluster.processes):
        stop(process)
    for table in lab.tables():
        lab.host.run("nft", f"delete {table}")


def assert_guarded(lab: Lab) -> None:
    for network in NETWORKS:
        assert lab.reached(network) == sorted(NEIGHBOURS), network


def test_it_blocks_every_bridge_and_nothing_else_and_can_be_turned_off(lab: Lab, cluster: Cluster) -> None:
    bare = cluster.agent("node", NO_GUARD)
    assert lab.tables() == []
    wait_for("the mock to answer", lambda: all(lab.reached(network) == EVERYTHING for network in NETWORKS))
    assert cluster.task_reaches(BLOCKED[0])
    stop(bare)

    guarded = cluster.agent("node", STAND_IN)
    assert_guarded(lab)
    assert not cluster.task_reaches(BLOCKED[0])
    assert cluster.task_reaches(NEIGHBOURS[0])
    assert json.loads(cluster.task_fetches("$ECS_CONTAINER_METADATA_URI_V4"))["Name"] == "probe"
    assert lab.reached("host") == EVERYTHING, "the host's own network is not covered"
    stop(guarded)
    assert_guarded(lab)

    cluster.agent("node", NO_GUARD)
    assert lab.tables() == []
    assert lab.reached("bridge") == EVERYTHING


def test_dns_reaches_a_blocked_address(lab: Lab, cluster: Cluster) -> None:
    cluster.agent("node", *GUARD)
    assert_guarded(lab)
    container = ["docker", "run", "--rm", "--dns", BLOCKED[0], BUSYBOX, "timeout", "10"]
    assert NEIGHBOURS[0] in lab.host.run(*container, "nslookup", "-type=a", "db.test")
    for address in BLOCKED:
        assert "user data" in lab.host.run(*container, "wget", "-qO-", url(address)[:-1] + ":53/")


def test_it_outlasts_a_docker_restart_a_flush_and_a_reboot(lab: Lab, cluster: Cluster) -> None:
    agent = cluster.agent("node", *GUARD)
    (table,) = lab.tables()
    rules = lab.host.run("nft", f"list {table}")
    lab.host.run("nft", f"flush {table}")
    wait_for("the emptied table to fill", lambda: lab.host.run("nft", f"list {table}") == rules)

    stop(lab.engine)
    lab.host.run("nft", "flush ruleset")
    wait_for("the table to come back", lab.tables)
    lab.start_engine()
    assert_guarded(lab)

    lab.host.run("nft", f"delete {table}")
    assert not cluster.task_reaches(BLOCKED[0]), "a container waits for the rules"

    agent.kill()
    agent.wait()
    lab.host.run("nft", f"delete {table}")
    cluster.agent("node", *GUARD)
    assert lab.host.run("nft", f"list {table}") == rules


def test_each_agent_has_its_own_table_and_the_default_rules_name_ec2(lab: Lab, cluster: Cluster) -> None:
    cluster.agent("first")
    (table,) = lab.tables()
    rules = lab.host.run("nft", f"list {table}")
    assert "ip daddr 169.254.169.254 drop" in rules and "ip6 daddr fd00:ec2::254 drop" in rules
    stop(cluster.agent("second", *GUARD))
    assert len(lab.tables()) == 2
    cluster.agent("second", NO_GUARD)
    assert lab.tables() == [table]


WITHOUT_NFT = 'mount -t tmpfs tmpfs "$(dirname "$(command -v nft)")" && exec "$@"'


@pytest.mark.parametrize(
    ("wrapper", "words"),
    [
        (["unshare", "--mount", "sh", "-c", WITHOUT_NFT, "sh"], "install the package nftables"),
        (["setpriv", "--bounding-set=-net_admin", "--inh-caps=-net_admin"], "CAP_NET_ADMIN"),
    ],
)
def test_an_agent_that_cannot_guard_does_not_start(cluster: Cluster, wrapper: list[str], words: str) -> None:
    done = cluster.host.attempt(*wrapper, *cluster.command("node", *GUARD))
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert words in line
