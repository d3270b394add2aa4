import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sarto_core.config import compose
from sarto_core.report import render_report
from sarto_core.report.charts import Axis
from sarto_core.report.facts import Facts
from tests import toys
from tests.browser import measure_pages

HOSTILE = '<script>document.title="hacked"</script>'
NAMES = [HOSTILE, "Zürich & Genève", '"><img src=x>{{ 7*7 }}', "St Mary's " + "W" * 80]


def made_up(names):
    random, clients, labels = np.random.default_rng(0), {}, {}
    for name in names:
        gain, margin = random.normal(0.04, 0.05), random.uniform(0.03, 0.13)
        clients[name] = {
            "rows": {"train": 120, "val": 30, "test": 50},
            "honest": True,
            "chosen": "federated",
            "test": {"final": {"accuracy": 0.7 + gain}, "alone": {"accuracy": 0.7}},
            "gain": {"value": gain, "low": gain - margin, "high": gain + margin},
            "calibration": [{"rows": 50, "predicted": 0.8, "observed": 0.7}],
        }
        labels[name] = {"no": 100, HOSTILE: int(random.integers(100))}
    results = {
        "metric": "accuracy",
        "rounds": 2,
        "clients": clients,
        "skipped": {"<i>late</i>": HOSTILE},
        "traffic": {"up_bytes": 4_000_000, "down_bytes": 4_000_000},
        "seconds": {"total": 3.0},
    }
    line = {"clients": len(names), "loss": 0.5, "dropped": {}, "declined": {}}
    line |= {"left_out": names[::2], "far_off": names[1::4]}
    history = [line | {"round": n, "val": {"federated": {"accuracy": n / 3}}} for n in (1, 2)]
    schema = toys.schema(classes=2).model_copy(update={"classes": ["no", HOSTILE]})
    return Facts(results, compose({}), schema, labels, history)


@pytest.fixture(scope="module")
def in_chromium(tmp_path_factory):
    """What Chromium makes of each report, by its clients and the window's width."""
    folder = tmp_path_factory.mktemp("pages")
    for names in (NAMES, [*NAMES, *(f"site {number}" for number in range(996))]):
        (folder / f"{len(names)}.html").write_text(render_report(made_up(names)), encoding="utf-8")
    views = [(clients, width) for clients in (4, 1000) for width in (1100, 380)]
    return measure_pages(folder, views)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1100, 380])
@pytest.mark.parametrize("clients", [4, 1000])
def test_the_page_is_readable_and_names_stay_text(in_chromium, clients, width):
    page = in_chromium[clients, width]
    assert (page["title"], page["active"]) == ("Is joining worth it?", 0)
    assert HOSTILE in page["text"]
    assert "<i>late</i>" in page["text"]
    assert "over training alone" in page["text"][:250]
    assert page["marks"] == clients
    assert page["cut_or_overlapping"] == []
    assert not page["too_wide"]
    assert page["height"] < 1.5 * in_chromium[4, width]["height"]


def test_the_report_has_its_sections_and_says_what_the_server_held():
    page = render_report(made_up(NAMES))
    assert re.findall('<section id="(.*?)"', page) == [
        *("verdict", "gains", "clients", "scores", "calibration", "curves", "labels", "notices"),
        *("unused", "traffic", "settings", "methods"),
    ]
    assert "never a personal model" in page
    assert "4.0 MB" in page
    assert "{{ 7*7 }}" in page


def test_attackers_and_clients_that_share_nothing_get_no_verdict():
    facts = made_up(["open", "discreet", "attacker"])
    clients = facts.results["clients"]
    clients["discreet"] |= {"test": {}, "gain": None, "calibration": []}
    clients["attacker"]["honest"] = False
    page = render_report(replace(facts, labels={"open": None, "discreet": None}, history=[]))
    assert re.findall('<th scope="row">(open|discreet|attacker)<', page) == ["open", "discreet"]
    assert "no scores" in page
    assert "Label mix" not in page


def test_the_report_names_no_folder_of_this_machine():
    facts = made_up(NAMES)
    page = render_report(replace(facts, config=compose({"data.path": "/home/ann/digits"})))
    assert "path=…/digits" in page
    assert "/home/ann" not in page


@given(st.lists(st.floats(-1e140, 1e140), min_size=1, max_size=4))
def test_an_axis_keeps_any_values_in_order_on_the_page(values):
    axis = Axis(values, 10, 110)
    pixels = [axis(value) for value in sorted(values)]
    assert pixels == sorted(pixels)
    assert 10 <= pixels[0] <= pixels[-1] <= 110
    assert 2 <= len(axis.ticks) <= 9
