"""Debian's Chromium, kept to loopback, and a record of all that a page should never do."""

from typing import Any
from urllib.parse import urlsplit

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
REPORT_VIOLATIONS = """
document.addEventListener("securitypolicyviolation", (it) => console.error("violated", it.violatedDirective))
"""


def launch(playwright: Any) -> Any:
    return playwright.chromium.launch(executable_path="/usr/bin/chromium", args=FLAGS)


def watch(page: Any, origin: str) -> list[str]:
    """Returns a list that gains each policy violation, script error, alert and request to another origin."""
    faults: list[str] = []

    def on_console(message: Any) -> None:
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def on_request(request: Any) -> None:
        if urlsplit(request.url.removeprefix("blob:"))[:2] != urlsplit(origin)[:2]:
            faults.append(f"asked for {request.url}")

    page.add_init_script(REPORT_VIOLATIONS)
    page.on("console", on_console)
    page.on("request", on_request)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: faults.append(f"alerted {dialog.message}"))
    return faults
