"""Leaders and the database fail under load. Run with `-s` to see how long each failover took."""

import itertools
import signal
import time

from failover.deployment import Deployment, Writer
from harness import docker, wait_for


def start_service(deployment, image):
    server = deployment.servers[0]
    ecs = deployment.client(server)
    deployment.client(server, "ssm").put_parameter(Name="word", Type="SecureString", Value="sesame")
    container = {
        "name": "app",
        "image": image,
        "memory": 16,
        "command": ["sh", "-c", "echo the word is $WORD; exec sleep 9999"],
        "secrets": [{"name": "WORD", "valueFrom": "word"}],
        "logConfiguration": {
            "logDriver": "awslogs",
            "options": {
                "awslogs-group": "web",
                "awslogs-region": "us-east-1",
                "awslogs-stream-prefix": "web",
            },
        },
    }
    ecs.register_task_definition(family="web", executionRoleArn="unused", containerDefinitions=[container])
    apart = [{"type": "distinctInstance"}]
    ecs.create_service(serviceName="web", taskDefinition="web", desiredCount=3, placementConstraints=apart)
    wait_for(
        "three tasks", lambda: ecs.describe_services(services=["web"])["services"][0]["runningCount"] == 3
    )


def containers(ecs):
    tasks = ecs.describe_tasks(tasks=ecs.list_tasks(serviceName="web")["taskArns"])["tasks"]
    ids = sorted(task["containers"][0]["runtimeId"] for task in tasks)
    return docker("inspect", "--format", "{{.Id}} {{.State.Running}} {{.State.StartedAt}}", *ids).splitlines()


def wait_for_lines(deployment, server, count):
    logs = deployment.client(server, "logs")

    def lines():
        groups = logs.describe_log_groups()["logGroups"]
        return (
            [event["message"] for event in logs.filter_log_events(logGroupName="web")["events"]]
            if groups
            else []
        )

    wait_for("the stored lines", lambda: lines() == ["the word is sesame"] * count)


def families(ecs):
    pages = ecs.get_paginator("list_task_definition_families").paginate(familyPrefix="write-")
    return set(pages.search("families"))


def survive(deployment, fault):
    """Puts the leader through one fault while every server takes writes. Returns those acknowledged."""
    old = deployment.leader()
    deployment.wait_for_nodes(old)
    others = [server for server in deployment.servers if server is not old]
    writers = [Writer(deployment.client(server)) for server in [*others, old]]
    for writer in writers:
        writer.first_after(time.monotonic())
    match fault:
        case "kill":
            old.process.kill()
            old.process.wait()
        case "freeze":
            old.process.send_signal(signal.SIGSTOP)
        case "cut":
            old.host.set_connected(False)
    failed_at = time.monotonic()
    gap = max(writer.first_after(failed_at + 0.05) for writer in writers[:2]) + 0.05
    print(f"{fault}: both other servers acknowledged a write after {gap:.2f} s")
    deployment.wait_for_nodes(others[0])
    print(f"{fault}: every node was connected after {time.monotonic() - failed_at:.2f} s")
    match fault:
        case "kill":
            old.start()
        case "freeze":
            old.process.send_signal(signal.SIGCONT)
        case "cut":
            refused = old.command("key", "create", "from-the-old-leader", "--role", "admin")
            assert refused.returncode == 1 and not refused.stdout, refused
            old.host.set_connected(True)
    assert deployment.leader() is not old
    writers[2].first_after(time.monotonic())
    return set().union(*(writer.stop() for writer in writers))


def test_no_fault_of_a_leader_or_of_the_database_loses_a_write_or_restarts_a_container(
    tmp_path, busybox, request
):
    deployment = Deployment(tmp_path)
    request.addfinalizer(deployment.close)
    deployment.build()
    primary, standby = deployment.databases
    start_service(deployment, busybox)
    ecs = deployment.client(deployment.servers[0])
    before, acknowledged, leaders = containers(ecs), set(), [deployment.leader()]
    wait_for_lines(deployment, leaders[0], 3)

    for fault in ["kill", "freeze", "cut"]:
        acknowledged |= survive(deployment, fault)
        leaders.append(deployment.leader())
        assert families(ecs) >= acknowledged, fault
        assert containers(ecs) == before, fault
    senders = primary.sql("SELECT sender FROM witness.writes ORDER BY number").split()
    assert [sender for sender, _ in itertools.groupby(senders)] == [leader.host.address for leader in leaders]

    writers = [Writer(deployment.client(server)) for server in deployment.servers]
    for writer in writers:
        writer.first_after(time.monotonic())
    primary.host.set_connected(False)
    assert standby.sql("SELECT pg_promote()") == "t"
    promoted = time.monotonic()
    gap = max(writer.first_after(promoted) for writer in writers)
    print(f"promotion: every server acknowledged a write after {gap:.2f} s")
    acknowledged.update(*(writer.stop() for writer in writers))
    assert families(ecs) >= acknowledged
    leader = deployment.leader()
    deployment.wait_for_nodes(leader)
    assert containers(ecs) == before and len(before) == 3 and all(" true " in line for line in before)
    assert "from-the-old-leader" not in leader.command("key", "list").stdout

    # The secret is still delivered, and new lines join the old ones.
    assert ecs.run_task(taskDefinition="web")["failures"] == []
    wait_for_lines(deployment, leader, 4)
