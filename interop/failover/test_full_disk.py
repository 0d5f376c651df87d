import itertools
import subprocess

import pytest
from botocore.exceptions import ClientError

from harness import Stowline, wait_for

CONTAINERS = [{"name": "app", "image": "stowline://toolbox", "memory": 8, "command": ["pause"]}]


@pytest.fixture
def stowline(tmp_path):
    stowline = Stowline(tmp_path)
    (tmp_path / "server").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", stowline.data_dir], check=True)
    yield stowline
    stowline.close()
    subprocess.run(["umount", stowline.data_dir], check=True)


def succeeds(call, **request):
    try:
        return call(**request)
    except ClientError as error:
        assert error.response["Error"]["Code"] == "ServerException" and "full" in str(error)
        return None


def test_a_full_disk_fails_writes_cleanly_and_the_server_goes_on_when_there_is_room(stowline):
    stowline.start("server")
    stowline.agent("node")
    ecs = stowline.ecs
    ecs.register_task_definition(family="web", containerDefinitions=CONTAINERS)
    ecs.create_service(serviceName="web", taskDefinition="web", desiredCount=1)

    def running():
        described = succeeds(ecs.describe_services, services=["web"])
        return described and described["services"][0]["runningCount"]

    wait_for("the task", running)
    (task,) = ecs.list_tasks()["taskArns"]
    filler = stowline.home / "server/ballast"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(32 << 20))

    def register(number):
        return succeeds(ecs.register_task_definition, family=f"f{number}", containerDefinitions=CONTAINERS)

    written = [f"f{number}" for number in itertools.takewhile(register, range(10_000))]
    assert not register(len(written))
    listed = wait_for("a read", lambda: succeeds(ecs.list_task_definition_families, familyPrefix="f"))
    assert listed["families"] == sorted(written)[:100]

    filler.unlink()
    wait_for("a write", lambda: register(len(written)))
    wait_for("the node", lambda: stowline.instances(filter="agentConnected == true"))
    ecs.update_service(service="web", desiredCount=2)
    wait_for("a second task", lambda: running() == 2)
    assert task in ecs.list_tasks()["taskArns"] and stowline.server.poll() is None
