"""The driver that the manual gives as a starting point."""

import json
import subprocess

from harness import ROOT, wait_for

DRIVER = ROOT / "examples/groups/folder_driver.py"


def test_the_example_driver_launches_lists_and_terminates(start, tmp_path):
    config, machines = tmp_path / "server.toml", tmp_path / "machines"
    config.write_text(f"[driver]\nfolders = '{DRIVER}'\nec2 = true\n")
    stowline = start("server", "--config", str(config))
    group = {"name": "lab", "os": "linux", "minimum": 2, "maximum": 2, "node": {"cpu": 1024, "memory": 512}}
    group["driver"] = {"name": "folders", "settings": {"directory": str(machines)}}
    (tmp_path / "lab.json").write_text(json.dumps(group))
    stowline.run("group", "apply", str(tmp_path / "lab.json"))
    wait_for("two machines", lambda: stowline.run("group", "show", "lab").count("JOINING") == 2)
    first, second = machines.iterdir()
    stowline.run("bootstrap", "check", str(first / "user-data"), str(second / "user-data"))

    store, _, token = first.name.split(".")
    foreign = machines / f"another-store.lab.{token}"
    foreign.mkdir()
    request = json.dumps({"version": 1, "store": store, "group": "lab"} | group["driver"])
    listed = json.loads(subprocess.check_output([DRIVER, "list"], input=request, text=True))["machines"]
    shown = json.loads(stowline.run("group", "show", "lab", "--json"))["machines"]
    assert {machine["id"]: machine["clientToken"] for machine in listed} == {
        machine["id"]: machine["clientToken"] for machine in shown
    }

    stowline.run("group", "delete", "lab")
    wait_for("the machines to go", lambda: list(machines.iterdir()) == [foreign])
