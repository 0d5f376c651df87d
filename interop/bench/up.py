"""A server and its node in one process, on an empty directory: how soon it is ready, and how small."""

import http.client
import json
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from bench import subjects
from bench.engine import Engine
from bench.figures import Figure, Goal, Options, Result, memory_mib
from harness import DEADLINE_SECONDS, PROGRAM

POLL_SECONDS = 0.01


def has_node(data: Path) -> bool:
    """Asks with a request signed by hand, as making a boto3 client takes longer than the timed start."""
    endpoint = json.loads((data / "endpoint.json").read_text())
    key = json.loads((data / "admin-key.json").read_text())
    target = "AmazonEC2ContainerServiceV20141113.ListContainerInstances"
    headers = {"Content-Type": "application/x-amz-json-1.1", "X-Amz-Target": target}
    body = json.dumps({"status": "ACTIVE", "filter": "agentConnected == true"})
    request = AWSRequest("POST", f"{endpoint['url']}/", headers, body)
    credentials = Credentials(key["accessKeyId"], key["secretAccessKey"])
    SigV4Auth(credentials, "ecs", endpoint["region"]).add_auth(request)
    with closing(http.client.HTTPConnection(endpoint["address"], timeout=DEADLINE_SECONDS)) as connection:
        connection.request("POST", "/", body, dict(request.headers))
        return bool(json.load(connection.getresponse())["containerInstanceArns"])


def row(options: Options, _: Engine) -> list[Result]:
    def idle_mib(process: "subprocess.Popen[bytes]") -> float:
        time.sleep(options.size(5, 0))
        return memory_mib(process.pid, "VmRSS")

    def stowline(tag: str) -> tuple[float, float]:
        data, began = options.home / tag, time.monotonic()
        command = [PROGRAM, "up", "--data-dir", str(data), "--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            try:
                while process.poll() is None and time.monotonic() < began + DEADLINE_SECONDS:
                    with suppress(FileNotFoundError):
                        if has_node(data):
                            return time.monotonic() - began, idle_mib(process)
                    time.sleep(POLL_SECONDS)
            finally:
                process.terminate()
            raise RuntimeError(f"`stowline up` was never ready:\n{process.communicate()[1].decode()}")

    def nomad(_: str) -> tuple[float, float]:
        with subjects.nomad_development(options) as agent:
            return time.monotonic() - agent.began, idle_mib(agent.process)

    samples = subjects.take_turns(options, 5, {"Stowline": stowline, "Nomad": nomad})
    ready = [
        Figure(name, "ready after", "s", [sample[0] for sample in taken]) for name, taken in samples.items()
    ]
    memory = [
        Figure(name, "idle memory", "MiB", [sample[1] for sample in taken]) for name, taken in samples.items()
    ]
    goals = [
        Goal("Time until ready, times Nomad", ready[0].median / ready[1].median, at_most=0.1),
        Goal("Idle memory, times Nomad", memory[0].median / memory[1].median, at_most=0.25),
    ]
    return [Result("`stowline up` beside `nomad agent -dev`", ready + memory, goals)]
