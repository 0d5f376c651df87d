"""Terraform's capacity provider, on a group whose nodes the local driver starts."""

import json

from harness import docker, wait_for
from services.fleet import NO_DELAYS, tasks
from terraform_cli import Terraform

RACK = {
    "name": "rack",
    "cluster": "demo",
    "os": "linux",
    "maximum": 4,
    "node": {"cpu": 1024, "memory": 1024, "imagePullBehavior": "prefer-cached"},
    "driver": {"name": "local"},
}
VARIABLES = ("-var=capacity_provider=true",)


def test_a_service_gets_its_nodes_from_the_group_and_they_go_with_it(start, busybox):
    stowline = start("server", "--driver", "local", *NO_DELAYS)
    (stowline.home / "rack.json").write_text(json.dumps(RACK))
    stowline.run("group", "apply", str(stowline.home / "rack.json"))
    terraform = Terraform(stowline, "services/terraform")
    try:
        called = terraform.apply_and_plan_nothing(*VARIABLES)
        assert called >= {"CreateCapacityProvider", "PutClusterCapacityProviders"}
        found = tasks(stowline, "demo", serviceName="web")
        assert [(task["lastStatus"], task["capacityProviderName"]) for task in found] == [
            ("RUNNING", "demo-rack")
        ] * 2
        machines = json.loads(stowline.run("group", "show", "rack", "--json"))["machines"]
        assert {task["containerInstanceArn"] for task in found} <= {
            machine["containerInstanceArn"] for machine in machines
        }

        terraform.run("destroy", "-auto-approve", *VARIABLES)
        assert stowline.ecs.describe_clusters(clusters=["demo"])["clusters"][0]["status"] == "INACTIVE"
        ours = {machine["id"] for machine in machines} | {
            container["runtimeId"] for task in found for container in task["containers"]
        }
        assert not ours & set(docker("ps", "--all", "--no-trunc", "--format", "{{.ID}} {{.Names}}").split())
    finally:
        if "rack" in stowline.run("group", "list"):
            stowline.run("group", "delete", "rack", "--force")
        wait_for("the group to go", lambda: "rack" not in stowline.run("group", "list"))
