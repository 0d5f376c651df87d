"""Host processes on Windows: their command lines, their environment and their end."""

import json
import os
import signal

import pytest

from harness import wait_for
from windows.fleet import container
from windows.wine import EXE, compile_c, processes_with, unique_seconds, windows_path


@pytest.fixture
def run(wine, tmp_path):
    """Returns a function that runs one host process through `stowline run`."""

    def run_one(*command, **fields):
        path = tmp_path / "task.json"
        definition = {
            "family": "test",
            "containerDefinitions": [container("app", "host", *command, **fields)],
        }
        path.write_text(json.dumps(definition))
        return wine.run(EXE, "run", "--quiet", "--allow-host-processes", windows_path(path), check=False)

    return run_one


def in_background(mark):
    """Returns a cmd line that starts a process with a console of its own, which sees no Ctrl-C."""
    return f'start "" "{EXE}" toolbox sleep {mark}'


def test_arguments_arrive_as_written(run):
    words = ["two  spaces", 'a "quote"', "back\\slash\\", "%OS%", "a&b"]
    done = run(EXE, "toolbox", "echo", *words)
    assert (done.stdout, done.returncode) == (" ".join(words) + "\n", 0)


def test_a_line_for_cmd_keeps_its_quotes_and_sees_a_sane_environment(run, wine, monkeypatch):
    monkeypatch.setitem(wine.environment, "AGENTS_SECRET", "leaked")
    line = 'echo "a b"& echo problem>&2& set& exit 7'
    done = run("cmd", "/C", line, environment=[{"name": "pathext", "value": ".EXE"}])
    first, *rest = done.stdout.splitlines()
    variables = {name.upper(): value for name, _, value in (line.partition("=") for line in rest)}
    assert (first, done.returncode) == ('"a b"', 7)
    assert "problem" in done.stderr.splitlines()
    assert variables["SYSTEMROOT"].lower() == r"c:\windows"
    assert variables["PATHEXT"] == ".EXE"
    assert variables["TEMP"].endswith(r"\work")
    assert "AGENTS_SECRET" not in variables


def test_a_missing_program_is_named(run):
    done = run("no-such-program")
    assert done.returncode == 125 and "cannot run no-such-program" in done.stderr


def test_an_exit_code_keeps_all_its_bits(fleet):
    fleet.windows_agent("node")
    assert fleet.exit_codes(fleet.run(container("app", "host", "cmd", "/C", "exit 70000"))) == {"app": 70000}


def test_a_shell_health_check_runs_through_cmd(fleet):
    fleet.windows_agent("node")

    def checked(expected):
        check = {
            "command": ["CMD-SHELL", f'if not "%MOOD%"=="{expected}" exit 1'],
            "retries": 1,
            "interval": 5,
        }
        mood = [{"name": "MOOD", "value": "quite well"}]
        return fleet.run(container("app", "host", EXE, "toolbox", healthCheck=check, environment=mood))

    well, unwell = checked("quite well"), checked("poorly")
    fleet.task(well, healthStatus="HEALTHY")
    fleet.task(unwell, healthStatus="UNHEALTHY")
    # The toolbox exits 0 only on Ctrl-C; a kill gives 137.
    fleet.ecs.stop_task(task=well)
    assert fleet.exit_codes(well) == {"app": 0}


def test_a_tree_that_ignores_the_request_is_killed_whole(fleet, tmp_path):
    fleet.windows_agent("node")
    mark, stubborn = unique_seconds(), compile_c("stubborn", tmp_path)
    arn = fleet.run(container("app", "host", stubborn, f"cmd /C {in_background(mark)}", stopTimeout=2))
    wait_for("the orphaned grandchild", lambda: processes_with(mark))
    fleet.ecs.stop_task(task=arn)
    assert fleet.exit_codes(arn) == {"app": 137}
    wait_for("the tree's end", lambda: not processes_with(mark))


def test_nothing_outlives_the_first_process(fleet):
    fleet.windows_agent("node")
    mark, other = unique_seconds(), unique_seconds()
    line = f'{in_background(mark)} & "{EXE}" toolbox sleep {other} & exit 3'
    arn = fleet.run(container("app", "host", "cmd", "/C", line))
    wait_for("the child that stays", lambda: processes_with(mark))
    os.kill(wait_for("the child that cmd waits for", lambda: processes_with(other))[0], signal.SIGKILL)
    assert fleet.exit_codes(arn) == {"app": 3}
    wait_for("the tree's end", lambda: not processes_with(mark))


def test_a_killed_agent_takes_its_processes_along_and_reports_them(fleet):
    agent = fleet.windows_agent("node")
    node, mark = fleet.node("node")["containerInstanceArn"], unique_seconds()
    arn = fleet.run(
        container("app", "host", "cmd", "/C", f'{in_background(mark)} & "{EXE}" toolbox sleep {mark}')
    )
    fleet.task(arn, lastStatus="RUNNING")
    wait_for("both children", lambda: len(processes_with(mark)) == 2)
    agent.kill()
    wait_for("the tree's end", lambda: not processes_with(mark))
    wait_for("the link's end", lambda: not fleet.connected("node"))

    fleet.windows_agent("node")
    assert fleet.node("node")["containerInstanceArn"] == node
    assert fleet.exit_codes(arn) == {"app": None}
    assert "ContainerVanishedError" in fleet.task(arn)["containers"][0]["reason"]
    assert not processes_with(mark)
