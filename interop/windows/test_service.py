"""The agent under the service manager."""

import json
import socket

import pytest

from harness import wait_for
from windows.fleet import container
from windows.wine import EXE, Wine, processes_with, unique_seconds, windows_path

NAME = "StowlineAgent"


class Service:
    def __init__(self, fleet):
        self.wine, self.data_dir = fleet.wine, fleet.server.home / "node"
        self.config = fleet.server.home / "agent.toml"
        self.settings = {
            "server": fleet.server.url,
            "token": fleet.server.token(),
            "data-dir": windows_path(self.data_dir),
            "allow-host-processes": True,
        }
        command = f'"{EXE}" agent --config "{windows_path(self.config)}" --service'
        self.wine.run("sc", "create", NAME, "binpath=", command)

    def start(self, **changes):
        settings = self.settings | changes
        self.config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
        self.wine.run("sc", "start", NAME, check=False)

    def await_exit(self):
        wait_for("the service's end", lambda: not processes_with(windows_path(self.config)))

    def codes(self):
        """Returns the Windows exit code and the service's own, if it has reported a stop."""
        lines = self.wine.run("sc", "query", NAME).stdout.splitlines()
        status = {name.strip(): value.split() for name, _, value in (line.partition(":") for line in lines)}
        if "STOPPED" in status["STATE"]:
            return int(status["WIN32_EXIT_CODE"][0]), int(status["SERVICE_EXIT_CODE"][0])
        return None

    def log(self):
        return (self.data_dir / "agent.log").read_text()


@pytest.fixture
def wine(tmp_path):
    """Yields a prefix for each test, since Wine never notices that a service has crashed."""
    machine = Wine(tmp_path)
    yield machine
    machine.close()


@pytest.fixture
def service(fleet):
    return Service(fleet)


def test_it_joins_runs_a_task_and_stops_when_told(fleet, service):
    name = socket.gethostname().split(".")[0]
    service.start()
    fleet.wine.run(EXE, "bootstrap", "verify", "--data-dir", windows_path(service.data_dir))
    assert fleet.connected(name)
    mark = unique_seconds()
    fleet.run(container("app", "toolbox", "sleep", mark))
    wait_for("the task's process", lambda: processes_with(mark))
    fleet.wine.run("sc", "stop", NAME)
    service.await_exit()
    assert service.codes() == (0, 0)
    wait_for("the task's end", lambda: not processes_with(mark))
    assert "INFO stopped as the service manager asked" in service.log() and "\x1b" not in service.log()
    assert service.data_dir.stat().st_mode & 0o007 == 0


@pytest.mark.parametrize(
    ("changes", "words"), [({"cluster": "another"}, "refused"), ({"memory": "plenty"}, "`memory` cannot be")]
)
def test_a_permanent_fault_is_an_orderly_stop_with_code_78(service, changes, words):
    service.start(**changes)
    service.await_exit()
    service_specific = 1066
    assert service.codes() == (service_specific, 78)
    assert words in service.log()


def test_a_transient_fault_looks_like_a_crash(fleet, service):
    fleet.windows_agent("node")
    service.start()
    service.await_exit()
    assert service.codes() is None
    assert "another agent is using" in service.log()
