"""What a Windows node advertises, and which tasks it gets."""

import json
import os

from harness import ROOT, http_get
from windows.fleet import container
from windows.wine import EXE, windows_path

EXAMPLE = ROOT / "examples/ordered-start.json"


def test_tasks_go_to_the_node_of_their_family(fleet):
    releases = {
        "full": (17763, "Server", "WINDOWS_SERVER_2019_FULL"),
        "core": (20348, "Server Core", "WINDOWS_SERVER_2022_CORE"),
        "unknown": (22631, "Server", "windows"),
    }
    for name, (build, installation_type, family) in releases.items():
        fleet.wine.set_release(build, installation_type)
        fleet.windows_agent(name)
        attributes = fleet.attributes(name)
        platform = [attributes[f"ecs.os-{part}"] for part in ("type", "family", "type-detailed")]
        assert platform == ["windows", family, family]
    fleet.server.agent("linux")

    ordered = json.loads(EXAMPLE.read_text())["containerDefinitions"]
    by_constraint = {"type": "memberOf", "expression": "attribute:ecs.os-family == WINDOWS_SERVER_2022_CORE"}
    tasks = {
        "full": fleet.run(*ordered, runtimePlatform={"operatingSystemFamily": "WINDOWS_SERVER_2019_FULL"}),
        "core": fleet.run(*ordered, placementConstraints=[by_constraint]),
        "linux": fleet.run(*ordered),
    }
    for name, arn in tasks.items():
        assert fleet.exit_codes(arn) == {"init": 0, "sidecar": 0, "app": 0}
        assert fleet.task(arn)["containerInstanceArn"] == fleet.node(name)["containerInstanceArn"]


def test_a_node_offers_its_machine_and_keeps_its_key_private(fleet):
    fleet.windows_agent("node")
    resources = {resource["name"]: resource for resource in fleet.node("node")["registeredResources"]}
    assert resources["CPU"]["integerValue"] == 1024 * os.cpu_count()
    assert (
        resources["MEMORY"]["integerValue"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    )
    assert {"3389", "445"} <= set(resources["PORTS"]["stringSetValue"])
    assert "22" not in resources["PORTS"]["stringSetValue"]
    assert "stowline.capability.docker" not in fleet.attributes("node")
    # Wine turns the access list into a mode.
    assert (fleet.server.home / "node").stat().st_mode & 0o007 == 0


def test_toolbox_ports_are_private_and_published(fleet):
    fleet.windows_agent("node")
    check = {"command": ["CMD-SHELL", "probe 8080 || exit 1"]}
    web = container(
        "web", "toolbox", "serve", "8080", portMappings=[{"containerPort": 8080}], healthCheck=check
    )
    tasks = [fleet.task(arn, healthStatus="HEALTHY") for arn in (fleet.run(web), fleet.run(web))]
    ports = {task["containers"][0]["networkBindings"][0]["hostPort"] for task in tasks}
    assert [http_get(f"http://127.0.0.1:{port}") for port in ports] == ["ok\n", "ok\n"]


def test_run_needs_no_server_and_leaves_nothing(wine):
    done = wine.run(EXE, "run", windows_path(EXAMPLE))
    output = done.stdout + done.stderr
    lines = ["the database is migrated", "listening on port 8080", "hello from the app"]
    assert sorted(lines, key=output.index) == lines
    assert not list(wine.prefix.glob("drive_c/users/**/stowline-run-*"))


def test_check_reads_files(wine, tmp_path):
    broken = tmp_path / "broken.json"
    broken.write_text('{"family": "broken"}')
    assert wine.run(EXE, "check", windows_path(EXAMPLE), check=False).returncode == 0
    done = wine.run(EXE, "check", windows_path(broken), check=False)
    assert done.returncode == 1 and "ontainer" in done.stderr
