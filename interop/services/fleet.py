"""Nodes and services, as the tests of this suite set them up and look at them."""

import json
from typing import Any

from harness import QUICK_WAITER, Stowline, wait_for

# These flags suit tests in which nothing follows the feeds.
NO_DELAYS = ("--settle-time", "0s", "--deactivation-delay", "0s")


def simulate(stowline: Stowline, count: int, cluster: str = "default") -> None:
    fleet = stowline.home / "fleet.json"
    fleet.write_text(json.dumps([{"count": count, "cpu": 4096, "memory": 8192}]))
    stowline.spawn("simulate", str(fleet), "--server", stowline.url, "--token", stowline.token(cluster))
    wait_for("the simulated nodes", lambda: len(stowline.instances(cluster)) == count)


def service(stowline: Stowline, name: str, cluster: str = "default") -> Any:
    return stowline.ecs.describe_services(cluster=cluster, services=[name], include=["TAGS"])["services"][0]


def tasks(stowline: Stowline, cluster: str = "default", **query: str) -> list[Any]:
    arns = stowline.ecs.list_tasks(cluster=cluster, **query)["taskArns"]
    return list(stowline.ecs.describe_tasks(cluster=cluster, tasks=arns)["tasks"]) if arns else []


def wait_until_stable(stowline: Stowline, *names: str) -> None:
    stowline.ecs.get_waiter("services_stable").wait(services=names, WaiterConfig=QUICK_WAITER)
