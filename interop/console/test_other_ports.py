"""A page on another port of the console's host, which shares the browser's cookies."""

import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

PAGES = ["/console", "/console/", "/console/clusters/default", "/console/sessions/", "/console/sign-in"]
# This script tries each way in which a page can open the console, and returns what it could read.
DRIVE = """async (url) => {
    const frame = document.body.appendChild(document.createElement("iframe"));
    await new Promise((loaded) => Object.assign(frame, {onload: loaded, src: url}));
    const read = async (look) => { try { return String(await look()) } catch { return "" } };
    return [
        await read(async () => (await fetch(url, {credentials: "include"})).text()),
        await read(async () => (await fetch(url, {credentials: "include", mode: "no-cors"})).url),
        await read(() => frame.contentWindow.location.href),
        await read(() => opened.location.href),
        await read(() => opened.document.body.innerHTML),
        JSON.stringify([performance.getEntries(), localStorage, document.cookie, document.referrer]),
    ].join(" ");
}"""


class Neighbour(ThreadingHTTPServer):
    """Serves an empty page at every path, and keeps each request's headers."""

    def __init__(self) -> None:
        self.requests: list[dict[str, str]] = []
        requests = self.requests

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                requests.append({name.lower(): value for name, value in self.headers.items()})
                self.send_response(200)
                self.send_header("Content-Type", "text/html")
                self.end_headers()
                self.wfile.write(b"<body>A task's page</body>")

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"


@pytest.fixture
def neighbour():
    with Neighbour() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def replay(url, headers):
    kept = {name: value for name, value in headers.items() if name == "cookie"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers=kept), timeout=10) as reply:
        return reply.read().decode()


def test_another_port_gets_nothing_that_opens_the_console(browser, start, neighbour):
    server = start("server")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(server.run("console").strip())
        expect(page.locator("h1")).to_have_text("Overview")
        (cookie,) = context.cookies()
        paths = [*PAGES, urlsplit(page.url).path]

        # The user comes straight from the console.
        page.evaluate("url => { location.href = url }", neighbour.url)
        expect(page.locator("body")).to_have_text("A task's page")
        with context.expect_page() as popup:
            page.evaluate("url => { window.opened = open(url) }", f"{server.url}/console")
        expect(popup.value.locator("h1")).to_have_text("Overview")
        seen = page.evaluate(DRIVE, f"{server.url}/console")
        for path in paths:
            page.goto(neighbour.url + path)

    assert len(neighbour.requests) > len(paths)
    for headers in neighbour.requests:
        for path in paths:
            assert "Sign out" not in replay(server.url + path, headers), path
    for secret in (cookie["value"], cookie["path"], "Sign out"):
        assert secret not in seen + str(neighbour.requests)


def test_without_scripts_a_link_or_a_key_signs_in_and_the_console_works(browser, start):
    server = start("server")
    containers = [{"name": "app", "image": "unused", "memory": 8}]
    server.ecs.register_task_definition(family="web", containerDefinitions=containers)
    server.ecs.create_service(serviceName="web", taskDefinition="web", desiredCount=0)
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(server.run("console").strip())
        page.get_by_role("button", name="Continue").click()
        page.get_by_role("link", name="Services").first.click()
        page.get_by_role("link", name="web", exact=True).click()
        page.reload()
        page.get_by_label("Desired count").fill("2")
        page.get_by_role("button", name="Scale", exact=True).click()
        expect(page.locator(".toast")).to_have_text("The desired count is changed.")
        assert server.ecs.describe_services(services=["web"])["services"][0]["desiredCount"] == 2
        page.get_by_role("button", name="Sign out").click()

        page.goto(f"{server.url}/console/clusters/default/services/web")
        page.get_by_label("Access key id").fill(server.environment["AWS_ACCESS_KEY_ID"])
        page.get_by_label("Secret access key").fill(server.environment["AWS_SECRET_ACCESS_KEY"])
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("h1")).to_have_text("web")


def test_a_plain_address_resumes_the_session_until_its_key_is_revoked(browser, start):
    server = start("server")
    address = f"{server.url}/console/clusters/default/nodes?state=active#page"
    with browser.new_context() as context:
        first = context.new_page()
        first.goto(server.run("console").strip())
        expect(first.locator("h1")).to_have_text("Overview")
        page = context.new_page()
        page.goto(address)
        expect(page.locator("h1")).to_have_text("Nodes")
        expect(page).to_have_url(address)
        page.get_by_role("link", name="Tasks").first.click()
        expect(page.locator("h1")).to_have_text("Tasks")
        page.evaluate("history.back()")
        expect(page.locator("h1")).to_have_text("Nodes")

        server.run("key", "revoke", "admin", "--data-dir", server.data_dir)
        expect(page.locator("h1")).to_have_text("Sign in")
        page.wait_for_function("() => localStorage.session === undefined")
