"""Prints the whole models of the services that the arguments name, and a summary of every service."""

import json
import re
import sys
from typing import Any

from botocore.loaders import Loader


def load(service: str) -> Any:
    # Each model gets a new loader, because a loader keeps all that it has read.
    return Loader().load_service_model(service, "service-2")


def summary(service: str) -> Any:
    model, operations = load(service), {}
    for name, operation in model["operations"].items():
        shape = model["shapes"].get(operation.get("input", {}).get("shape"), {})
        required = {name: shape["members"][name] for name in shape.get("required", [])}
        operations[name] = operation["http"] | {
            "deprecated": operation.get("deprecated", False),
            "required": [(m.get("location", ""), m.get("locationName", n)) for n, m in required.items()],
        }
    rules = json.dumps(Loader().load_service_model(service, "endpoint-rule-set-1"))
    signing_names = re.findall(r'"signingName": "([\w-]+)"', rules)
    return {"metadata": model["metadata"], "operations": operations, "signing_names": signing_names}


served = {service: load(service) for service in sys.argv[1:]}
summaries = {service: summary(service) for service in Loader().list_available_services("service-2")}
json.dump({"served": served, "all": summaries}, sys.stdout)
