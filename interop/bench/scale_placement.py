"""200 services of 100 tasks on 1,000 mixed nodes, beside Nomad and beside SQLite alone."""

import sqlite3
import tempfile
import time
from contextlib import closing

from bench import nomad
from bench.figures import Figure, Goal, Options, Result
from bench.scale_cluster import simulated_cluster

ROWS_PER_COMMIT = 2000


def raw_inserts(options: Options, rows: int, row_bytes: int) -> float:
    """Returns the rows a second that one table with no index takes, at the store's durability."""
    with tempfile.TemporaryDirectory(dir=options.home) as home, closing(sqlite3.connect(f"{home}/db")) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE tasks (key INTEGER PRIMARY KEY, body TEXT NOT NULL)"
        )
        batches = [
            [(key, "x" * row_bytes) for key in range(first, min(first + ROWS_PER_COMMIT, rows))]
            for first in range(0, rows, ROWS_PER_COMMIT)
        ]
        start = time.monotonic()
        for batch in batches:
            db.executemany("INSERT INTO tasks VALUES (?, ?)", batch)
            db.commit()
        return rows / (time.monotonic() - start)


def run(options: Options) -> list[Result]:
    nodes, services, count = options.size(1000, 30), options.size(200, 10), options.size(100, 3)
    total = services * count
    placed, running, peak = (
        Figure("Stowline", "placed and committed", "tasks/s", []),
        Figure("Stowline", "reported RUNNING", "tasks/s", []),
        Figure("Stowline", "peak memory", "MiB", []),
    )
    peer, peer_peak = Figure("Nomad", placed.measure, "tasks/s", []), Figure("Nomad", peak.measure, "MiB", [])
    raw = Figure("SQLite alone", "rows of that size", "rows/s", [])
    for _ in range(options.repeats(3)):
        with simulated_cluster(options, nodes) as cluster:
            filled = cluster.fill(services, count)
            placed.samples.append(total / filled.placed)
            running.samples.append(total / filled.running)
            peak.samples.append(cluster.peak_mib())
            row_bytes = round(cluster.stored("SELECT avg(length(body)) FROM tasks"))
        raw.samples.append(raw_inserts(options, total, row_bytes))
        rate, mib = nomad.placement(options, nodes, services, count)
        peer.samples.append(rate)
        peer_peak.samples.append(mib)
    ratio = placed.median / peer.median
    goals = [
        Goal("rate, times Nomad's", ratio, at_least=20, floor=True),
        Goal("rate, times Nomad's", ratio, at_least=50),
        Goal("memory, times Nomad's", peak.median / peer_peak.median, at_most=0.2),
        Goal("rate, as a share of SQLite's alone", placed.median / raw.median),
        Goal(
            "rate until RUNNING, as a share of the placement rate",
            running.median / placed.median,
            at_least=0.334,
        ),
    ]
    work = f"{services} services of {count} tasks on {nodes:,} simulated nodes"
    return [Result(work, [placed, peer, raw, running, peak, peer_peak], goals)]
