"""The console in a real browser, over a server whose own node runs the tasks."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect

from console.browser import watch
from harness import Stowline, wait_for

SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>"


@pytest.fixture(scope="module")
def stowline(tmp_path_factory):
    started = Stowline(tmp_path_factory.mktemp("console"))
    try:
        started.start("up", "--host-name", "local", "--settle-time", "1s")
        yield started
    finally:
        started.close()


@pytest.fixture
def page(browser, stowline):
    with browser.new_context(base_url=f"{stowline.url}/console/clusters/default/") as context:
        page = context.new_page()
        faults = watch(page, stowline.url)
        page.goto(stowline.run("console").strip())
        expect(page.locator("h1")).to_have_text("Overview")
        yield page
    assert faults == []


def toolbox(name, *command, **more):
    return {"name": name, "image": "stowline://toolbox", "memory": 32, "command": list(command)} | more


def register(stowline, family, *containers):
    stowline.ecs.register_task_definition(family=family, containerDefinitions=list(containers))
    return family


def run(stowline, family, **more):
    return stowline.ecs.run_task(taskDefinition=family, **more)["tasks"][0]["taskArn"].rsplit("/")[-1]


def act(page, verb):
    page.get_by_role("button", name=f"{verb}…").click()
    page.get_by_role("dialog").get_by_role("button", name=verb).click()


def test_a_rollout_is_followed_live_without_disturbing_the_reader(page, stowline):
    register(stowline, "web", toolbox("web", "pause"))
    stowline.ecs.create_service(serviceName="web", taskDefinition="web", desiredCount=2)
    page.goto("services/web")
    expect(page.locator("#heading")).to_contain_text("Steady")
    page.evaluate("window.isSameDocument = true")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#details dd'))")

    # The new tasks cannot start before this node has the attribute, so the middle is sure to be seen.
    rule = {"type": "memberOf", "expression": "attribute:ready exists"}
    register(stowline, "web", toolbox("web", "pause"))
    stowline.ecs.update_service(service="web", taskDefinition="web:2", placementConstraints=[rule])
    rows = page.locator("#rollout tbody tr")
    expect(rows).to_contain_text([re.compile("web:2.*0 of 2"), re.compile("web:1.*Being replaced")])
    assert page.evaluate("getSelection().toString()") == "Replica"

    page.get_by_role("button", name="Scale…").press("Enter")
    page.keyboard.type("3")
    stowline.ecs.put_attributes(attributes=[{"name": "ready", "targetId": stowline.instances()[0]}])
    expect(rows).to_have_text([re.compile("web:2.*Completed.*2 of 2")])
    expect(page.get_by_label("Desired count")).to_be_focused()
    expect(page.get_by_label("Desired count")).to_have_value("3")
    assert page.evaluate("window.isSameDocument")

    page.keyboard.press("Enter")
    expect(rows).to_contain_text(["3 of 3"])
    expect(page.locator("#events")).to_contain_text("steady state")


def test_a_blocked_task_shows_what_it_waits_for_and_can_be_stopped(page, stowline):
    check = {"command": ["CMD", "probe", "5432"], "startPeriod": 300}
    wait = [{"containerName": "db", "condition": "HEALTHY"}]
    db = toolbox("db", "pause", healthCheck=check, dockerLabels={"stowline.early-probes": "true"})
    register(stowline, "stuck", db, toolbox("app", "pause", dependsOn=wait))
    task = run(stowline, "stuck")
    page.keyboard.press("/")
    page.keyboard.type(f"{task[:8]}\n")
    expect(page.locator("#diagnosis")).to_contain_text(re.compile("app.*db"))
    expect(page.locator(".edge")).to_contain_text("app waits for db (HEALTHY): not yet met")
    expect(page.locator("#health-output")).to_contain_text("5432")
    expect(page.locator("#timeline p")).to_contain_text([re.compile("start.*run"), "wait"])

    page.get_by_role("button", name="Stop…").click()
    page.get_by_role("button", name="Cancel").click()
    assert stowline.ecs.describe_tasks(tasks=[task])["tasks"][0]["desiredStatus"] == "RUNNING"
    act(page, "Stop")
    expect(page.locator("#heading .badges")).to_have_text("Stopped")
    expect(page.locator("#details")).to_contain_text("Stopped in the console by admin")
    page.goto("tasks?state=stopped")
    expect(page.locator("tbody tr").first).to_contain_text(task[:8])
    page.get_by_role("link", name="stuck:1").click()
    expect(page.locator("#json")).to_contain_text('"condition": "HEALTHY"')


def test_an_unplaceable_service_shows_the_rule_that_leaves_no_node(page, stowline):
    register(stowline, "huge", toolbox("app", "pause", memory=100_000_000))
    stowline.ecs.create_service(serviceName="huge", taskDefinition="huge", desiredCount=1)
    page.locator("#needs-attention").get_by_role("link", name="huge").click()
    expect(page.locator(".funnel .last")).to_contain_text("100000000 MiB free")
    expect(page.locator(".remedies")).to_contain_text("local")
    page.get_by_role("link", name="Explain placement").click()
    expect(page.locator(".diagnosis")).to_have_text("The task cannot be placed.")


@pytest.mark.parametrize("is_stored", [False, True])
def test_markup_in_a_tag_and_in_a_log_line_is_shown_as_text(page, stowline, is_stored):
    options = {"awslogs-group": "console", "awslogs-create-group": "true", "awslogs-region": "us-east-1"}
    log = {"logConfiguration": {"logDriver": "awslogs", "options": options}} if is_stored else {}
    register(stowline, "hostile", toolbox("app", "echo", SCRIPT, **log))
    page.goto(f"tasks/{run(stowline, 'hostile', tags=[{'key': 'note', 'value': SCRIPT}])}")
    expect(page.locator(".tag")).to_have_text(f"note {SCRIPT}")
    expect(page.locator(".log span")).to_have_text([SCRIPT])
    page.get_by_role("link", name="Full page").click()
    expect(page.locator(".log.tall span")).to_have_text([SCRIPT])
    expect(page.locator("main script, main img")).to_have_count(0)


def test_a_log_follows_its_end_but_stays_put_for_somebody_who_has_scrolled_up(page, stowline, busybox):
    count = "i=0; while sleep 0.2; do seq $i $((i + 39)); i=$((i + 40)); done"
    register(stowline, "chatty", toolbox("app", "sh", "-c", count, image=busybox, stopTimeout=2))
    task = run(stowline, "chatty")
    page.goto(f"tasks/{task}")
    expect(page.locator("#earlier")).to_be_attached()
    log, lines = page.locator(".log"), page.locator(".log span")
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 1

    first, last = log.evaluate("""log => {
        log.scrollTop = 50;
        const lines = log.querySelectorAll("span");
        return [lines[0].textContent, lines[lines.length - 1].textContent];
    }""")
    expect(lines.last).not_to_have_text(last)
    assert (lines.first.text_content(), log.evaluate("log => log.scrollTop")) == (first, 50)
    stowline.ecs.stop_task(task=task)


def test_a_node_of_another_cluster_is_found_and_drained(page, stowline):
    fleet = stowline.home / "fleet.json"
    fleet.write_text(json.dumps([{"count": 1, "cpu": 1024, "memory": 1024}]))
    stowline.spawn("simulate", str(fleet), "--server", stowline.url, "--token", stowline.token("lab"))
    wait_for("the node", lambda: stowline.instances("lab"))
    page.goto("nodes")
    page.locator(".switcher summary").click()
    page.get_by_role("link", name="lab", exact=True).click()
    expect(page).to_have_url(re.compile("/lab/nodes$"))
    page.locator("tbody a").click()
    act(page, "Drain")
    expect(page.locator("#heading .badges")).to_have_text("Draining")
    assert stowline.instances("lab", status="DRAINING")


def test_the_script_for_a_new_node_is_saved_as_a_file(page):
    page.get_by_role("link", name="Add a node").click()
    page.get_by_role("button", name="Make a token").click()
    with page.expect_download() as saved:
        page.locator("#linux").get_by_role("button", name="Save").click()
    assert saved.value.suggested_filename == "join.sh"
    assert saved.value.path().read_text().startswith("#!/bin/bash\n")


def test_a_hidden_tab_asks_nothing_until_it_is_shown(page):
    set_hidden = """hidden => {
        Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.clock.install()
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 3600"))
    page.goto("services")
    page.evaluate("() => { const own = fetch; window.asked = 0; fetch = (...all) => (asked++, own(...all)) }")
    page.evaluate(set_hidden, True)
    page.clock.run_for(60_000)
    assert page.evaluate("asked") == 0
    page.evaluate(set_hidden, False)
    assert page.evaluate("asked") == 1


def test_under_tls_a_key_signs_in_and_the_page_rides_out_a_restart(browser, start):
    server = start("server", "--tls")
    # The server's own CA is not in the browser's store.
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        faults = watch(page, server.url)
        page.goto(server.url)
        page.get_by_label("Access key id").fill(server.environment["AWS_ACCESS_KEY_ID"])
        page.get_by_label("Secret access key").fill(server.environment["AWS_SECRET_ACCESS_KEY"])
        page.keyboard.press("Enter")
        expect(page.locator("#fleet")).to_contain_text("No nodes yet")
        (cookie,) = context.cookies()
        assert cookie["secure"] and cookie["httpOnly"]

        server.server.send_signal(signal.SIGTERM)
        server.server.wait()
        expect(page.locator("#pulse")).to_contain_text("away")
        server.start("server", "--tls", "--listen", server.url.removeprefix("https://"))
        expect(page.locator("#pulse")).to_have_text("Live")
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
    assert faults == []
