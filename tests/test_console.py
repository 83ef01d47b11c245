"""The console in a real browser, and the pages for monitoring."""

import os
import signal
import time
from threading import Event

import pytest
import requests
from apscheduler.schedulers.background import BackgroundScheduler
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from dicom_io.synthetic import CT, write_series
from node.stand_in import free_port, stand_in_pacs
from node.sweeps import Sweep
from tests.programs import Node, wait_for
from tests.scans import small_abdomen
from tests.viewer import chromium

MARKUP = '"><img src><script>x()</script>'


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("node"), free_port()
    peers = f'takes = ["sr", "images"]\n[peers.off]\nurl = "http://127.0.0.1:{free_port()}"'
    node = Node(folder, port, peer=peers, route="hold = true").with_web()
    marked = dict.fromkeys(["PatientName", "PatientID", "SeriesDescription"], MARKUP)
    with stand_in_pacs(folder / "pacs", port), node.running():
        node.send(write_series(small_abdomen(), folder / "a", CT | marked))
        paths = write_series(small_abdomen(), folder / "b", CT | {"AccessionNumber": "A&B 2"})
        node.send(paths[:9] + paths[10:])
        wait_for(lambda: node.statuses("jobs") == ["done", "refused"])
        node.url = node.dicomweb.removesuffix("/dicom-web")
        yield node
    assert not any(word in node.log for word in ("img src", "A&B", "Traceback", "failed with"))


@pytest.fixture
def http():
    with requests.Session() as session:
        session.trust_env = False
        yield session


def token_of(node):
    return node.authorization["Authorization"].split()[1]


def test_an_administrator_logs_in_finds_a_study_and_steers_it(node):
    with chromium() as browser:
        page, fetched = browser.new_page(base_url=node.url), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto("/")
        for token, then in (
            ("wrong", "That is not the token."),
            (token_of(node), "Free on the disk"),
        ):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_text(then)).to_be_visible()

        page.get_by_role("searchbox").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name=f"Studies for “{MARKUP}”")).to_be_visible()
        expect(page.locator("td a")).to_have_text([MARKUP])
        page.locator("td a").click()
        expect(page.locator("img")).to_have_count(3)
        page.wait_for_load_state()
        assert page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth)") == [1024] * 3
        expect(page.get_by_text("s in all")).to_contain_text("analyse")
        for action in ("Release", "Resend"):
            with page.expect_navigation():
                page.get_by_role("button", name=action).click()
            wait_for(lambda: node.statuses("deliveries") == ["stored"] * 4)
            page.reload()
        page.get_by_text("Withdraw…").click()
        page.get_by_role("button", name="Withdraw the result").click()
        expect(page.get_by_role("alert")).to_contain_text(f"by hand, under patient {MARKUP}")

        page.get_by_role("searchbox").fill("A&B 2")
        page.keyboard.press("Enter")
        page.locator("td a").click()
        expect(page.locator("article")).to_contain_text("Slices are missing")
        page.get_by_role("button", name="Retry").click()
        expect(page.locator("article")).to_have_count(2)

        page.get_by_role("link", name="Peers").click()
        for row, answer in enumerate(("It answers, and accepts seg, sr", "Connection refused")):
            page.get_by_role("button", name="Echo").nth(row).click()
            expect(page.get_by_role("status")).to_contain_text(answer)
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Token")).to_be_visible()
    assert all(url.startswith(node.url) for url in fetched)
    actions = [entry["action"] for entry in node.command("audit") if "console" in entry["actor"]]
    assert list(dict.fromkeys(actions)) == [
        "release",
        "resend",
        "withdrawn",
        "to delete by hand",
        "retry",
    ]


@pytest.mark.parametrize(
    "path", ["/", "/study?uid=1", "/peers", "/jobs/1/image_1.png", "/metrics", "/x"]
)
def test_only_health_needs_no_token(node, http, path):
    assert http.get(node.url + path).status_code == http.post(node.url + path).status_code == 401
    assert http.get(node.url + "/health").json()["status"] == "ok"


def test_a_cookie_alone_does_nothing_and_opens_no_dicomweb(node, http):
    login = http.post(node.url + "/login", {"token": token_of(node)})
    cookie = login.history[0].headers["Set-Cookie"].lower()
    assert "httponly" in cookie and "samesite=strict" in cookie
    key, before = login.text.split('name="form_key" value="')[1].split('"')[0], node.rows("jobs")
    for form, site in (
        ({}, "same-origin"),
        ({"form_key": "x"}, "none"),
        ({"form_key": key}, "same-site"),
    ):
        answer = http.post(node.url + "/jobs/2/retry", form, headers={"Sec-Fetch-Site": site})
        assert answer.status_code == 403
    assert http.get(node.url + "/jobs/2/retry").status_code == 405
    assert len(node.rows("jobs")) == len(before)
    assert http.get(node.dicomweb + "/studies").status_code == 401


def test_metrics_count_outcomes_stages_and_what_waits(node, http):
    text = http.get(node.url + "/metrics", headers=node.authorization).text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["hilum_job_outcomes_total", "liver", "done"] == 1
    assert samples["hilum_stage_seconds_sum", "liver", "analyse"] > 0
    assert samples["hilum_oldest_undelivered_seconds", "pacs"] == 0
    assert ("hilum_queue_depth", "queued") in samples and "img src" not in text


def test_health_shows_a_dead_worker_until_it_is_replaced(node, http):
    os.kill(node.worker_pid(), signal.SIGKILL)
    wait_for(lambda: http.get(node.url + "/health").status_code == 503)
    assert http.get(node.url + "/health").json()["worker"] in ("dead", "starting")
    wait_for(lambda: http.get(node.url + "/health").status_code == 200)


@pytest.mark.parametrize("fault", ["the scheduler stops", "a step hangs", "its steps fail"])
def test_a_sweep_knows_that_it_is_stuck(fault, monkeypatch):
    monkeypatch.setattr("node.sweeps.LATE_SECONDS", 1)
    scheduler, free = BackgroundScheduler(), Event()

    def step():
        if fault == "its steps fail" and not free.is_set():
            raise OSError
        return not free.wait()

    sweep = Sweep(scheduler, "a", step, Event(), 0.05, 600 * (fault != "a step hangs"))
    free.set()
    scheduler.start()
    time.sleep(1.5)
    assert not sweep.is_stuck
    scheduler.pause() if fault == "the scheduler stops" else free.clear()
    wait_for(lambda: sweep.is_stuck, 10)
    free.set()
    scheduler.shutdown()
