"""The live view, in Chromium: as `bayesbn explore` serves it, and as a widget."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import psutil
import pytest
from examples import quick_fit
from playwright.sync_api import expect, sync_playwright

import bayesbn as bbn
from bayesbn.presentation.explorer.typed import read_typed
from bayesbn.presentation.explorer.view import View

ODD = "</script><img src=x onerror=alert(1)>$a$"
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def lawn():
    """Rain or a sprinkler wets the grass, and nothing else does."""
    states = {"rain": ["no", "yes"], "sprinkler": ["no", "yes"], "wet": ["no", "yes", ODD]}
    network = bbn.Network("[rain][sprinkler][wet|rain:sprinkler]", nominal=states)
    wet = [[[1, 0, 0], [0, 1, 0]], [[0, 1, 0], [0, 0.9, 0.1]]]
    tables = {"rain": [0.8, 0.2], "sprinkler": [0.7, 0.3], "wet": wet}
    return bbn.known(network, {name: {"table": own} for name, own in tables.items()})


@contextmanager
def served(path, *options):
    command = [sys.executable, "-m", "bayesbn", "explore", str(path), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            server.stdout.readline()
            yield server, server.stdout.readline().strip()
        finally:
            server.kill()


@pytest.fixture(scope="module")
def lawn_file(tmp_path_factory):
    lawn().to_xmlbif(path := tmp_path_factory.mktemp("lawn") / "lawn.xml")
    return path


@pytest.fixture(scope="module")
def browser():
    if not (program := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("Install Chromium, or name it in the variable CHROMIUM.")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    yield page
    page.close()
    assert errors == []


def state(page, node, label):
    return (
        page.get_by_role("group", name=node, exact=True)
        .get_by_role("button")
        .filter(has=page.get_by_text(label, exact=True))
    )


def shows(page, node, label, text):
    expect(state(page, node, label).locator(".bbn-value")).to_have_text(text)


def test_clicks_observe_intervene_compare_and_undo(page, lawn_file):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    with served(lawn_file) as (_, address):
        page.goto(address)
        shows(page, "rain", "yes", "20%")
        state(page, "wet", "yes").click()
        # 0.2 (0.7 + 0.3 * 0.9) against 0.8 * 0.3.
        shows(page, "rain", "yes", "45%")
        expect(state(page, "rain", "yes").locator("small")).to_have_text("+25")
        state(page, "sprinkler", "yes").click()
        shows(page, "rain", "yes", "18%")
        page.get_by_label("Compare with").select_option("no evidence")
        expect(state(page, "rain", "yes").locator("small")).to_have_text("\N{MINUS SIGN}2")
        page.get_by_role("button", name="Undo").click()
        shows(page, "rain", "yes", "45%")
        page.get_by_role("button", name="Switch wet to do").click()
        shows(page, "rain", "yes", "20%")
        expect(page.locator(".bbn-cut")).to_have_count(2)
        expect(page.locator("code")).to_have_text("bbn.plot_graph(fit, do={'wet': 'yes'})")
        page.get_by_role("button", name="Clear", exact=True).click()
        shows(page, "wet", ODD, "0.6%")
    assert set(requests) == {address}
    assert page.locator("img").count() == 0


def test_the_keyboard_does_it_and_impossible_evidence_gets_a_message(page, lawn_file):
    with served(lawn_file, "-e", "rain=no") as (server, address):
        page.goto(address)
        state(page, "rain", "no").focus()
        for key in ("Tab", "Tab", "End", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("alert")).to_contain_text("That cannot happen")
        expect(state(page, "wet", ODD)).to_have_attribute("aria-pressed", "false")
        for key in ("ArrowUp", "Space"):
            page.keyboard.press(key)
        shows(page, "sprinkler", "yes", "100%")
        expect(page.get_by_role("alert")).to_be_empty()
        page.keyboard.press("Delete")
        shows(page, "sprinkler", "yes", "30%")
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("Python does not answer")


def test_the_widget_takes_numbers_ranges_and_groups_on_a_phone(page, clinic):
    widget, replies = clinic[0].explore(draws=1000), []
    widget.send = replies.append

    def kernel(request):
        widget._handle_custom_msg(request, [])
        return replies.pop()

    page.set_viewport_size({"width": 360, "height": 700})
    page.expose_function("kernel", kernel)
    page.add_style_tag(content=str(widget._css))
    page.evaluate(
        """async ([source, traits]) => {
          const module = await import(`data:text/javascript,${encodeURIComponent(source)}`);
          let hear;
          const model = {
            get: (name) => traits[name],
            on: (_, listener) => (hear = listener),
            send: (request) => kernel(JSON.parse(JSON.stringify(request))).then(hear),
          };
          module.default.render({ model, el: document.body });
        }""",
        [str(widget._esm), {"scene": widget.scene, "shown": widget.shown}],
    )

    def enter(node, text):
        page.get_by_label(f"Value of {node}").fill(text)
        page.keyboard.press("Enter")

    enter("age", "old")
    expect(page.get_by_role("alert")).to_contain_text("'old' is not a value of age")
    enter("stay", "7..")
    expect(page.get_by_label("Value of age")).to_be_empty()
    page.get_by_label("site").select_option("b")
    page.get_by_role("button", name="Do", exact=True).click()
    enter("age", " 60 ")
    expect(page.locator("code")).to_contain_text("do={'age': 60}, group='b'")
    assert widget.arguments == {"evidence": {"stay": (7, None)}, "do": {"age": 60}, "group": "b"}
    chance = clinic[0].query("smoker", **widget.arguments)["yes"].draws.mean().item()
    text = state(page, "smoker", "yes").locator(".bbn-value").text_content()
    # Half a point for rounding, and five standard errors if it was simulated.
    assert float(text.rstrip("%")) == pytest.approx(100 * chance, abs=2)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("document.querySelector('.bbn-stage').scrollWidth") <= 360


def test_the_server_answers_only_on_loopback_and_to_its_token(lawn_file):
    with served(lawn_file) as (server, address):
        parts = urlsplit(address)

        def status(method, query, **more):
            connection = HTTPConnection(parts.hostname, parts.port, timeout=60)
            connection.request(method, f"/?{query}", **more)
            return connection.getresponse().status

        assert status("GET", parts.query) == 200
        for query in ("", "token=", "token=%C3%A9", parts.query[:-1]):
            assert (status("GET", query), status("POST", query, body="{}")) == (403, 403)
        assert status("GET", parts.query, headers={"Host": "elsewhere.example"}) == 400
        assert status("POST", parts.query, body="{") == 400
        sockets = psutil.Process(server.pid).net_connections()
        assert [own.laddr.ip for own in sockets if own.status == "LISTEN"] == ["127.0.0.1"]


def test_a_port_in_use_gets_a_message(lawn_file):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [sys.executable, "-m", "bayesbn", "explore", lawn_file, "--port", port]
        assert (
            f"Port {port} cannot be used"
            in subprocess.run(command, capture_output=True, text=True).stderr
        )


def test_the_view_starts_from_any_arguments_of_a_query(clinic):
    evidence = {"age": (None, 55.5), "pain": {"none": 1.0, "mild": 0.5, "severe": 0.0}, "stay": 6}
    view = View(clinic[0], evidence, {"smoker": "no"}, bbn.NEW_GROUP)
    assert view.arguments == {"evidence": evidence, "do": {"smoker": "no"}, "group": bbn.NEW_GROUP}
    json.dumps([view.scene, view.shown], allow_nan=False)
    stale = {"state": {"settings": {"99": {"how": "do", "value": 0}}, "groups": [None]}}
    assert "Reload" in view.reply(stale)["error"]
    ranged = {"state": {"settings": {"0": {"how": "do", "value": "3..5"}}, "groups": [None]}}
    assert "choose Observe" in view.reply(ranged)["error"]


def test_earlier_values_can_be_set():
    network = bbn.Network("[y]", nominal={"y": ["a", "b"]}, sequence="id", lags=[("y", "y")])
    rows = {"id": np.arange(40) // 8, "y": np.resize(list("aaaabbb"), 40)}
    model = bbn.prior(network, pd.DataFrame(rows), draws=20, random_seed=0)
    view = View(model)
    (earlier,) = (node["id"] for node in view.scene["nodes"] if node["name"] == "y[t-1]")
    settings = {str(earlier): {"how": "seen", "value": 1}}
    bars = view.reply({"state": {"settings": settings, "groups": []}})["cards"][0]["bars"]
    expected = model.query("y", {"y[t-1]": "b"})["a"].draws.mean().item()
    assert bars[0]["places"][0] == pytest.approx(expected, abs=1e-4)


def test_a_menu_offers_only_the_levels_inside_the_chosen_one(page, tmp_path):
    pupil = np.arange(60) // 10
    rows = pd.DataFrame({"school": np.array(["n", "s"])[pupil // 3], "pupil": pupil})
    rows["mark"] = np.random.default_rng(0).normal(size=60)
    quick_fit(bbn.Network("[mark]", group="school/pupil"), rows).save(tmp_path / "fit.nc")
    with served(tmp_path / "fit.nc", "--group", "pupil=0") as (_, address):
        page.goto(address)
        page.get_by_label("school", exact=True).select_option("s")
        expect(page.locator("code")).to_contain_text("group={'school': 's'}")
        offered = page.get_by_label("pupil", exact=True).locator("option:enabled")
        assert offered.all_text_contents()[2:] == ["3", "4", "5"]
        expect(page.locator(".bbn-cautions")).to_contain_text("not reliable")


def test_numbers_and_ranges_are_read_as_people_type_them():
    network = bbn.Network("[x][n]", continuous={"x": (0, 1)}, count=["n"])
    x, n = bbn.prior(network, pd.DataFrame({"x": [0.5, 2, 1], "n": [0, 9, 4]})).schema.variables
    for texts, expected in {
        ("7.5", "7,5", " +7.50 ", "75e-1"): 7.5,
        ("1,234,000", "1234000.", "1,234,000.0"): 1234000,
        ("5..10", "5...10", "5-10", "5 to 10", "5 \N{EN DASH} 10"): (5, 10),
        ("-5..-.5", "\N{MINUS SIGN}5 - -0,5"): (-5, -0.5),
        (">10", ">= 10", "10+", "10.."): (10, None),
        ("<0", "..0", "≤0"): (None, 0),
    }.items():
        assert [read_typed(x, text) for text in texts] == [expected] * len(texts)
    assert (read_typed(n, ">2"), read_typed(n, "<2")) == ((3, None), (None, 1))
    for text, why in {
        "25,000": "25000 or 25.000",
        "$7": "its unit",
        "..": "range",
        "1.2.3": "sep",
    }.items():
        with pytest.raises(bbn.ModelError, match=why):
            read_typed(x, text)
