"""A million short tasks, to see that memory holds only what is live."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.figures import Figure, Goal, Options, Result
from bench.scale_cluster import CLIENTS, SimulatedCluster, definition, simulated_cluster, until

PER_REQUEST = 10
STAGES = 10


def stage(cluster: SimulatedCluster, tasks: int) -> None:
    request = cluster.client.sign("RunTask", taskDefinition="short", count=PER_REQUEST)

    def launch(_: int) -> None:
        # Parsing the reply would cost more than the server spends on writing it.
        if b'"failures":[]' not in cluster.client.send(request):
            raise RuntimeError("a short task found no node")

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(launch, range(tasks // PER_REQUEST)))
    cluster.client.disconnect()
    until("the tasks to end", lambda: cluster.counts() == (0, 0), 0.02)


def run(options: Options) -> list[Result]:
    nodes, total = options.size(1000, 30), options.size(1_000_000, 200)
    early, late = (Figure("Stowline", f"memory after {n:,}", "MiB", []) for n in (total // STAGES, total))
    rate = Figure("Stowline", "run and stopped", "tasks/s", [])
    disk = Figure("Stowline", "store, for each stopped task", "bytes", [])
    for _ in range(options.repeats(1)):
        with simulated_cluster(options, nodes, "--task-time", "100ms") as cluster:
            cluster.client.call("RegisterTaskDefinition", **definition("short"))
            memory, start = [], time.monotonic()
            for _ in range(STAGES):
                stage(cluster, total // STAGES)
                memory.append(cluster.memory_mib())
            rate.samples.append(total / (time.monotonic() - start))
            if cluster.stored("SELECT count(ended_at) FROM tasks") != total:
                raise RuntimeError("the store lacks some of the stopped tasks")
            disk.samples.append(Path(cluster.stowline.data_dir, "stowline.db").stat().st_size / total)
            early.samples.append(memory[0])
            late.samples.append(memory[-1])
    goal = Goal("memory at the end, times that after a tenth", late.median / early.median, at_most=1.2)
    return [Result(f"{total:,} short tasks on {nodes:,} simulated nodes", [early, late, rate, disk], [goal])]
