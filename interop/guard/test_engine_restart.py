"""A private Docker engine is restarted under an agent, and every task must end in its true state."""

import json
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from guard.lab import Namespace
from harness import BUSYBOX, Stowline, clean_environment, docker, wait_for

# The script exits with 5 when it is asked to stop, and with 7 when its file appears.
SCRIPT = 'trap "exit 5" TERM; until [ -e "/shared/$NAME.exit" ]; do sleep 0.1; done; exit 7'


class Engine:
    """A dockerd in namespaces of its own, which can be reached from outside through its socket."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.address = f"unix://{home}/docker.sock"
        self.host = Namespace(clean_environment(home) | {"DOCKER_HOST": self.address})

    def start(self, live_restore: bool) -> None:
        (self.home / "daemon.json").write_text(json.dumps({"live-restore": live_restore}))
        places = [f"--config-file={self.home}/daemon.json", f"--data-root={self.home}/docker"]
        self.process = self.host.spawn("dockerd", *places, f"--host={self.address}", "--log-level=error")
        wait_for("the private engine", lambda: self.host.attempt("docker", "version").returncode == 0)

    def stop(self, how: signal.Signals) -> None:
        self.process.send_signal(how)
        self.process.wait()
        # The engine's containerd dies with it, but looks alive to the next engine until it is reaped.
        self.host.run("rm", "--force", "/run/docker/containerd/containerd.pid")

    def state(self, task: Any) -> Any:
        return json.loads(self.host.run("docker", "inspect", task["containers"][0]["runtimeId"]))[0]["State"]

    def close(self) -> None:
        """Removes the containers first, since with live restore they would outlive the engine."""
        if self.process.poll() is not None:
            self.start(live_restore=False)
        if containers := self.host.run("docker", "ps", "--all", "--quiet").split():
            self.host.run("docker", "rm", "--force", *containers)
        self.host.close()


@pytest.fixture
def engine(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Engine]:
    engine = Engine(tmp_path_factory.mktemp("engine"))
    yield engine
    engine.close()


class Node:
    """A server, and one agent on the private engine."""

    def __init__(self, server: Stowline, engine: Engine, image: str) -> None:
        docker("save", "--output", str(engine.home / "image.tar"), image)
        engine.host.run("docker", "load", "--input", str(engine.home / "image.tar"))
        server.environment["DOCKER_HOST"] = engine.address
        server.agent("node")
        self.ecs, self.shared = server.ecs, engine.home / "shared"
        self.shared.mkdir()
        container = {
            "name": "main",
            "image": BUSYBOX,
            "memory": 32,
            "command": ["sh", "-c", SCRIPT],
            "mountPoints": [{"sourceVolume": "shared", "containerPath": "/shared"}],
        }
        volume = {"name": "shared", "host": {"sourcePath": str(self.shared)}}
        self.ecs.register_task_definition(
            family="app", networkMode="none", containerDefinitions=[container], volumes=[volume]
        )

    def run(self, name: str) -> str:
        overrides = {
            "containerOverrides": [{"name": "main", "environment": [{"name": "NAME", "value": name}]}]
        }
        return str(self.ecs.run_task(taskDefinition="app", overrides=overrides)["tasks"][0]["taskArn"])

    def task(self, arn: str) -> Any:
        return self.ecs.describe_tasks(tasks=[arn])["tasks"][0]

    def wait_for_status(self, arn: str, status: str) -> Any:
        wait_for(f"a task to be {status}", lambda: self.task(arn)["lastStatus"] == status)
        return self.task(arn)


def exit_code(task: Any) -> int:
    return int(task["containers"][0]["exitCode"])


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_tasks_end_with_the_engine_and_a_service_replaces_its_own(
    engine: Engine, start: Callable[..., Stowline], busybox: str, how: signal.Signals
) -> None:
    engine.start(live_restore=False)
    node = Node(start("server"), engine, busybox)
    node.ecs.create_service(serviceName="web", taskDefinition="app", desiredCount=1)
    (served,) = wait_for("the service's task", lambda: node.ecs.list_tasks(serviceName="web")["taskArns"])
    before = [node.wait_for_status(arn, "RUNNING") for arn in (served, node.run("alone"))]

    engine.stop(how)
    engine.start(live_restore=False)

    for task in before:
        ended, truth = node.wait_for_status(task["taskArn"], "STOPPED"), engine.state(task)
        assert ended["stopCode"] == "EssentialContainerExited"
        assert (truth["Running"], truth["ExitCode"]) == (False, exit_code(ended))
    (successor,) = wait_for("a replacement", lambda: node.ecs.list_tasks(serviceName="web")["taskArns"])
    assert engine.state(node.wait_for_status(successor, "RUNNING"))["Running"]
    assert len(engine.host.run("docker", "ps", "--quiet").split()) == 1


def test_with_live_restore_tasks_run_on_and_what_happened_meanwhile_is_caught_up(
    engine: Engine, start: Callable[..., Stowline], busybox: str
) -> None:
    engine.start(live_restore=True)
    node = Node(start("server"), engine, busybox)
    arns = [node.run(name) for name in ("stays", "exits", "is-stopped")]
    stays, exits, is_stopped = [node.wait_for_status(arn, "RUNNING") for arn in arns]
    before, exiting = engine.state(stays), Path(f"/proc/{engine.state(exits)['Pid']}")

    engine.stop(signal.SIGTERM)
    (node.shared / "exits.exit").touch()
    wait_for("the container to exit unseen", lambda: not exiting.exists())
    node.ecs.stop_task(task=is_stopped["taskArn"])
    node.wait_for_status(is_stopped["taskArn"], "STOPPING")
    late = node.run("late")
    assert node.task(exits["taskArn"])["lastStatus"] == "RUNNING", (
        "nothing is guessed while the engine is away"
    )
    engine.start(live_restore=True)

    assert exit_code(node.wait_for_status(exits["taskArn"], "STOPPED")) == 7
    assert exit_code(node.wait_for_status(is_stopped["taskArn"], "STOPPED")) == 5
    assert engine.state(node.wait_for_status(late, "RUNNING"))["Running"]
    assert engine.state(stays) == before
    assert node.task(stays["taskArn"])["containers"] == stays["containers"]
    # The container that stayed is still watched.
    (node.shared / "stays.exit").touch()
    assert exit_code(node.wait_for_status(stays["taskArn"], "STOPPED")) == 7
