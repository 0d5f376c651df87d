"""Random values for botocore's shapes, in the JSON form that Stowline's handlers take and give."""

import base64
import json
import math
import random
from datetime import UTC, datetime
from typing import Any

PLAIN = "abcXYZ019-_.~"
IN_HEADERS = PLAIN + "&<>'=+%/;:"
ANY_TEXT = IN_HEADERS + '",\\ ?#]\t\n\ré雪😀\u0085\u2028'
SPECIAL_FLOATS = ["Infinity", "-Infinity", "NaN"]
# A codec sets these headers itself unless a member does, and botocore would read them as that member.
OWN_HEADERS = ["content-type", "x-amzn-requestid", "x-amz-request-id"]
OPTIONAL_DEPTH = 5


class Unwritable(Exception):
    """The protocol has no way to write the value that was drawn, such as an empty structure in a form."""


class Values:
    """Draws values that botocore can write in a request, or read in a reply, of one protocol."""

    def __init__(self, dice: random.Random, protocol: str, is_request: bool) -> None:
        self.dice, self.protocol, self.is_request = dice, protocol, is_request
        self.is_form = is_request and protocol in ("query", "ec2")

    def message(self, shape: Any) -> dict[str, Any]:
        return {} if shape is None else self.structure(shape, 0)

    def text(self, location: str) -> str:
        alphabet = {"header": IN_HEADERS, "headers": PLAIN.lower()}.get(location, ANY_TEXT)
        if location == "header list":
            # botocore quotes the items of a header, but does not unquote them.
            alphabet = IN_HEADERS + (',"' if self.is_request else "")
        if self.is_request and self.protocol == "rest-xml" and not location:
            # botocore writes a carriage return bare, so any XML parser reads it as a line feed.
            alphabet = alphabet.replace("\r", "")
        if self.protocol not in ("query", "ec2", "rest-xml") and not location:
            alphabet += "\0\x1b"
        return "".join(self.dice.choices(alphabet, k=self.dice.randint(1 if location else 0, 12)))

    def size(self, shape: Any, depth: int, location: str) -> int:
        is_flat = shape.serialization.get("flattened") and self.protocol in ("query", "rest-xml")
        vanishes_if_empty = self.is_form and (self.protocol == "ec2" or shape.type_name == "map")
        least = 1 if location or vanishes_if_empty or is_flat else 0
        # More than nine items show whether indexes are ordered as numbers.
        return max(
            least, self.dice.choice([0, 1, 2, 11 if depth < 2 else 2]) if depth < OPTIONAL_DEPTH else 0
        )

    def structure(self, shape: Any, depth: int) -> dict[str, Any]:
        chance = 0.7 / (1 + depth / 2) if depth < OPTIONAL_DEPTH else 0
        chosen = [
            name
            for name, member in shape.members.items()
            if (depth == 0 and name in shape.required_members)
            or name == shape.serialization.get("payload")
            or member.serialization.get("location") in ("uri", "statusCode", "headers")
            or member.serialization.get("name", "").lower() in OWN_HEADERS
            or self.dice.random() < chance
        ]
        if shape.is_tagged_union:
            if depth > 2 * OPTIONAL_DEPTH or not shape.members:
                raise Unwritable
            chosen = [self.dice.choice(list(shape.members))]
        drawn = {}
        for name in chosen:
            member = shape.members[name]
            location = "payload" if name == shape.serialization.get("payload") else ""
            location = member.serialization.get("location", location) if "rest" in self.protocol else ""
            try:
                drawn[name] = self.value(member, depth + 1, location)
            except Unwritable:
                continue
        if not drawn and depth > 0 and (self.is_form or shape.is_tagged_union):
            raise Unwritable
        return drawn

    def value(self, shape: Any, depth: int, location: str = "") -> Any:
        dice = self.dice
        match shape.type_name:
            case "structure" if shape.is_document_type:
                return {"any": [1, 2.5, True, self.text("")], "more": {"inside": []}}
            case "structure":
                return self.structure(shape, depth)
            case "list":
                inner = "header list" if location == "header" else location
                return [
                    self.value(shape.member, depth + 1, inner)
                    for _ in range(self.size(shape, depth, location))
                ]
            case "map":
                inner = "header" if location == "headers" else location
                keys = ["k" + self.text(location) for _ in range(self.size(shape, depth, location))]
                return {key: self.value(shape.value, depth + 1, inner) for key in keys}
            case "string" if is_json_header(shape):
                return json.dumps({"a": self.text("")}, separators=(",", ":"))
            case "string":
                # The first character keeps a label from being read as a literal segment, or an empty one.
                return ("x" if location == "uri" else "") + self.text(location)
            case "blob":
                return base64.b64encode(dice.randbytes(dice.randint(1 if location else 0, 30))).decode()
            case "boolean":
                return dice.random() < 0.5
            case "integer" if location == "statusCode":
                return dice.choice([200, 201, 202])
            case "integer":
                return dice.choice([0, -1, 23, 24, -(2**31), dice.randrange(2**31)])
            case "long":
                return dice.choice([0, -(2**63), 2**63 - 1, dice.randrange(2**40)])
            case "float" | "double":
                return dice.choice([dice.choice(SPECIAL_FLOATS), 0, dice.randint(-(2**20), 2**20) / 64])
            case "timestamp":
                is_whole = "header" in location or shape.serialization.get("timestampFormat") == "rfc822"
                return dice.randrange(4_000_000_000) + (0 if is_whole else dice.choice([0, 0.125, 0.5]))
        raise AssertionError(f"no values are drawn for {shape.type_name}")


def is_json_header(shape: Any) -> bool:
    return bool(shape.serialization.get("jsonvalue")) and shape.serialization.get("location") == "header"


def convert(shape: Any, value: Any, scalar: Any) -> Any:
    if shape is None or getattr(shape, "is_document_type", False):
        return value
    match shape.type_name:
        case "structure":
            return {name: convert(shape.members[name], inner, scalar) for name, inner in value.items()}
        case "list":
            return [convert(shape.member, item, scalar) for item in value]
        case "map":
            return {key: convert(shape.value, item, scalar) for key, item in value.items()}
    return scalar(shape, value)


def to_python(shape: Any, value: Any) -> Any:
    """Converts from the handlers' form to what a user of botocore passes."""

    def scalar(shape: Any, value: Any) -> Any:
        match shape.type_name:
            case "blob":
                return base64.b64decode(value)
            case "timestamp":
                return datetime.fromtimestamp(value, UTC)
            case "float" | "double":
                return float(value)
        return json.loads(value) if is_json_header(shape) else value

    return convert(shape, value, scalar)


def from_python(shape: Any, value: Any) -> Any:
    """Converts what botocore has parsed to the handlers' form."""

    def scalar(shape: Any, value: Any) -> Any:
        match shape.type_name:
            case "blob":
                return base64.b64encode(value if isinstance(value, bytes) else value.read()).decode()
            case "timestamp":
                return value.timestamp()
            case "float" | "double" if isinstance(value, float) and not math.isfinite(value):
                return json.dumps(value)
        return json.dumps(value, separators=(",", ":")) if is_json_header(shape) else value

    return convert(shape, value, scalar)
