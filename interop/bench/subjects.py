"""Launches the same containers on each orchestrator, and alternates between the orchestrators."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any, TypeVar

from docker import types

from bench import nomad
from bench.engine import LABEL, Engine
from bench.figures import Options
from harness import BUSYBOX, Stowline, wait_for

IDLE = ["sh", "-c", "trap exit TERM; sleep 600 & wait"]
MEMORY_MIB = 32
BARE_CLIENTS = 8
RUN_TASK_LIMIT = 10
SETTLE_SECONDS = 1
T = TypeVar("T")

# Given a tag and a count, a launcher prepares all that it can, and yields a function that sends the request.
# Leaving its context stops the containers.
Launcher = Callable[[str, int], AbstractContextManager[Callable[[], object]]]


def take_turns(options: Options, rounds: int, turns: Mapping[str, Callable[[str], T]]) -> dict[str, list[T]]:
    """Runs every subject in each round, beginning with another each time, so that noise hits all alike.

    A turn is given a fresh tag. At full size a first round warms each subject, and is not counted.
    """
    names, first = list(turns), 0 if options.tiny else -1
    samples: dict[str, list[T]] = {name: [] for name in names}
    for number in range(first, options.repeats(rounds)):
        shift = number % len(names)
        for name in names[shift:] + names[:shift]:
            sample = turns[name](f"r{time.monotonic_ns()}")
            if number >= 0:
                samples[name].append(sample)
            time.sleep(0 if options.tiny else SETTLE_SECONDS)
    return samples


def bare_start(engine: Engine, tag: str, command: list[str]) -> Any:
    limits = engine.api.create_host_config(mem_limit=MEMORY_MIB << 20)
    container = engine.api.create_container(BUSYBOX, command, labels={LABEL: tag}, host_config=limits)
    engine.api.start(container)
    return container


@contextmanager
def bare(engine: Engine, tag: str, count: int) -> Iterator[Callable[[], object]]:
    with ThreadPoolExecutor(BARE_CLIENTS) as pool:
        yield lambda: list(pool.map(lambda _: bare_start(engine, tag, IDLE), range(count)))
        list(pool.map(engine.api.kill, engine.containers(tag)))


@contextmanager
def swarm(engine: Engine) -> Iterator[Launcher]:
    image = engine.api.inspect_image(BUSYBOX)["Id"]  # An id is never pulled.

    @contextmanager
    def launch(tag: str, count: int) -> Iterator[Callable[[], object]]:
        container = types.ContainerSpec(image, IDLE, labels={LABEL: tag})
        task = types.TaskTemplate(container, resources=types.Resources(mem_limit=MEMORY_MIB << 20))
        yield partial(engine.api.create_service, task, tag, mode=types.ServiceMode("replicated", count))
        engine.api.remove_service(tag)

    engine.api.init_swarm(advertise_addr="127.0.0.1", listen_addr="127.0.0.1:2377")
    wait_for("Swarm's node", lambda: any(node["Status"]["State"] == "ready" for node in engine.api.nodes()))
    yield launch


@contextmanager
def nomad_development(options: Options) -> Iterator[nomad.Nomad]:
    """Starts `nomad agent -dev`, and yields it once its node is ready."""
    keep_images = options.home / "docker.hcl"
    keep_images.write_text('plugin "docker" { config { gc { image = false } } }')
    with nomad.agent(options, {}, "-dev", f"-config={keep_images}") as agent:
        agent.wait("a node", lambda: any(node["Status"] == "ready" for node in agent.call("nodes")), 0.01)
        yield agent


@contextmanager
def by_nomad(agent: nomad.Nomad, tag: str, count: int) -> Iterator[Callable[[], object]]:
    config = {"command": IDLE[0], "args": IDLE[1:], "labels": [{LABEL: tag}]}
    yield partial(agent.call, "jobs", nomad.job(tag, count, config, 10, MEMORY_MIB))
    agent.call(f"job/{tag}/scale", {"Count": 0, "Target": {"Group": "app"}})


@contextmanager
def stowline_up(options: Options) -> Iterator[Stowline]:
    with closing(Stowline(options.home)) as stowline:
        stowline.start("up", "--log-level", "warn")
        yield stowline


def container(tag: str, name: str, command: list[str], **more: Any) -> dict[str, Any]:
    plain = {"name": name, "image": BUSYBOX, "command": command, "memory": MEMORY_MIB}
    return plain | {"dockerLabels": {LABEL: tag}} | more


@contextmanager
def tasks(
    stowline: Stowline, tag: str, count: int, containers: list[dict[str, Any]], **more: Any
) -> Iterator[Callable[[], object]]:
    def run() -> None:
        for begun in range(0, count, RUN_TASK_LIMIT):
            reply = ecs.run_task(taskDefinition=tag, count=min(RUN_TASK_LIMIT, count - begun))
            if reply["failures"]:
                raise RuntimeError(f"RunTask failed: {reply['failures']}")
            arns.extend(task["taskArn"] for task in reply["tasks"])

    ecs = stowline.ecs
    arns: list[str] = []
    ecs.register_task_definition(family=tag, containerDefinitions=containers, **more)
    yield run
    for arn in arns:
        ecs.stop_task(task=arn)
    ecs.get_waiter("tasks_stopped").wait(tasks=arns, WaiterConfig={"Delay": 0.2, "MaxAttempts": 900})


def by_stowline(stowline: Stowline, tag: str, count: int) -> AbstractContextManager[Callable[[], object]]:
    return tasks(stowline, tag, count, [container(tag, "app", IDLE)])
