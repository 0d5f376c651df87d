"""The EC2 driver against moto. Every request goes to a proxy on loopback."""

import base64
import json
import os
import sys
import uuid

import boto3
import pytest
from botocore.config import Config
from moto.server import ThreadedMotoServer

from groups.ec2 import EMPTY_LIST, KEYS, REGION, Driver, Proxy, refusal
from harness import ROOT, Stowline, wait_for

THROTTLED = refusal(503, "RequestLimitExceeded")


@pytest.fixture(scope="module")
def moto():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture(scope="module")
def ec2(moto):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    client = boto3.Session().client("ec2", REGION, endpoint_url=moto, config=Config(proxies={}), **keys)
    image = client.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
    for name in ("shop-linux", "shop-windows"):
        data = {"ImageId": image, "InstanceType": "t3.micro"}
        client.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
    return client


@pytest.fixture
def proxy(moto, ec2):
    with Proxy(moto) as proxy:
        yield proxy
        proxy.shutdown()


@pytest.fixture
def settings(proxy):
    return {"region": REGION, "endpoint": proxy.url, "launchTemplate": "shop-linux"}


@pytest.fixture
def driver(settings):
    return Driver(dict(os.environ) | KEYS, uuid.uuid4().hex, settings)


def instance(ec2, name):
    return ec2.describe_instances(InstanceIds=[name])["Reservations"][0]["Instances"][0]


def user_data(ec2, name):
    reply = ec2.describe_instance_attribute(InstanceId=name, Attribute="userData")
    return base64.b64decode(reply["UserData"]["Value"]).decode()


def subnets(ec2):
    return [subnet["SubnetId"] for subnet in ec2.describe_subnets()["Subnets"]][:2]


def test_a_launch_has_the_template_the_overrides_the_tags_and_the_user_data(ec2, driver, settings):
    text = "#!/bin/sh\necho 'a+b=c & grün'\n"
    plain = instance(ec2, driver.launch(userData=text))
    assert (plain["InstanceType"], user_data(ec2, plain["InstanceId"])) == ("t3.micro", text)

    template = ec2.describe_launch_templates(LaunchTemplateNames=["shop-linux"])["LaunchTemplates"][0]
    security_group = ec2.create_security_group(GroupName="web", Description="web")["GroupId"]
    settings |= {
        "launchTemplate": template["LaunchTemplateId"],
        "launchTemplateVersion": "1",
        "instanceTypes": ["m5.large"],
        "subnets": subnets(ec2)[1:],
        "securityGroups": [security_group],
        "spot": True,
        "tags": {"team": "a&b <c>"},
    }
    found = instance(ec2, driver.launch("two"))
    assert (found["InstanceType"], found["ImageId"]) == ("m5.large", plain["ImageId"])
    assert (found["SubnetId"], found["InstanceLifecycle"]) == (subnets(ec2)[1], "spot")
    assert [group["GroupId"] for group in found["SecurityGroups"]] == [security_group]
    assert {tag["Key"]: tag["Value"] for tag in found["Tags"] if not tag["Key"].startswith("aws:")} == {
        "stowline:store": driver.request["store"],
        "stowline:group": "web",
        "stowline:client-token": "two",
        "Name": "web",
        "team": "a&b <c>",
    }


def test_subnets_and_groups_go_into_the_network_interface_of_a_template(ec2, driver, proxy, settings):
    first, second = (ec2.create_security_group(GroupName=name, Description=name)["GroupId"] for name in "ab")
    interface = {"DeviceIndex": 0, "AssociatePublicIpAddress": False, "Groups": [first]}
    image = ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
    data = {"ImageId": image, "InstanceType": "t3.micro", "NetworkInterfaces": [interface]}
    ec2.create_launch_template(LaunchTemplateName="wired", LaunchTemplateData=data)
    subnet = subnets(ec2)[1]

    def sent():
        form = proxy.calls("RunInstances")[-1]
        return {key[19:]: value for key, value in form.items() if key.startswith("NetworkInterface.1.")}

    settings |= {"launchTemplate": "wired", "subnets": [subnet]}
    assert instance(ec2, driver.launch())["SubnetId"] == subnet
    kept = {"DeviceIndex": "0", "AssociatePublicIpAddress": "false", "SubnetId": subnet}
    assert sent() == kept | {"SecurityGroupId.1": first}

    settings["securityGroups"] = [second]
    launched = driver.launch("two")
    assert sent() == kept | {"SecurityGroupId.1": second}
    proxy.refuse("DescribeInstances", (200, EMPTY_LIST))
    assert driver.launch("two") == launched and len(proxy.launches) == 2

    proxy.refuse("DescribeLaunchTemplateVersions", refusal(403, "UnauthorizedOperation"))
    failure = driver.failure("launch", clientToken="three")
    assert "InvalidParameterCombination" in failure and "DescribeLaunchTemplateVersions: Unauth" in failure


def test_a_list_has_every_page_and_only_the_groups_own_instances(ec2, driver, proxy):
    ours = {driver.launch(f"token-{number}"): f"token-{number}" for number in range(5)}
    others = [driver.launch("token-0", group="db"), driver.launch("token-0", store="another")]
    proxy.seen.clear()
    assert driver.listed() == ours and len(proxy.seen) == 4 and not set(others) & set(ours)

    gone, stopped, *_ = ours
    for _ in range(2):
        assert driver.call("terminate", id=gone) == {}
    ec2.stop_instances(InstanceIds=[stopped])
    machines = driver.call("list")["machines"]
    assert {machine["id"]: "stopped" in machine for machine in machines} == {
        name: name == stopped for name in ours if name != gone
    }
    assert instance(ec2, gone)["State"]["Name"] == "terminated"

    # Even a list that ignores its filters does not make the driver touch another group's instance.
    everything = {"Action": "DescribeInstances", "Version": "2016-11-15", "InstanceId.1": others[0]}
    proxy.fault = lambda form: proxy.forward(everything) if form["Action"] == "DescribeInstances" else None
    assert driver.listed() == {}
    driver.call("terminate", id=others[0])
    assert instance(ec2, others[0])["State"]["Name"] == "running"


def test_throttling_and_server_errors_are_waited_out(driver, proxy):
    proxy.refuse("RunInstances", THROTTLED, refusal(500, "InternalError"), (502, b"<html>Bad gateway"))
    first = driver.launch()
    assert len(proxy.calls("RunInstances")) == 4

    later_pages = [THROTTLED, refusal(400, "Throttling")]
    proxy.fault = lambda form: later_pages.pop() if later_pages and "NextToken" in form else None
    assert driver.listed() == {first: "one"} and not later_pages


def test_a_launch_whose_reply_is_lost_or_that_is_not_yet_listed_makes_one_instance(driver, proxy):
    def lose_the_first_reply(form):
        if form["Action"] == "RunInstances" and not proxy.launches:
            proxy.answer(form)
            return 0, b""

    proxy.fault = lose_the_first_reply
    first = driver.launch()
    assert len(proxy.calls("RunInstances")) == 2
    assert driver.launch() == first and len(proxy.calls("RunInstances")) == 2

    # A second try has a new join token in its user data, so EC2 refuses the client token.
    proxy.refuse("DescribeInstances", *[(200, EMPTY_LIST)] * 3)
    assert driver.launch(userData="#!/bin/sh\n# another token\n") == first
    assert driver.listed() == {first: "one"}


def test_an_instance_that_ec2_does_not_know_yet_is_still_terminated(ec2, driver, proxy):
    name = driver.launch()
    lagging = {
        "DescribeInstances": [(200, EMPTY_LIST)] * 2,
        "TerminateInstances": [refusal(400, "InvalidInstanceID.NotFound")],
    }
    proxy.fault = lambda form: left.pop() if (left := lagging[form["Action"]]) else None
    driver.call("terminate", id=name)
    assert instance(ec2, name)["State"]["Name"] == "terminated"


def test_without_capacity_the_next_subnet_and_type_are_tried(ec2, driver, proxy, settings):
    settings |= {"instanceTypes": ["m5.large", "m4.large"], "subnets": subnets(ec2)}
    full = refusal(500, "InsufficientInstanceCapacity")
    proxy.refuse("RunInstances", *[full] * 3)
    assert instance(ec2, driver.launch())["InstanceType"] == "m4.large"
    tried = proxy.calls("RunInstances")
    assert len({(form["InstanceType"], form["SubnetId"]) for form in tried}) == len(tried) == 4

    proxy.refuse("RunInstances", *[full] * 4)
    assert "no capacity for any" in driver.failure("launch", clientToken="two")


def test_permanent_errors_are_reported_at_once(driver, proxy, settings):
    proxy.refuse("RunInstances", refusal(400, "VcpuLimitExceeded"))
    assert "RunInstances: VcpuLimitExceeded: as the test asked" in driver.failure("launch")
    assert len(proxy.calls("RunInstances")) == 1
    assert "EC2 takes 16384" in driver.failure("launch", userData="x" * 16385)
    assert "speaks 1" in driver.failure("list", version=2)
    for page in (b"<html>Welcome</html>", b"{}"):
        proxy.refuse("DescribeInstances", (200, page))
        assert "did not reply as EC2 does" in driver.failure("list")
    endless = b"<DescribeInstancesResponse><nextToken>again</nextToken></DescribeInstancesResponse>"
    proxy.fault = lambda _: (200, endless)
    assert "pages never end" in driver.failure("list")
    driver.environment["AWS_SECRET_ACCESS_KEY"] = "wrong"
    assert "AuthFailure" in driver.failure("list")


def test_credentials_come_from_the_variables_the_shared_files_or_a_process(driver, proxy, settings, tmp_path):
    def signer():
        proxy.signers.clear()
        driver.listed()
        return proxy.signers.pop()

    helper = tmp_path / "my helper.py"
    printed = {"Version": 1, "AccessKeyId": "C", "SecretAccessKey": "secret-of-C", "SessionToken": "t/+="}
    helper.write_text(f"print({json.dumps(printed)!r})")
    (tmp_path / "aws-config").write_text(
        f"[profile helped]\ns3 =\n  use_dualstack_endpoint = true\n"
        f'credential_process = {sys.executable} "{helper}"\n'
        "[profile role]\nrole_arn = arn:aws:iam::1:role/r\n"
    )
    (tmp_path / "aws-credentials").write_bytes(
        b"\xef\xbb\xbf[default]\r\n# a note\r\naws_access_key_id=A\r\naws_secret_access_key = secret-of-A\r\n"
        b"[Shop]\r\naws_access_key_id = B\r\naws_secret_access_key = secret-of-B\r\n"
        b"aws_session_token = x==\r\n"
    )
    assert signer() == ("AKIDTEST", None)
    settings["profile"] = "helped"
    assert signer() == ("C", "t/+=")
    settings["profile"] = "role"
    assert "has role_arn" in driver.failure("list")
    settings["profile"] = "absent"
    assert "no AWS credentials" in driver.failure("list")
    del settings["profile"], driver.environment["AWS_ACCESS_KEY_ID"]
    assert signer() == ("A", None)
    driver.environment["AWS_PROFILE"] = "Shop"
    assert signer() == ("B", "x==")


def test_a_server_grows_and_shrinks_the_example_groups(ec2, proxy, tmp_path):
    stowline = Stowline(tmp_path)
    stowline.environment |= KEYS
    try:
        stowline.start("server", "--driver", "ec2", "--tls")
        where = ("--data-dir", stowline.data_dir)
        proxy.refuse("RunInstances", THROTTLED)
        for example, name in (("linux-ec2", "web"), ("windows-ec2", "iis")):
            file = tmp_path / f"{example}.yaml"
            file.write_text(
                (ROOT / "examples/groups" / file.name).read_text() + f"    endpoint: {proxy.url}\n"
            )
            stowline.run("group", "apply", str(file), *where)
            stowline.run("group", "scale", name, "3", *where)

        def launched(name):
            machines = json.loads(stowline.run("group", "show", name, "--json", *where))["machines"]
            return (
                [machine["id"] for machine in machines]
                if [machine["state"] for machine in machines] == ["JOINING"] * 3
                else None
            )

        names = wait_for("web", lambda: launched("web")) + wait_for("iis", lambda: launched("iis"))
        for name in names:
            (tmp_path / name).write_text(user_data(ec2, name))
            assert "BEGIN CERTIFICATE" in (tmp_path / name).read_text()
        stowline.run("bootstrap", "check", "--platform", "ec2", *(str(tmp_path / name) for name in names))
        for name in ("web", "iis"):
            stowline.run("group", "delete", name, *where)
        wait_for("the groups to go", lambda: stowline.run("group", "list", "--json", *where).strip() == "[]")
        assert {instance(ec2, name)["State"]["Name"] for name in names} == {"terminated"}
        assert len(proxy.launches) == 6
    finally:
        stowline.close()
