"""moto's EC2 on loopback, behind a proxy that does what moto does not: checks signatures, cuts
lists into pages, lags, and refuses."""

import hashlib
import json
import subprocess
import threading
import urllib.error
import urllib.request
import xml.etree.ElementTree as Xml
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlencode

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness import PROGRAM

REGION = "eu-west-1"
KEYS = {"AWS_ACCESS_KEY_ID": "AKIDTEST", "AWS_SECRET_ACCESS_KEY": "secret-of-AKIDTEST"}
PAGE_SIZE = 2
EMPTY_LIST = b"<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>"

Form = dict[str, str]
Reply = tuple[int, bytes]


def refusal(status: int, code: str) -> Reply:
    error = f"<Error><Code>{code}</Code><Message>as the test asked</Message></Error>"
    return status, f"<Response><Errors>{error}</Errors></Response>".encode()


def signer(headers: Any, body: bytes) -> str | None:
    """Returns the key's id, if botocore computes the same signature with that key's secret."""
    fields = dict(
        field.strip().split("=", 1) for field in headers["Authorization"].split(" ", 1)[1].split(",")
    )
    key = fields["Credential"].split("/")[0]
    signed = {name: headers[name] for name in fields["SignedHeaders"].split(";")}
    request = AWSRequest("POST", f"http://{headers['Host']}/", signed, body)
    request.context["timestamp"] = headers["X-Amz-Date"]
    auth = SigV4Auth(Credentials(key, f"secret-of-{key}"), "ec2", REGION)
    expected = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    return key if expected == fields["Signature"] else None


class Proxy(ThreadingHTTPServer):
    def __init__(self, moto: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.moto = moto
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen: list[Form] = []
        self.signers: set[tuple[str, str | None]] = set()
        # The hook returns a reply in place of the usual one, or None. Status 0 closes the connection.
        self.fault: Callable[[Form], Reply | None] = lambda _: None
        self.launches: dict[str, tuple[str, Reply]] = {}
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def calls(self, action: str) -> list[Form]:
        return [form for form in self.seen if form["Action"] == action]

    def refuse(self, action: str, *replies: Reply) -> None:
        left = list(replies)
        self.fault = lambda form: left.pop(0) if left and form["Action"] == action else None

    def forward(self, form: Form) -> Reply:
        # moto takes the region from the credential's scope.
        scope = {"Authorization": f"AWS4-HMAC-SHA256 Credential=test/20260101/{REGION}/ec2/aws4_request"}
        request = urllib.request.Request(self.moto, urlencode(form).encode(), scope)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def answer(self, form: Form) -> Reply:
        if form["Action"] == "RunInstances":
            return self.launch(form)
        return self.page(form) if form["Action"] == "DescribeInstances" else self.forward(form)

    def has_interfaces(self, form: Form) -> bool:
        """Whether the launch or its template has an interface, beside which EC2 takes no subnet or group."""
        names = ("LaunchTemplateId", "LaunchTemplateName")
        template = {
            name: form[f"LaunchTemplate.{name}"] for name in names if f"LaunchTemplate.{name}" in form
        }
        ask = {"Action": "DescribeLaunchTemplateVersions", "Version": form["Version"]} | template
        interface = ".//{*}networkInterfaceSet/{*}item"
        in_template = bool(template) and Xml.fromstring(self.forward(ask)[1]).find(interface) is not None
        return in_template or any(name.startswith("NetworkInterface.") for name in form)

    def launch(self, form: Form) -> Reply:
        """Follows EC2's manual: a token gives the same instance again, or an error if parameters differ."""
        if self.has_interfaces(form) and {"SubnetId", "SecurityGroupId.1"} & form.keys():
            return refusal(400, "InvalidParameterCombination")
        digest = hashlib.sha256(json.dumps(form).encode()).hexdigest()
        if form["ClientToken"] not in self.launches:
            reply = self.forward(form)
            if reply[0] != 200:
                return reply
            self.launches[form["ClientToken"]] = (digest, reply)
        first, reply = self.launches[form["ClientToken"]]
        return reply if first == digest else refusal(400, "IdempotentParameterMismatch")

    def page(self, form: Form) -> Reply:
        """Returns one page of a list. The first is empty, which EC2 allows."""
        _, body = self.forward({key: value for key, value in form.items() if key != "NextToken"})
        root = Xml.fromstring(body)
        reservations = root.find("{*}reservationSet")
        if reservations is None:
            return 200, body
        found = list(reservations)
        start = int(form.get("NextToken", f"+/={-PAGE_SIZE}")[3:])
        reservations[:] = found[max(start, 0) : start + PAGE_SIZE]
        if start + PAGE_SIZE < len(found):
            Xml.SubElement(root, "nextToken").text = f"+/={start + PAGE_SIZE}"
        return 200, Xml.tostring(root)


class Handler(BaseHTTPRequestHandler):
    server: Proxy

    def do_POST(self) -> None:
        proxy, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        form = dict(parse_qsl(body.decode()))
        with proxy.lock:
            proxy.seen.append(form)
            if key := signer(self.headers, body):
                proxy.signers.add((key, self.headers["X-Amz-Security-Token"]))
                status, reply = proxy.fault(form) or proxy.answer(form)
            else:
                status, reply = refusal(401, "AuthFailure")
        if status:
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


class Driver:
    """Calls `stowline driver ec2` as a server would."""

    def __init__(self, environment: dict[str, str], store: str, settings: dict[str, Any]) -> None:
        self.environment = environment
        self.request = {"version": 1, "store": store, "group": "web", "cluster": "shop", "settings": settings}

    def run(self, verb: str, **members: Any) -> "subprocess.CompletedProcess[str]":
        node = {"os": "linux", "osFamily": "LINUX", "architecture": "x86_64", "cpu": 1, "memory": 1}
        usual = {
            "clientToken": "one",
            "userData": "#!/bin/sh\n",
            "node": node | {"gpus": 0, "attributes": {}},
        }
        request = json.dumps(self.request | usual | members)
        command = [PROGRAM, "driver", "ec2", verb]
        return subprocess.run(command, input=request, env=self.environment, capture_output=True, text=True)

    def call(self, verb: str, **members: Any) -> Any:
        done = self.run(verb, **members)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def failure(self, verb: str, **members: Any) -> str:
        done = self.run(verb, **members)
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        return done.stderr

    def launch(self, token: str = "one", **members: Any) -> str:
        return str(self.call("launch", clientToken=token, **members)["id"])

    def listed(self, **members: Any) -> dict[str, str]:
        return {machine["id"]: machine["clientToken"] for machine in self.call("list", **members)["machines"]}
