"""A stand-in on loopback for the server's downloads."""

import hashlib
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# This script stands in for the Windows program. `verify` fails if the test has left a reason beside it.
FAKE_PROGRAM = b"""#!/bin/sh
echo "stowline $*" >>"$ProgramData/../calls"
! cat "$ProgramData/../refusal" >&2 2>/dev/null
"""
DIGEST = hashlib.sha256(FAKE_PROGRAM).hexdigest()
ODD_PATH = "/it's/$(touch)/$A;b"


def issue(folder: Path, name: str, *options: str) -> Path:
    """Makes NAME.pem and NAME.key: a CA, unless the options name one to sign with."""
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", *key, "-subj", "/CN=test", "-out", f"{name}.pem", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.pem"


class Mirror:
    """Serves the same files at `url`, with a certificate for 127.0.0.1, and at `plain_url`."""

    def __init__(self, folder: Path) -> None:
        self.ca, self.other_ca = issue(folder, "ca"), issue(folder, "other")
        extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        leaf = issue(folder, "leaf", "-CA", "ca.pem", "-CAkey", "ca.key", "-subj", "/CN=leaf", *extensions)
        leaf.write_text(leaf.read_text() + self.ca.read_text())
        programs = [ODD_PATH, "/programs/windows-x86_64", f"/programs/{DIGEST}"]
        files = dict.fromkeys(programs, FAKE_PROGRAM) | {
            "/programs": b"{}",
            "/programs/windows-x86_64.sha256": f"{DIGEST}\n".encode(),
            "/ca.pem": self.ca.read_bytes(),
        }

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = files.get(self.path, b"")
                self.send_response(200 if body else 404)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        secure, plain = self.servers
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(leaf, folder / "leaf.key")
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        self.url = f"https://127.0.0.1:{secure.server_port}"
        self.plain_url = f"http://127.0.0.1:{plain.server_port}"
        for server in self.servers:
            threading.Thread(target=server.serve_forever, daemon=True).start()

    def close(self) -> None:
        for server in self.servers:
            server.shutdown()
            server.server_close()


def token_for(ca: Path) -> str:
    return f"stow1_{'a' * 48}_{hashlib.sha256(ssl.PEM_cert_to_DER_cert(ca.read_text())).hexdigest()}"
