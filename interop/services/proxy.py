"""The recipe in examples/traefik, and requests through the Traefik that it starts."""

import json
import os
import socket
import subprocess
import threading
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import Any

from harness import BUSYBOX, ROOT, Stowline

RECIPE = ROOT / "examples/traefik"
TRAEFIK = os.environ["STOWLINE_TEST_TRAEFIK"]
MAX_REQUESTS = 6000
REQUEST_PAUSE_SECONDS = 0.03


def free_ports() -> tuple[int, int]:
    with socket.socket() as one, socket.socket() as other:
        one.bind(("127.0.0.1", 0))
        other.bind(("127.0.0.1", 0))
        return one.getsockname()[1], other.getsockname()[1]


class Traefik:
    """A Traefik that follows the server's feed, and ends when `stowline` is closed."""

    def __init__(self, stowline: Stowline) -> None:
        self.port, self.inside_port = free_ports()
        settings = {
            "FEED_TOKEN": stowline.run("feed", "token").strip(),
            "OUTSIDE": f"127.0.0.1:{self.port}",
            "INSIDE_PORT": str(self.inside_port),
            "TRAEFIK": TRAEFIK,
        }
        script = RECIPE / "run-traefik.sh"
        stowline.processes.append(subprocess.Popen(script, env=stowline.environment | settings))

    def definition(self, family: str, release: int = 1) -> Any:
        """Returns one of the recipe's definitions, with a local image and this Traefik's port."""
        text = (RECIPE / f"{family}.json").read_text().replace(":8081/", f":{self.inside_port}/")
        definition = json.loads(text)
        (container,) = definition["containerDefinitions"]
        container["image"] = BUSYBOX
        next(variable for variable in container["environment"] if variable["name"] == "RELEASE")["value"] = (
            str(release)
        )
        return definition

    def get(self, host: str, **headers: str) -> str:
        """Returns the page, or else what went wrong."""
        try:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=20)) as connection:
                connection.request("GET", "/", headers={"Host": host} | headers)
                reply = connection.getresponse()
                return reply.read().decode().strip() if reply.status == 200 else f"status {reply.status}"
        except (OSError, HTTPException) as error:
            return repr(error)


class Stream:
    """Sends requests, one after another and with no retry, for as long as the `with` block lasts."""

    def __init__(self, traefik: Traefik, host: str) -> None:
        self.replies: list[str] = []
        self.over = threading.Event()
        self.thread = threading.Thread(target=self.send, args=(traefik, host))

    def send(self, traefik: Traefik, host: str) -> None:
        while len(self.replies) < MAX_REQUESTS and not self.over.wait(REQUEST_PAUSE_SECONDS):
            self.replies.append(traefik.get(host))

    def failures(self, expected: set[str]) -> Counter[str]:
        return Counter(reply for reply in self.replies if reply not in expected)

    def __enter__(self) -> "Stream":
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.over.set()
        self.thread.join()
        assert len(self.replies) < MAX_REQUESTS, "the stream ended before what it was to watch"
