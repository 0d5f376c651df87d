"""boto3, the AWS CLI and a strict verifier against a server that speaks TLS."""

import hashlib
import socket
import ssl
import urllib.request
from collections.abc import Callable
from urllib.parse import urlsplit

import botocore.exceptions
import pytest

from harness import Stowline

Start = Callable[..., Stowline]


def test_boto3_and_the_aws_cli_work_with_what_env_prints(start: Start) -> None:
    stowline = start("up", "--tls")
    assert stowline.url.startswith("https://")
    assert stowline.aws("ecs", "list-container-instances")["containerInstanceArns"] == stowline.instances()

    (stowline.home / "aws-config").write_text(stowline.run("env", "--profile", "lab"))
    del stowline.environment["AWS_CA_BUNDLE"]
    assert len(stowline.aws("--profile", "lab", "ecs", "list-clusters")["clusterArns"]) == 1
    with pytest.raises(botocore.exceptions.SSLError):
        stowline.client().list_clusters()


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_strict_verifier_accepts_each_of_the_servers_names(start: Start, version: ssl.TLSVersion) -> None:
    stowline = start("server", "--tls", "--advertise-url", "https://ecs.test:8470")
    context = ssl.create_default_context(cafile=stowline.environment["AWS_CA_BUNDLE"])
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.maximum_version = version

    def shake_hands(name: str) -> None:
        with socket.create_connection(("127.0.0.1", urlsplit(stowline.url).port)) as plain:
            context.wrap_socket(plain, server_hostname=name).close()

    for name in ["ecs.test", "localhost", "127.0.0.1", "::1", socket.gethostname()]:
        shake_hands(name)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands("other.test")

    handlers = [urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)]
    with urllib.request.build_opener(*handlers).open(f"{stowline.url}/ca.pem") as reply:
        der = ssl.PEM_cert_to_DER_cert(reply.read().decode())
    assert stowline.token().endswith(f"_{hashlib.sha256(der).hexdigest()}")
