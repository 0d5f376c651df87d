"""Docker's named pipe, with a scripted engine behind it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from harness import DEADLINE_SECONDS, wait_for
from windows.wine import EXE, compile_c, windows_path


class Engine(BaseHTTPRequestHandler):
    """An engine whose one container prints a line and exits with 5 as soon as it is started."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        engine, path = self.server, urlsplit(self.path).path.removeprefix("/v1.41")
        status, reply = 200, {}
        match self.command, path.strip("/").split("/"):
            case "GET", ["version"]:
                reply = {"Version": "25.0.0", "ApiVersion": "1.44", "Os": engine.os}
            case "GET", ["info"]:
                reply = {"NCPU": 4}
            case "GET", ["containers", "json"]:
                reply = []
            case "POST", ["containers", "create"]:
                engine.created = json.loads(body)
                status, reply = 201, {"Id": "one", "Warnings": []}
            case "POST", ["containers", _, "start"]:
                engine.state = {"StartedAt": "2025-01-01T00:00:00Z", "Running": False, "ExitCode": 5}
                engine.started.set()
            case "POST", ["containers", _, "wait"]:
                reply = {"StatusCode": 5}
            case "GET", ["containers", _, "json"]:
                status, reply = 200 if engine.created else 404, {"Id": "one", "State": engine.state}
            case "POST", ["containers", _, "attach"]:
                return self.attach()
        payload = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def attach(self):
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "tcp")
        self.end_headers()
        self.server.started.wait(DEADLINE_SECONDS)
        line = b"from the engine\r\n"
        self.wfile.write(b"\1\0\0\0" + len(line).to_bytes(4, "big") + line)
        self.close_connection = True

    do_GET = do_POST = do_DELETE = answer


@pytest.fixture
def engine(wine, tmp_path):
    relay, log = compile_c("pipe_relay", tmp_path), tmp_path / "relay.log"
    with ThreadingHTTPServer(("127.0.0.1", 0), Engine) as server:
        server.os, server.created, server.state = "windows", None, {}
        server.started = threading.Event()
        threading.Thread(target=server.serve_forever).start()
        try:
            wine.spawn(relay, r"\\.\pipe\docker_engine", str(server.server_port), log=log)
            wait_for("the pipe", lambda: "ready" in log.read_text())
            yield server
        finally:
            wine.end_spawned()
            server.shutdown()


def test_a_container_runs_over_the_usual_pipe(engine, wine, tmp_path):
    app = {"name": "app", "image": "nanoserver", "cpu": 1024, "memory": 64, "workingDirectory": "/app"}
    path = tmp_path / "task.json"
    path.write_text(json.dumps({"family": "test", "containerDefinitions": [app]}))
    done = wine.run(EXE, "run", "--quiet", windows_path(path), check=False)
    assert (done.stdout, done.returncode) == ("from the engine\n", 5), done.stderr
    assert engine.created["WorkingDir"] == r"C:\app"
    assert engine.created["HostConfig"] == {"CpuPercent": 25, "Memory": 256 << 20}


def test_an_engine_is_advertised_only_once_it_runs_windows_containers(engine, fleet):
    engine.os = "linux"
    fleet.windows_agent("node")
    assert "stowline.capability.docker" not in fleet.attributes("node")
    assert "runs linux containers, and this is a windows node" in fleet.log("node").read_text()
    engine.os = "windows"
    wait_for("the engine", lambda: "stowline.capability.docker" in fleet.attributes("node"))
    assert "com.amazonaws.ecs.capability.privileged-container" not in fleet.attributes("node")
