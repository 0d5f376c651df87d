"""Stowline's codecs against botocore's own serialisers and parsers, on the tables of real models.

STOWLINE_SEEDS=N draws N messages for each operation, and STOWLINE_ALL_SERVICES=1 takes every service.
"""

import base64
import io
import json
import os
import random
import subprocess

import pytest
from botocore.awsrequest import HeadersDict, create_request_object, prepare_request_dict
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.parsers import create_parser
from botocore.serialize import create_serializer

from aws.shapes import Values, from_python, to_python

XTASK, CODEC = os.environ["STOWLINE_TEST_XTASK"], os.environ["STOWLINE_TEST_CODEC"]
SEEDS = int(os.environ.get("STOWLINE_SEEDS", "1"))
REQUEST_ID = "the-request-id"
CBOR = "smithy-rpc-v2-cbor"
SERVICES = {
    "query": ["autoscaling", "cloudformation", "cloudwatch", "elb", "elbv2", "iam", "sdb", "sns", "sts"],
    "ec2": ["ec2"],
    CBOR: ["cloudwatch", "codepipeline", "gamelift", "servicediscovery"],
    "json": ["cloudwatch", "dynamodb", "ecs", "events", "odb", "sqs"],
    "rest-json": [
        "amplifyuibuilder",
        "apigateway",
        "chime-sdk-messaging",
        "efs",
        "lambda",
        "lex-runtime",
        "mq",
        "scheduler",
    ],
    "rest-xml": ["cloudfront", "route53", "s3", "s3control"],
}
# The first two have two members for the one element <Event>. The last takes every header for a member.
AMBIGUOUS = ["GetBucketNotification", "PutBucketNotification", "SendApiAsset"]


def cases():
    if not os.environ.get("STOWLINE_ALL_SERVICES"):
        return [(protocol, service) for protocol, services in SERVICES.items() for service in services]
    found = []
    for service in Loader().list_available_services("service-2"):
        metadata = Loader().load_service_model(service, "service-2")["metadata"]
        found += [(protocol, service) for protocol in metadata.get("protocols", [metadata["protocol"]])]
    return found


@pytest.fixture
def ask():
    """Sends a command to the program `examples/codec.rs` of the crate `wire`, and gives its answer."""
    with subprocess.Popen([CODEC], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:

        def ask_one(**command):
            print(json.dumps(command), file=program.stdin, flush=True)
            answer = json.loads(program.stdout.readline())
            assert "error" not in answer, (answer["error"], command)
            return answer["ok"]

        yield ask_one


def load(service, ask):
    """Gives the service's operations, after the real generator has made their table for the codecs."""
    raw = Loader().load_service_model(service, "service-2")
    model = ServiceModel(raw, service)
    operations = [model.operation_model(name) for name in model.operation_names if name not in AMBIGUOUS]
    operations = [op for op in operations if not (op.has_event_stream_input or op.has_event_stream_output)]
    narrowed = raw | {"operations": {op.name: raw["operations"][op.name] for op in operations}}
    made = subprocess.run([XTASK, "shape-table"], input=json.dumps(narrowed), capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    ask(table=made.stdout)
    return operations


def serialise(protocol, operation, request):
    serialiser = create_serializer(protocol, include_validation=False)
    serialiser._expand_host_prefix = lambda *_: None
    parts = serialiser.serialize_to_request(to_python(operation.input_shape, request), operation)
    prepare_request_dict(parts, "http://stowline.test")
    body = create_request_object(parts).prepare().body or b""
    scope = f"KEY/20270101/us-east-1/{operation.service_model.signing_name}/aws4_request"
    return {
        "method": parts["method"],
        "uri": parts["url"].removeprefix("http://stowline.test"),
        "headers": [*parts["headers"].items(), ("authorization", f"AWS4-HMAC-SHA256 Credential={scope}, ")],
        "body": base64.b64encode(body.encode() if isinstance(body, str) else body).decode(),
    }


def parse(protocol, response, shape):
    body = base64.b64decode(response["body"])
    payload = shape and shape.members.get(shape.serialization.get("payload"))
    is_stream = payload is not None and payload.type_name == "blob"
    http = {"status_code": response["status"], "headers": HeadersDict(response["headers"])}
    return create_parser(protocol).parse(http | {"body": io.BytesIO(body) if is_stream else body}, shape)


def check_name(named, operation):
    """No request tells apart two REST operations that have one method and one pattern."""
    if (named["api"], named["operation"]) != (operation.service_model.service_name, operation.name):
        other = Loader().load_service_model(named["api"], "service-2")["operations"][named["operation"]]
        if "Rest" in named["protocol"] or named["protocol"] == "S3":
            assert pattern(other["http"]) == pattern(operation.http), (named, operation.name)
        else:
            # Some APIs share their signing name, version and target prefix, as RDS and Neptune do.
            assert named["operation"] == operation.name
            assert operation.service_model.signing_name in ("rds", "timestream")


def pattern(http):
    return http["method"], ["{}" if "{" in part else part for part in http["requestUri"].split("/") if part]


def check_reply(ask, protocol, operation, values):
    reply = values.message(operation.output_shape)
    response = ask(reply={"operation": operation.name, "reply": reply})
    parsed = parse(protocol, response, operation.output_shape)
    metadata = parsed.pop("ResponseMetadata")
    assert from_python(operation.output_shape, parsed) == reply, operation.name
    members = operation.output_shape.members.values() if operation.output_shape else []
    if not any(member.serialization.get("location") for member in members):
        assert response["status"] == operation.http.get("responseCode", 200) or "rest" not in protocol
        # botocore reads no request id from a CBOR reply that has no shape.
        assert metadata.get("RequestId") == REQUEST_ID or (protocol == CBOR and not operation.output_shape)


def check_error(ask, protocol, operation, values):
    shape = values.dice.choice([None, *operation.error_shapes])
    members = {name: value for name, value in values.message(shape).items() if is_extra(shape, name)}
    kind, message = shape.name if shape else "NotInAnyModel", "No: " + values.text("")
    response = ask(error={"status": 400, "kind": kind, "message": message, "members": members})
    parsed = parse(protocol, response, None)
    has_codes = protocol not in ("json", CBOR) or operation.service_model.is_query_compatible
    assert parsed["Error"]["Code"] == (shape.error_code if shape and has_codes else kind), operation.name
    assert parsed["Error"]["Message"] == message
    assert parsed["ResponseMetadata"]["RequestId"] == REQUEST_ID
    assert response["status"] == (shape.metadata.get("error", {}) if shape else {}).get("httpStatusCode", 400)
    if shape:
        extras = {
            name: value for name, value in parse(protocol, response, shape).items() if is_extra(shape, name)
        }
        assert from_python(shape, extras) == members, (operation.name, kind)


def is_extra(shape, name):
    """Says whether a member of an error is apart from those that every error of some protocol has."""
    member = shape.members[name]
    names = {name.lower(), member.serialization.get("name", name).lower()}
    common = {"message", "code", "type", "requestid", "x-amzn-errortype", "x-amzn-requestid", "content-type"}
    return not names & common and member.serialization.get("location") != "statusCode"


@pytest.mark.parametrize(("protocol", "service"), cases())
def test_random_requests_replies_and_errors_round_trip(ask, protocol, service):
    for operation in load(service, ask):
        for seed in range(SEEDS):
            dice = random.Random(f"{protocol} {service} {operation.name} {seed}")
            request = Values(dice, protocol, is_request=True).message(operation.input_shape)
            serialised = serialise(protocol, operation, request)
            check_name(ask(request=serialised), operation)
            assert ask(decode={"operation": operation.name}) == request, (operation.name, seed, serialised)
            check_reply(ask, protocol, operation, Values(dice, protocol, is_request=False))
            check_error(ask, protocol, operation, Values(dice, protocol, is_request=False))
