"""The real Traefik, following the feed."""

import base64
import hashlib
import json

from harness import ROOT, wait_for
from services.fleet import NO_DELAYS, tasks, wait_until_stable
from services.proxy import Stream, Traefik

SHOP = "shop.localhost"


def open_shop(stowline, count):
    traefik = Traefik(stowline)
    for name in ("api", "shop"):
        stowline.ecs.register_task_definition(**traefik.definition(name))
        stowline.ecs.create_service(serviceName=name, taskDefinition=name, desiredCount=count)
    wait_until_stable(stowline, "api", "shop")
    wait_for("the shop", lambda: traefik.get(SHOP) == "shop 1, api 1")
    return traefik


def deploy(stowline, definition):
    stowline.ecs.register_task_definition(**definition)
    stowline.ecs.update_service(service=definition["family"], taskDefinition=definition["family"])


def wait_until_replaced(stowline, stream, old):
    """Returns once these tasks have stopped, and further requests have followed."""
    arns = [task["taskArn"] for task in old]

    def statuses():
        return {task["lastStatus"] for task in stowline.ecs.describe_tasks(tasks=arns)["tasks"]}

    wait_for("the old tasks to stop", lambda: statuses() == {"STOPPED"})
    sent = len(stream.replies)
    wait_for("further requests", lambda: len(stream.replies) > sent + 20)


def test_no_request_fails_during_a_rolling_deployment_and_a_drain(start, busybox):
    stowline = start("server")
    for name in ("one", "two"):
        stowline.agent(name)
    traefik = open_shop(stowline, 2)
    assert traefik.get("api.internal") == "status 404"

    with Stream(traefik, SHOP) as stream:
        old = tasks(stowline)
        shop = traefik.definition("shop", 2)
        # Traefik's own providers would drop a router that two revisions define differently.
        shop["containerDefinitions"][0]["dockerLabels"] |= {
            "traefik.http.routers.shop.middlewares": "stamp",
            "traefik.http.middlewares.stamp.headers.customresponseheaders.X-Release": "2",
        }
        deploy(stowline, shop)
        deploy(stowline, traefik.definition("api", 2))
        wait_until_replaced(stowline, stream, old)

        drained, other = stowline.instances()
        old = tasks(stowline, containerInstance=drained)
        assert {task["group"] for task in old} == {"service:api", "service:shop"}
        stowline.ecs.update_container_instances_state(containerInstances=[drained], status="DRAINING")
        wait_until_replaced(stowline, stream, old)

    assert not stream.failures({f"shop {shop}, api {api}" for shop in (1, 2) for api in (1, 2)})
    assert (stream.replies[0], stream.replies[-1]) == ("shop 1, api 1", "shop 2, api 2")
    assert [task["containerInstanceArn"] for task in tasks(stowline)] == [other] * 4
    print(len(stream.replies), "requests")


def test_the_stream_does_see_failures_when_tasks_are_signalled_without_delay(start, busybox):
    stowline = start("up", "--deactivation-delay", "0s")
    traefik = open_shop(stowline, 1)
    with Stream(traefik, SHOP) as stream:
        # Traefik may happen to poll in the moment between the signal and the exit.
        for _ in range(5):
            old = tasks(stowline, serviceName="shop")
            deploy(stowline, traefik.definition("shop"))
            wait_until_replaced(stowline, stream, old)
            if stream.failures({"shop 1, api 1"}):
                break
    assert "status 502" in stream.replies


def every_option():
    """Returns a label for each entry of the server's table, on a router, service or middleware of its own."""
    values = {"list": "a, b", "flag": "true", "number": "7", "duration": "1m1.5s", "port": "80"}
    values |= {"switch": "true", "": '"é" \x7f \x85 \u2028 \uffff 🚢 {{ x }}: #'}
    labels = {}
    for line in (ROOT / "crates/core/feeds/src/traefik/options.txt").read_text().splitlines():
        if not line or line.startswith("#"):
            continue
        prefix, *options = line.split()
        for option in options:
            name, _, kind = option.partition(":")
            label = f"traefik.{prefix}.{name}".lower().replace("*", f"n{len(labels)}").replace(".[]", "[0]")
            if ".routers." in label:
                router = ".".join(label.split(".")[:4])
                labels[f"{router}.service"] = "none"
                labels |= {f"{router}.rule": "HostSNI(`none`)"} if ".tcp." in label else {}
            labels[label] = "http" if name == "scheme" else values[kind]
    return labels


def test_traefik_reads_every_known_option_and_never_sees_a_bad_label(start, busybox):
    stowline = start("up", *NO_DELAYS)
    traefik = Traefik(stowline)

    def run(name, labels):
        definition = traefik.definition("api") | {"family": name}
        (container,) = definition["containerDefinitions"]
        container["portMappings"].append({"containerPort": 80, "protocol": "udp"})
        router = {"rule": f"Host(`{name}`)", "entrypoints": "web", "service": name}
        container["dockerLabels"] = (
            {"traefik.enable": "true", f"traefik.http.services.{name}.loadbalancer.server.port": "80"}
            | {f"traefik.http.routers.{name}.{option}": value for option, value in router.items()}
            | labels
        )
        stowline.ecs.register_task_definition(**definition)
        return stowline.ecs.run_task(taskDefinition=name)["tasks"][0]["taskArn"]

    def guarded(name, option):
        user = "ann:{SHA}" + base64.b64encode(hashlib.sha1(b"secret").digest()).decode()
        return {
            f"traefik.http.routers.{name}.middlewares": name,
            f"traefik.http.middlewares.{name}.basicauth.{option}": user,
        }

    def refusals():
        return json.loads(stowline.run("feed", "show", "--json"))["refusals"]

    run("mistyped", guarded("mistyped", "user"))
    wait_for("the refusal", refusals)
    serving = [run("every", every_option()), run("private", guarded("private", "users"))]
    wait_for("every option to be read", lambda: traefik.get("every") == "api 1" or len(refusals()) > 1)
    assert [refusal["label"] for refusal in refusals()] == [
        "traefik.http.middlewares.mistyped.basicauth.user"
    ]
    wait_for("the guarded route", lambda: traefik.get("private") == "status 401")
    assert (
        traefik.get("private", Authorization="Basic " + base64.b64encode(b"ann:secret").decode()) == "api 1"
    )
    assert traefik.get("mistyped") == "status 404"

    for arn in serving:
        stowline.ecs.stop_task(task=arn)
    wait_for("Traefik to take an empty feed", lambda: traefik.get("private") == "status 404")
