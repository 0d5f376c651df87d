"""The real Traefik agrees with Stowline about which labels take a route away."""

import json
import subprocess

from harness import ROOT, http_get, wait_for
from services.fleet import NO_DELAYS
from services.proxy import TRAEFIK, free_ports

CASES = ROOT / "crates/core/feeds/src/traefik/cases.txt"
SECTIONS = ("routers", "services", "middlewares")


def container(name, written):
    """Returns a container whose labels define names that end in `name`, so all cases can share a feed."""
    pairs = [label.replace("↵", "\n").split("=", 1) for label in written]
    paths = [(f"traefik{key}".split("."), value) for key, value in pairs]
    defined = {words[3] for words, _ in paths if words[2:3] and words[2] in SECTIONS}
    labels = {"traefik.enable": "true"}
    for words, value in paths:
        if words[2:3] and words[2] in SECTIONS:
            words[3] += f"-{name}"
        if words[-1] in ("service", "middlewares"):
            named = (part.strip().partition("@") for part in value.split(","))
            value = ",".join(
                (f"{target}-{name}" if target in defined else target) + at + by for target, at, by in named
            )
        labels[".".join(words)] = value
    return {
        "name": name,
        "image": "stowline://toolbox",
        "command": ["pause"],
        "memory": 8,
        "portMappings": [{"containerPort": 80}, {"containerPort": 53, "protocol": "udp"}],
        "dockerLabels": labels,
    }


def test_traefik_serves_the_labels_that_pass_and_none_that_fail_a_deployment(start, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", "unix:///no/such/docker.sock")
        stowline = start("up", *NO_DELAYS)
    lines = [line for line in CASES.read_text().splitlines() if line and not line.startswith("#")]
    cases = {f"case{number}": line.split(" ~ ") for number, line in enumerate(lines)}
    for name, (_, *labels) in cases.items():
        stowline.ecs.register_task_definition(family=name, containerDefinitions=[container(name, labels)])
        assert stowline.ecs.run_task(taskDefinition=name)["tasks"]

    def case_of(name):
        return name.removesuffix("@http").rpartition("-")[2]

    def names(section):
        return {case_of(name) for name in section}

    def refused():
        return {
            refusal["container"] for refusal in json.loads(stowline.run("feed", "show", "--json"))["refusals"]
        }

    port, api_port = free_ports()
    token = stowline.run("feed", "token").strip()
    flags = [
        f"--providers.http.endpoint={stowline.url}/feeds/default/traefik?token={token}",
        "--providers.http.pollInterval=1s",
        f"--entryPoints.web.address=127.0.0.1:{port}",
        f"--entryPoints.traefik.address=127.0.0.1:{api_port}",
        "--api.insecure=true",
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
    ]
    stowline.processes.append(subprocess.Popen([TRAEFIK, *flags]))

    def loaded():
        try:
            data = json.loads(http_get(f"http://127.0.0.1:{api_port}/api/rawdata"))
        except OSError:
            return None
        return data if refused().union(*map(names, data.values())) >= set(cases) else None

    data = wait_for("Traefik to load every case", loaded)
    routers = data["routers"] | data["tcpRouters"]
    unserved = refused() | names(name for name, router in routers.items() if router["status"] == "disabled")
    assert [case for name, case in cases.items() if (case[0] == "ok") == (name in unserved)] == []
