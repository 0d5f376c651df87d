"""10,000 nodes and 500,000 tasks: what they cost, how the API answers, and a restart."""

import time
from collections import defaultdict

from bench.figures import Figure, Goal, Options, Result
from bench.scale_client import Refused
from bench.scale_cluster import SimulatedCluster, simulated_cluster, until
from bench.scale_load import during_deployment, percentile

TASKS_PER_NODE = 50
Measures = dict[tuple[str, str], float]


def fill(cluster: SimulatedCluster, services: int, count: int) -> Measures:
    seconds, tasks = cluster.fill(services, count).running, services * count
    return {
        ("until all are RUNNING", "s"): seconds,
        ("time per task", "µs"): seconds / tasks * 1e6,
        ("memory per task", "bytes"): cluster.peak_mib() * 2**20 / tasks,
    }


def idle(cluster: SimulatedCluster, options: Options, services: int) -> Measures:
    def is_steady() -> bool:
        (service,) = cluster.client.call("DescribeServices", services=[f"job-{services - 1}"])["services"]
        return bool(service["deployments"][0]["rolloutState"] == "COMPLETED")

    until("the services to settle", is_steady, 0.5)
    cluster.client.disconnect()
    before, start = cluster.cpu_seconds(), time.monotonic()
    # The sleep covers two whole rounds of heartbeats.
    time.sleep(20 if not options.tiny else 0.2)
    share = (cluster.cpu_seconds() - before) / (time.monotonic() - start)
    return {("idle CPU", "% of a core"): share * 100, ("idle memory", "MiB"): cluster.memory_mib()}


def restart(cluster: SimulatedCluster) -> Measures:
    def runs_a_task() -> bool:
        try:
            return bool(cluster.client.call("RunTask", taskDefinition="job-0")["tasks"])
        except (OSError, Refused):
            return False

    def are_all_back() -> bool:
        away = cluster.client.call("ListContainerInstances", filter="agentConnected == false", maxResults=1)
        return not away["containerInstanceArns"]

    until("every task to run", lambda: cluster.counts()[0] == 0, 0.1)
    running, stored = cluster.counts()[1], cluster.stored("SELECT count(*) FROM tasks")
    start = time.monotonic()
    cluster.kill_and_start()
    until("a task to be placed", runs_a_task, 0.05)
    served = time.monotonic() - start
    until("all agents", are_all_back, 0.25)
    back = time.monotonic() - start
    until("every task to run", lambda: cluster.counts() == (0, running + 1), 0.1)
    return {
        ("restart: first committed RunTask", "s"): served,
        ("restart: all agents back", "s"): back,
        ("restart: tasks replaced", "tasks"): cluster.stored("SELECT count(*) FROM tasks") - stored - 1,
    }


def operate(cluster: SimulatedCluster, options: Options, services: int) -> Measures:
    measures = idle(cluster, options, services)
    for name, latencies in during_deployment(cluster, services, options.size(5000, 20)).items():
        measures[f"{name} median", "ms"] = percentile(latencies, 0.5)
        measures[f"{name} p99", "ms"] = percentile(latencies, 0.99)
        # Most of a deployment is its settle time, in which a percentile can hide a stall.
        measures[f"{name} slowest", "ms"] = max(latencies)
    peak = cluster.peak_mib()
    measures |= restart(cluster)
    return measures | {("peak memory, restart included", "MiB"): max(peak, cluster.peak_mib())}


def run(options: Options) -> list[Result]:
    small, large, count = options.size(1000, 30), options.size(10_000, 60), options.size(100, 50)
    samples: dict[tuple[int, str, str], list[float]] = defaultdict(list)
    for _ in range(options.repeats(3)):
        for nodes in (small, large):
            services = nodes * TASKS_PER_NODE // count
            with simulated_cluster(options, nodes) as cluster:
                measures = fill(cluster, services, count)
                if nodes == large:
                    measures |= operate(cluster, options, services)
            for (measure, unit), value in measures.items():
                samples[nodes, measure, unit].append(value)
    figures = {
        (nodes, measure): Figure(f"{nodes:,} nodes", measure, unit, values)
        for (nodes, measure, unit), values in samples.items()
    }

    def at_most(measure: str, limit: float, floor: bool = False) -> Goal:
        figure = figures[large, measure]
        value = max(figure.samples) if floor else figure.median  # A floor must hold in every round.
        return Goal(f"{measure}, {figure.unit}", value, at_most=limit, floor=floor)

    def growth(measure: str) -> Goal:
        ratio = figures[large, measure].median / figures[small, measure].median
        return Goal(f"{measure}, times that at {small:,} nodes", ratio, at_most=1.5)

    goals = [
        at_most("peak memory, restart included", 2048, floor=True),
        at_most("peak memory, restart included", 1024),
        at_most("idle CPU", 5),
        growth("time per task"),
        growth("memory per task"),
        *(at_most(f"{name} p99", 50) for name in ("DescribeTasks", "ListTasks", "RunTask")),
        at_most("restart: first committed RunTask", 10),
        at_most("restart: all agents back", 60),
        Goal(
            "restart: most tasks replaced", max(figures[large, "restart: tasks replaced"].samples), at_most=0
        ),
    ]
    work = f"{large:,} simulated nodes with {large * TASKS_PER_NODE:,} running tasks"
    return [Result(work, list(figures.values()), goals)]
