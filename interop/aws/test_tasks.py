"""The AWS CLI and boto3, unmodified, against `stowline up`."""

import json

import pytest
from botocore.exceptions import ClientError

from harness import QUICK_WAITER, docker, http_get, wait_for


def site(image):
    """Returns a definition in which one container writes a page into a volume, and another then serves it."""
    mount = [{"sourceVolume": "pages", "containerPath": "/pages"}]
    return {
        "family": "site",
        "volumes": [{"name": "pages"}],
        "containerDefinitions": [
            {
                "name": "web",
                "image": image,
                "memory": 32,
                "command": ["httpd", "-f", "-p", "80", "-h", "/pages"],
                "stopTimeout": 2,
                "mountPoints": mount,
                "portMappings": [{"containerPort": 80}],
                "healthCheck": {"command": ["CMD-SHELL", "wget -q -O /dev/null http://127.0.0.1/"]},
                "dependsOn": [{"containerName": "write", "condition": "SUCCESS"}],
            },
            {
                "name": "write",
                "image": image,
                "memory": 32,
                "essential": False,
                "command": ["sh", "-c", 'echo "$GREETING" > /pages/index.html'],
                "environment": [{"name": "GREETING", "value": "from the definition"}],
                "mountPoints": mount,
            },
        ],
    }


def page(task):
    port = task["containers"][0]["networkBindings"][0]["hostPort"]
    return http_get(f"http://127.0.0.1:{port}/").strip()


def test_boto3_registers_runs_describes_and_stops_a_task(start, busybox):
    ecs = start("up").ecs
    ecs.register_task_definition(**site(busybox))
    override = {"name": "write", "environment": [{"name": "GREETING", "value": "from the override"}]}
    run = ecs.run_task(taskDefinition="site", overrides={"containerOverrides": [override]}, startedBy="me")
    assert run["failures"] == []
    arns = [run["tasks"][0]["taskArn"]]

    def describe():
        return ecs.describe_tasks(tasks=arns)["tasks"][0]

    ecs.get_waiter("tasks_running").wait(tasks=arns, WaiterConfig=QUICK_WAITER)
    wait_for("the task to be healthy", lambda: describe()["healthStatus"] == "HEALTHY")
    task = describe()
    assert page(task) == "from the override"
    assert [(c["lastStatus"], c.get("exitCode")) for c in task["containers"]] == [
        ("RUNNING", None),
        ("STOPPED", 0),
    ]
    assert ecs.list_tasks(startedBy="me")["taskArns"] == arns

    ecs.stop_task(task=arns[0], reason="enough")
    ecs.get_waiter("tasks_stopped").wait(tasks=arns, WaiterConfig=QUICK_WAITER)
    task = describe()
    assert (task["stopCode"], task["stoppedReason"]) == ("UserInitiated", "enough")
    assert task["createdAt"] <= task["startedAt"] <= task["stoppingAt"] <= task["stoppedAt"]
    assert (
        docker("inspect", "-f", "{{.State.Running}}", task["containers"][0]["runtimeId"]).strip() == "false"
    )


def test_the_cli_registers_runs_describes_and_stops_a_task(start, busybox, tmp_path):
    stowline = start("up")
    (tmp_path / "site.json").write_text(json.dumps(site(busybox)))
    stowline.aws("ecs", "register-task-definition", "--cli-input-json", f"file://{tmp_path}/site.json")
    arn = stowline.aws("ecs", "run-task", "--task-definition", "site:1")["tasks"][0]["taskArn"]

    def describe():
        return stowline.aws("ecs", "describe-tasks", "--tasks", arn)["tasks"][0]

    stowline.aws("ecs", "wait", "tasks-running", "--tasks", arn)
    wait_for("the task to be healthy", lambda: describe()["healthStatus"] == "HEALTHY")
    assert page(describe()) == "from the definition"
    assert stowline.aws("ecs", "stop-task", "--task", arn)["task"]["desiredStatus"] == "STOPPED"
    stowline.aws("ecs", "wait", "tasks-stopped", "--tasks", arn)
    assert describe()["stoppedReason"] == "Task stopped by user"


@pytest.mark.parametrize(
    ("setting", "error"),
    [
        ("aws_secret_access_key", "InvalidSignatureException"),
        ("aws_access_key_id", "UnrecognizedClientException"),
    ],
)
def test_a_wrong_key_is_refused(start, setting, error):
    stowline = start("server")
    with pytest.raises(ClientError, match=error):
        stowline.client(**{setting: "wrong"}).create_cluster(clusterName="intruder")
    refused = stowline.tool(
        "aws", ["ecs", "create-cluster", "--cluster-name", "intruder"], **{setting.upper(): "x"}
    )
    assert refused.returncode != 0 and error in refused.stderr
    assert len(stowline.client(region_name="ap-south-1").list_clusters()["clusterArns"]) == 1


def test_the_printed_profile_is_all_that_the_cli_needs(start, tmp_path):
    stowline = start("server")
    (tmp_path / "config").write_text(
        "[default]\nregion = eu-west-1" + stowline.run("env", "--profile", "lab")
    )
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        del stowline.environment[name]
    # If the profile's endpoint were not understood, this proxy would keep the call on the machine.
    stowline.environment |= {"AWS_CONFIG_FILE": str(tmp_path / "config"), "HTTPS_PROXY": "http://127.0.0.1:9"}
    stowline.environment |= {
        "https_proxy": "http://127.0.0.1:9",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    assert stowline.aws("--profile", "lab", "ecs", "list-clusters")["clusterArns"][0].endswith(
        "cluster/default"
    )


def test_paginators_and_modelled_errors_work(start):
    ecs = start("server").ecs
    for number in range(7):
        ecs.create_cluster(clusterName=f"c{number}")
    pages = ecs.get_paginator("list_clusters").paginate(PaginationConfig={"PageSize": 3})
    assert [len(page["clusterArns"]) for page in pages] == [3, 3, 2]
    with pytest.raises(ecs.exceptions.ClusterNotFoundException):
        ecs.list_tasks(cluster="nowhere")
    with pytest.raises(ecs.exceptions.UnsupportedFeatureException, match="CreateTaskSet"):
        ecs.create_task_set(cluster="c0", service="web", taskDefinition="web")
