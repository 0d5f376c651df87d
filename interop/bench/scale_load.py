"""The latency of everyday requests while a large service is deployed."""

import itertools
import random
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bench.scale_client import Signed
from bench.scale_cluster import SimulatedCluster, definition, until

PACE_SECONDS = 0.02


def percentile(samples: list[float], share: float) -> float:
    return sorted(samples)[min(int(len(samples) * share), len(samples) - 1)]


def probe(cluster: SimulatedCluster, request: Callable[[], Signed], done: threading.Event) -> list[float]:
    """Returns the milliseconds from when each request was due, so a stall counts for those that it delays."""
    latencies = []
    due = time.monotonic() + PACE_SECONDS
    while not done.is_set():
        signed = request()
        time.sleep(max(due - time.monotonic(), 0))
        cluster.client.send(signed)
        latencies.append((time.monotonic() - due) * 1000)
        due += PACE_SECONDS
    return latencies


def deploy(cluster: SimulatedCluster, operation: str, **members: object) -> None:
    def is_done() -> bool:
        deployments = cluster.client.call("DescribeServices", services=["large"])["services"][0][
            "deployments"
        ]
        return [deployment["rolloutState"] for deployment in deployments] == ["COMPLETED"]

    cluster.client.call("RegisterTaskDefinition", **definition("large"))
    cluster.client.call(operation, taskDefinition="large", **members)
    until("the deployment", is_done, 0.25)


def during_deployment(cluster: SimulatedCluster, services: int, size: int) -> dict[str, list[float]]:
    """Replaces every task of a service of `size`, under 50 requests a second of each kind."""
    client, rng = cluster.client, random.Random(1)
    names = [f"job-{rng.randrange(services)}" for _ in range(50)]
    arns = [arn for name in names for arn in client.call("ListTasks", serviceName=name)["taskArns"]]
    filters = itertools.cycle(
        [key, name] for name in names for key in ("serviceName", "family", "startedBy", "")
    )

    def listing() -> Signed:
        key, name = next(filters)
        return client.sign("ListTasks", **({key: name} if key else {}))

    requests: dict[str, Callable[[], Signed]] = {
        "DescribeTasks": lambda: client.sign("DescribeTasks", tasks=rng.choices(arns, k=100)),
        "ListTasks": listing,
        "RunTask": lambda: client.sign("RunTask", taskDefinition="job-0", clientToken=str(uuid.uuid4())),
    }
    deploy(cluster, "CreateService", serviceName="large", desiredCount=size)
    done = threading.Event()
    with ThreadPoolExecutor(len(requests)) as pool:
        probes = {name: pool.submit(probe, cluster, request, done) for name, request in requests.items()}
        try:
            deploy(cluster, "UpdateService", service="large")
        finally:
            done.set()
        return {name: latencies.result() for name, latencies in probes.items()}
