"""Debian's docker-registry on loopback, behind a password."""

import hashlib
import io
import json
import platform
import secrets
import socket
import subprocess
import tarfile
import urllib.request
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import docker, wait_for

USERNAME = "deploy"
PASSWORD = "why???~~~not"
OCI = "application/vnd.oci.image"


def layer() -> bytes:
    """Returns a layer with busybox and a random file, so that no engine has it yet."""
    applets = subprocess.run(["/bin/busybox", "--list"], check=True, capture_output=True, text=True).stdout
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.add(Path("/bin/busybox").resolve(), "bin/busybox")
        archive.addfile(tarfile.TarInfo(secrets.token_hex()))
        for name in set(applets.split()) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
    return buffer.getvalue()


class Registry:
    def __init__(self, port: int) -> None:
        self.host = f"127.0.0.1:{port}"
        self.images: list[str] = []

    def send(
        self, method: str, path: str, body: bytes | None = None, kind: str = "application/octet-stream"
    ) -> Any:
        login = b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": kind}
        request = urllib.request.Request(f"http://{self.host}{path}", body, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return reply.headers

    def answers(self) -> bool:
        try:
            return bool(self.send("GET", "/v2/"))
        except OSError:
            return False

    def upload(self, repository: str, kind: str, content: bytes) -> dict[str, Any]:
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        place = self.send("POST", f"/v2/{repository}/blobs/uploads/")["Location"]
        self.send("PUT", f"{place}&digest={digest}", content)
        return {"mediaType": f"{OCI}.{kind}", "digest": digest, "size": len(content)}

    def publish(self, repository: str) -> str:
        """Publishes a new image and returns its name. It bypasses the engine, which must then pull it."""
        files = self.upload(repository, "layer.v1.tar", layer())
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        rootfs = {"type": "layers", "diff_ids": [files["digest"]]}
        settings = json.dumps({"architecture": architecture, "os": "linux", "config": {}, "rootfs": rootfs})
        config = self.upload(repository, "config.v1+json", settings.encode())
        kind = f"{OCI}.manifest.v1+json"
        manifest = {"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [files]}
        self.send("PUT", f"/v2/{repository}/manifests/1", json.dumps(manifest).encode(), kind)
        self.images.append(f"{self.host}/{repository}:1")
        return self.images[-1]


@contextmanager
def private_registry(directory: Path) -> Iterator[Registry]:
    """Runs a registry. Its images leave the engine at the end, so their containers must be gone by then."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        registry = Registry(spare.getsockname()[1])
    subprocess.run(["htpasswd", "-Bbc", directory / "users", USERNAME, PASSWORD], check=True)
    settings = {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(directory / "data")}},
        "http": {"addr": registry.host, "relativeurls": True},
        "auth": {"htpasswd": {"realm": "test", "path": str(directory / "users")}},
    }
    (directory / "config.yml").write_text(json.dumps(settings))
    with subprocess.Popen(["docker-registry", "serve", directory / "config.yml"]) as process:
        try:
            wait_for("the registry", registry.answers)
            yield registry
        finally:
            process.kill()
            for image in registry.images:
                if docker("images", "--quiet", image):
                    docker("rmi", image)
