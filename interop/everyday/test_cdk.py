"""A template that the real CDK synthesises, with no account and no lookups, runs as it is."""

import json
import subprocess
from pathlib import Path

import aws_cdk as cdk
import pytest
from aws_cdk import aws_ecr, aws_ecs, aws_secretsmanager, aws_sqs

from harness import PROGRAM


def synthesise(directory: Path, image: str) -> Path:
    app = cdk.App(outdir=str(directory), analytics_reporting=False)
    stack = cdk.Stack(app, "Shop")
    greeting = cdk.CfnParameter(stack, "Greeting", default="hello")
    database = aws_secretsmanager.Secret(stack, "Database")

    web = aws_ecs.FargateTaskDefinition(stack, "Web", cpu=256, memory_limit_mib=512)
    web.add_volume(name="shared")
    migrate = web.add_container(
        "migrate",
        image=aws_ecs.ContainerImage.from_registry(image),
        essential=False,
        command=["sh", "-c", "sleep 1; echo migrated > /shared/state"],
    )
    server = web.add_container(
        "app",
        image=aws_ecs.ContainerImage.from_ecr_repository(aws_ecr.Repository(stack, "Images")),
        command=["sh", "-c", 'echo "${LINE}: $(cat /shared/state), ${#PASSWORD}"'],
        environment={"LINE": f"{greeting.value_as_string} from {stack.region}"},
        secrets={"PASSWORD": aws_ecs.Secret.from_secrets_manager(database, "password")},
        logging=aws_ecs.LogDrivers.aws_logs(stream_prefix="web"),
        port_mappings=[aws_ecs.PortMapping(container_port=8080)],
    )
    for container in (migrate, server):
        mount = aws_ecs.MountPoint(container_path="/shared", read_only=False, source_volume="shared")
        container.add_mount_points(mount)
    succeeded = aws_ecs.ContainerDependencyCondition.SUCCESS
    server.add_container_dependencies(aws_ecs.ContainerDependency(container=migrate, condition=succeeded))

    aws_ecs.Ec2TaskDefinition(stack, "Worker").add_container(
        "worker",
        image=aws_ecs.ContainerImage.from_registry(image),
        memory_limit_mib=64,
        environment={"QUEUE": aws_sqs.Queue(stack, "Jobs").queue_url},
    )
    return Path(app.synth().get_stack_by_name("Shop").template_full_path)


@pytest.fixture(scope="module")
def template(tmp_path_factory: pytest.TempPathFactory, busybox: str) -> Path:
    return synthesise(tmp_path_factory.mktemp("cdk"), busybox)


def stowline(*arguments: str | Path) -> "subprocess.CompletedProcess[str]":
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, timeout=120)


def test_a_fargate_task_with_a_dependency_runs(template: Path, busybox: str) -> None:
    flags = ["--resource", "Web", "--image", f"app={busybox}", "--secret", "PASSWORD=hunter2"]
    done = stowline("run", template, "--quiet", "--param", "Greeting=hi", *flags)
    assert (done.returncode, done.stdout) == (0, "hi from us-east-1: migrated, 7\n"), done.stderr


def test_check_names_what_only_a_deployed_stack_knows(template: Path) -> None:
    resources = json.loads(template.read_text())["Resources"]
    queue, images = (
        next(name for name in resources if name.startswith(prefix)) for prefix in ("Jobs", "Images")
    )
    refused = stowline("check", template)
    assert refused.returncode == 1
    assert f"--param {queue}=VALUE" in refused.stderr and "--image CONTAINER=IMAGE" in refused.stderr

    accepted = stowline("check", template, "--print", f"--param={queue}=jobs", f"--param={images}=shop")
    assert accepted.returncode == 0, accepted.stderr
    assert '"image": "000000000000.dkr.ecr.us-east-1.amazonaws.com/shop:latest"' in accepted.stdout
    assert '"value": "jobs"' in accepted.stdout
