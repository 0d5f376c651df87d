"""A definition as people write them for Fargate, run unchanged."""

import hashlib
import json

import pytest

from everyday.registry import PASSWORD, USERNAME, private_registry
from harness import wait_for
from services.fleet import NO_DELAYS, tasks, wait_until_stable

ACCOUNT = "123456789012"
# The secret is shown only as its digest, so that the value itself can be looked for everywhere.
REPORT = """
until wget -qO- http://127.0.0.1:8080/id; do sleep 0.1; done
printf %s "$DB_PASSWORD" | sha256sum
wget -qO- "$ECS_CONTAINER_METADATA_URI_V4/task"; echo
echo done; exec sleep 600
"""
SIDECAR = """
mkdir /www; cd /www
wget -qO id "$ECS_CONTAINER_METADATA_URI_V4"; echo >> id
httpd -f -p 8080
"""
LOGIN = f"arn:aws:secretsmanager:eu-west-1:{ACCOUNT}:secret:registry-Ab12Cd"


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with private_registry(tmp_path_factory.mktemp("registry")) as started:
        yield started


def definition(image):
    def container(name, script, **more):
        options = {
            "awslogs-group": "/ecs/shop",
            "awslogs-region": "eu-west-1",
            "awslogs-stream-prefix": "ecs",
        }
        return more | {
            "name": name,
            "image": image,
            "repositoryCredentials": {"credentialsParameter": LOGIN},
            "command": ["sh", "-c", script],
            "stopTimeout": 2,
            "logConfiguration": {"logDriver": "awslogs", "options": options},
        }

    secret = {"name": "DB_PASSWORD", "valueFrom": f"arn:aws:ssm:eu-west-1:{ACCOUNT}:parameter/shop/db"}
    return {
        "family": "shop",
        "requiresCompatibilities": ["FARGATE"],
        "networkMode": "awsvpc",
        "cpu": "256",
        "memory": "512",
        "executionRoleArn": f"arn:aws:iam::{ACCOUNT}:role/ecsTaskExecutionRole",
        "containerDefinitions": [
            container("app", REPORT, secrets=[secret]),
            container("sidecar", SIDECAR, portMappings=[{"containerPort": 8080}]),
        ],
    }


def test_two_copies_share_a_node_with_their_logs_secret_private_image_and_sidecar(registry, start):
    stowline, value = start("up", *NO_DELAYS), "a password; for 'db'"
    login = json.dumps({"username": USERNAME, "password": PASSWORD})
    stowline.aws("secretsmanager", "create-secret", "--name", "registry", "--secret-string", login)
    stowline.run("secret", "former-arn", "registry", LOGIN)
    stowline.aws("ssm", "put-parameter", "--name", "/shop/db", "--type", "SecureString", "--value", value)
    logs = stowline.client("logs")
    logs.create_log_group(logGroupName="/ecs/shop")
    stowline.ecs.register_task_definition(**definition(registry.publish("shop/app")))
    stowline.ecs.create_service(
        serviceName="shop",
        taskDefinition="shop",
        desiredCount=2,
        launchType="FARGATE",
        networkConfiguration={"awsvpcConfiguration": {"subnets": ["subnet-0a"], "securityGroups": ["sg-0b"]}},
    )
    wait_until_stable(stowline, "shop")
    running = tasks(stowline, serviceName="shop")
    assert [(task["lastStatus"], task["launchType"]) for task in running] == [("RUNNING", "FARGATE")] * 2
    assert len(stowline.instances()) == 1
    assert len({task["containers"][0]["networkInterfaces"][0]["privateIpv4Address"] for task in running}) == 2

    done = {"logGroupName": "/ecs/shop", "filterPattern": "done"}
    wait_for("both reports", lambda: len(logs.filter_log_events(**done)["events"]) == 2)
    for task in running:
        stream = f"ecs/app/{task['taskArn'].rsplit('/', 1)[1]}"
        read = stowline.aws(
            "logs", "get-log-events", "--log-group-name", "/ecs/shop", "--log-stream-name", stream
        )
        lines = [event["message"] for event in read["events"] if not event["message"].startswith("wget:")]
        neighbour, digest, own, _ = filter(None, lines)
        assert json.loads(neighbour)["DockerId"] == task["containers"][1]["runtimeId"]
        assert digest.split()[0] == hashlib.sha256(value.encode()).hexdigest()
        assert (json.loads(own)["TaskARN"], json.loads(own)["Family"]) == (task["taskArn"], "shop")

    files = [path.read_bytes() for path in stowline.home.rglob("*") if path.is_file()]
    assert any(b"/shop/db" in content for content in files)
    assert not any(secret.encode() in content for secret in (value, PASSWORD) for content in files)
