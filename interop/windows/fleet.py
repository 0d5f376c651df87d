"""A Linux server, the Windows nodes that join it, and their tasks."""

import subprocess
from pathlib import Path
from typing import Any

from harness import Stowline, wait_for
from windows.wine import EXE, Wine, windows_path

Json = dict[str, Any]


def container(name: str, image: str, *command: str, **fields: Any) -> Json:
    return {"name": name, "image": f"stowline://{image}", "memory": 16, "command": command} | fields


class Fleet:
    def __init__(self, server: Stowline, wine: Wine) -> None:
        self.server, self.wine, self.ecs = server, wine, server.ecs

    def log(self, name: str) -> Path:
        return self.server.home / f"{name}.log"

    def windows_agent(self, name: str, **variables: str) -> "subprocess.Popen[bytes]":
        """Starts an agent whose ec2InstanceId is `name`, and waits until it is connected."""
        flags = ["--server", self.server.url, "--token", self.server.token(), "--host-name", name]
        flags += ["--data-dir", windows_path(self.server.home / name), "--allow-host-processes"]
        process = self.wine.spawn(EXE, "agent", *flags, log=self.log(name), **variables)
        wait_for(f"agent {name}", lambda: process.poll() is not None or self.connected(name))
        assert process.poll() is None, self.log(name).read_text()
        return process

    def connected(self, name: str) -> bool:
        return bool(self.server.instances(filter=f"ec2InstanceId == {name} and agentConnected == true"))

    def node(self, name: str) -> Json:
        arns = self.server.instances(filter=f"ec2InstanceId == {name}")
        (node,) = self.ecs.describe_container_instances(containerInstances=arns)["containerInstances"]
        return dict(node)

    def attributes(self, name: str) -> Json:
        return {attribute["name"]: attribute.get("value") for attribute in self.node(name)["attributes"]}

    def run(self, *containers: Json, **fields: Any) -> str:
        self.ecs.register_task_definition(family="test", containerDefinitions=containers, **fields)
        reply = self.ecs.run_task(taskDefinition="test")
        assert not reply["failures"]
        return str(reply["tasks"][0]["taskArn"])

    def task(self, arn: str, **wanted: str) -> Json:
        """Waits until the task has these values, and fails at once if it stops without them."""

        def look() -> Json | None:
            (task,) = self.ecs.describe_tasks(tasks=[arn])["tasks"]
            if wanted.items() <= task.items():
                return dict(task)
            assert task["lastStatus"] != "STOPPED", task
            return None

        return wait_for(f"a task with {wanted}", look)

    def exit_codes(self, arn: str) -> Json:
        containers = self.task(arn, lastStatus="STOPPED")["containers"]
        return {container["name"]: container.get("exitCode") for container in containers}
