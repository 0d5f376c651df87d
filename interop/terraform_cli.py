"""Runs Terraform offline, with the AWS provider pointed at one test server."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from harness import Stowline, docker
from services.fleet import service, tasks

HERE = Path(__file__).resolve().parent
PREFIX = Path(os.environ["STOWLINE_TEST_TERRAFORM_PREFIX"])
WAIT_CALLS = {"ListServiceDeployments", "DescribeServiceDeployments"}


class Terraform:
    """A working copy of the configuration in the folder `name` of `interop`."""

    def __init__(self, stowline: Stowline, name: str) -> None:
        self.stowline = stowline
        self.directory = stowline.home / name
        shutil.copytree(HERE / name, self.directory)
        shutil.copy(HERE / "services/terraform/provider.tf", self.directory)
        (provider,) = PREFIX.glob("plugins/**/terraform-provider-aws_*")
        # Through a mirror, Terraform would hash the provider's 1.3 GB in every run.
        override = f'dev_overrides {{ "hashicorp/aws" = "{provider.parent}" }}'
        settings = stowline.home / "terraformrc"
        settings.write_text(f"provider_installation {{\n  {override}\n}}\n")
        self.log = stowline.home / "provider.log"
        self.environment = stowline.environment | {
            "CHECKPOINT_DISABLE": "1",
            # The provider builds every AWS schema at each start, and collects less garbage this way.
            "GOGC": "800",
            "TF_CLI_CONFIG_FILE": str(settings),
            "TF_LOG_PATH": str(self.log),
            "TF_LOG_PROVIDER": "debug",
            "TF_LOG_SDK": "off",
            "TF_VAR_endpoint": stowline.url,
        }

    def run(self, *arguments: str) -> set[str]:
        """Runs Terraform, and returns the names of the operations that the provider called."""
        self.log.write_text("")
        command = [str(PREFIX / "bin/terraform"), *arguments, "-no-color", "-input=false"]
        done = subprocess.run(
            command, cwd=self.directory, env=self.environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return set(re.findall(r"rpc\.method=\W?[\w ]+/(\w+)", self.log.read_text()))

    def apply_and_plan_nothing(self, *variables: str) -> set[str]:
        called = self.run("apply", "-auto-approve", *variables)
        self.run("plan", "-detailed-exitcode", *variables)
        return called

    def destroy(self, cluster: str, *variables: str) -> None:
        """Destroys everything in one run, as the provider retries DeleteCluster while there are instances."""
        stowline, ecs = self.stowline, self.stowline.ecs
        names = ecs.list_services(cluster=cluster)["serviceArns"]

        def services_are_gone() -> bool:
            return destroyed.done() or all(
                service(stowline, name, cluster)["status"] == "INACTIVE" for name in names
            )

        with ThreadPoolExecutor() as pool:
            destroyed = pool.submit(self.run, "destroy", "-auto-approve", *variables)
            # Terraform's own time limit ends this, since the provider alone can take minutes to start.
            while not services_are_gone():
                wait([destroyed], timeout=0.2)
            for arn in [] if destroyed.done() else stowline.instances(cluster):
                ecs.deregister_container_instance(cluster=cluster, containerInstance=arn)
            destroyed.result()
        assert ecs.describe_clusters(clusters=[cluster])["clusters"][0]["status"] == "INACTIVE"
        assert ecs.list_task_definitions()["taskDefinitionArns"] == []
        assert stowline.client("ssm").describe_parameters()["Parameters"] == []
        assert stowline.client("logs").describe_log_groups()["logGroups"] == []


def web_containers(running: list[Any], release: int, count: int) -> set[str]:
    assert [(task["lastStatus"], task["healthStatus"]) for task in running] == [
        ("RUNNING", "HEALTHY")
    ] * count
    found = {
        container["runtimeId"]
        for task in running
        for container in task["containers"]
        if container["name"] == "web"
    }
    printed = [docker("exec", container, "sh", "-c", "echo $RELEASE $DB_PASSWORD") for container in found]
    assert printed == [f"{release} not-a-secret\n"] * count
    return found


def apply_update_and_destroy(stowline: Stowline, *variables: str) -> list[Any]:
    """Applies, updates and destroys `services/terraform`, with its extras, on two real nodes.

    Returns the tasks as they were after the update.
    """
    for name in ("one", "two"):
        stowline.agent(name, "demo")
    terraform = Terraform(stowline, "services/terraform")

    variables = ("-var=extras=true", *variables)
    called = terraform.apply_and_plan_nothing(*variables)
    assert called >= WAIT_CALLS | {"GetCallerIdentity", "CreateService", "CreateLogGroup", "PutParameter"}
    first = web_containers(tasks(stowline, "demo", serviceName="web"), release=1, count=2)

    update = (*variables, "-var=release=2", "-var=replicas=3")
    assert terraform.apply_and_plan_nothing(*update) >= WAIT_CALLS | {"UpdateService"}
    running = tasks(stowline, "demo", serviceName="web")
    second = web_containers(running, release=2, count=3)

    terraform.destroy("demo", *update)
    assert not set(docker("ps", "--quiet", "--no-trunc").split()) & (first | second)
    return running
