"""What a site approves, and what its disclosure rules keep back. The real ClientApp, in this process."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from flwr.app import Context, Message, RecordDict

import sarto
from client_app.app import app
from client_app.gate import SITE
from client_app.gate.small_cells import merged_bins
from client_app.policy import Policy
from sarto.deploy import membership
from sarto.deploy.approval import record_approval
from sarto.deploy.kit import Kit
from sarto.flower.grid import claim_task_identity
from sarto_core.bundle import Bundle
from sarto_core.config.secure import is_secure
from sarto_core.data.merging.schemas import merge_summaries
from sarto_core.errors import UserError
from sarto_core.evaluation.results import Bin, FinalEvaluation
from sarto_core.models import build_model, weights_of
from sarto_core.protocol.messages import (
    ClientInfo,
    MessageType,
    Refusal,
    Request,
    TrainResult,
    Unapproved,
    encode,
    pack,
    read_header,
)
from sarto_core.tabular.fitting import Problem
from sarto_core.tabular.glm import glm_fitter
from tests.deployment.test_site import setup
from tests.processes import command

TABLE = ("data=table", "data.target=y", "algorithm=ditto")
UNMASKED = {"allow_unmasked": ["ditto", "glm"]}


def patients(count=100):
    random = np.random.default_rng(0)
    x, ward = random.normal(50, 9, count).round(3), random.choice(["east", "west"], count)
    return pd.DataFrame({"x": x, "ward": ward, "y": random.choice(["ill", "well"], count)})


class Site:
    def __init__(self, folder, rows=None, **flags):
        self.folder, self.file = folder / "site", folder / "own.csv"
        self.folder.mkdir(parents=True)
        (patients() if rows is None else rows).to_csv(self.file, index=False)
        self.join(**flags)

    def join(self, **flags):
        self.policy = Policy(
            name="north", data=str(self.file), **{"table": {"target": "y"}} | flags
        )
        self.policy.save(self.folder)

    def ask(self, kind, expected, sent, payload=None, **request):
        claim_task_identity()
        header = Request(state_version=1, round=1, **request)
        content = pack(header, payload and encode(payload), sent.model_dump_json())
        context = Context(1, 2, {SITE: str(self.folder)}, RecordDict(), {})
        return read_header(app(Message(content, 2, kind.value), context).content, expected)

    def register(self, *overrides, clients=3, **fields):
        sent = setup(*TABLE, *overrides, clients=clients, **fields)
        self.setup = sent.model_copy(update={"secure": is_secure(sent.config, clients)})
        return self.ask(MessageType.REGISTER, ClientInfo, self.setup).summary

    def train(self, *overrides, clients=3, **request):
        schema = merge_summaries(
            {"north": self.register(*overrides, clients=clients)}, self.setup.config
        ).schema
        self.setup = self.setup.model_copy(update={"data_schema": schema})
        self.model = Bundle({"shared": weights_of(build_model(self.setup.config.model, schema, 0))})
        return self.ask(MessageType.TRAIN, TrainResult, self.setup, self.model, **request)

    def evaluate(self):
        return self.ask(MessageType.FINAL_EVALUATION, FinalEvaluation, self.setup, self.model)

    @property
    def log(self):
        return (self.folder / "sent.jsonl").read_text()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_the_target_approves_the_ordinary_study_its_reruns_and_next_months_rows(site):
    site.register("algorithm=auto", run=None)  # `sarto check` settles no algorithm
    site.train(idle=True)
    patients(130).to_csv(site.file, index=False)
    site.register("rounds=50", "train.lr=0.3", "model=mlp", run="second", earlier_run=None)
    assert sarto.approve(site.folder) is None


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("data.missing=ill", "data.missing is not the ordinary"),
        ("split.test=0.3", "split.test is not the ordinary"),
        ("split.by=order", "split.by is not the ordinary"),
        ("clients_per_round=2", "clients_per_round is not the ordinary"),
        ("train.batch_size=1", "train.batch_size is not the ordinary"),
        ("seed=1", "seed differs from the study that it has answered"),
        ("data.ignore=ward", "data.ignore differs"),
        ("algorithm=fedavg", "algorithm differs"),
        ("secure=false", "ditto would show its update unmasked"),
        ("aggregator=median", "ditto would show its update unmasked"),
        ("algorithm=dapa", "dapa would show its update unmasked"),
        ("algorithm=pfedhn", "pfedhn would show its update unmasked"),
    ],
)
@pytest.mark.slow
def test_anything_else_waits_and_nothing_of_the_rows_leaves(site, setting, reason):
    site.train(idle=True)
    with pytest.raises(Unapproved, match=reason) as raised:
        site.register(setting)
    assert raised.value.waiting
    assert "header" not in json.loads(site.log.splitlines()[-1])
    assert reason in sarto.approve(site.folder)["Why it waits"]


def test_it_is_shown_in_plain_words_and_approved_or_declined_once(site):
    site.join(table={})
    asked = ("algorithm=dapa", "data.ignore=ward", "split.test=0.3")
    with pytest.raises(Unapproved):
        site.register(*asked)
    said = " ".join(command("approve", "--dir", site.folder, "--no").split())
    for words in ("predicts y", "but for ward", "30% for testing", "dapa", "SEEN BY THEMSELVES"):
        assert words in said
    with pytest.raises(Unapproved) as raised:
        site.register(*asked)
    assert not raised.value.waiting
    assert "Approved." in command("approve", "--dir", site.folder, "--yes")
    assert site.register(*asked).rows.train
    assert "No study is waiting" in command("approve", "--dir", site.folder)
    with pytest.raises(Unapproved):  # consent is to that sketch, with that noise
        site.register(*asked, "algorithm.epsilon=100")


def test_a_federation_of_two_needs_consent_by_name_and_never_gets_histograms(site):
    with pytest.raises(Unapproved, match="unmasked"):
        site.register("secure=true", clients=2)
    site.join(allow_unmasked=["ditto", "stack"])
    assert site.train(clients=2).declined is None
    with pytest.raises(Refusal, match="give single rows away"):
        site.register("algorithm=stack", clients=2)


def test_a_masked_study_gets_no_update_without_a_mask(site):
    with pytest.raises(Refusal, match="masked sums only"):
        site.train()
    masking = {
        "group": "",
        "offers": {},
        "shares": {},
        "precision": "usual",
        "weighted": ["shared"],
    }
    for weights in ({"shared": 10**6}, {"shared": 1}, {}, None):
        with pytest.raises(Refusal, match="another number than its rows"):
            site.train(masking=masking, weights=weights)


@pytest.mark.parametrize(
    "setting", ["data.missing=other", "data.missing=north", "split.test=0.24", "split.val=0.17"]
)
@pytest.mark.slow
def test_two_studies_whose_rows_differ_by_a_few_are_never_both_approved(tmp_path, setting):
    rows = patients()
    rows.loc[:1, "y"], rows.loc[5:6, "ward"] = "other", "north"
    site = Site(tmp_path, rows)
    site.register()
    with pytest.raises(Unapproved):
        site.register(setting)
    with pytest.raises(UserError, match=r"differ by only [1-4] from"):
        sarto.approve(site.folder, yes=True)
    with pytest.raises(Refusal, match=r"data\.limit"):
        site.register("data.limit=99")
    site.join(table={"target": "y", "missing": ["other"]})  # the site's own choice
    assert sum(site.register().rows.model_dump().values()) == 98


def test_a_kit_carries_its_study_also_to_a_later_client(site, tmp_path):
    study = {"data": "table", "data.target": "y", "algorithm": "dapa", "split": {"test": 0.3}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    where = ("--host", "localhost", "--clients", "a,b,c", "--study", tmp_path / "study.yaml")
    command("deploy", "init", tmp_path / "fed", *where)
    membership.add(membership.DeploymentFolder(tmp_path / "fed"), ["north"])
    kit = Kit.load(tmp_path / "fed" / "kits" / "north.zip")
    assert str(tmp_path) not in kit.study.model_dump_json()
    site.join(table={})
    record_approval(site.folder, kit.study, site.policy, "kit")
    assert site.register("algorithm=dapa", "split.test=0.3", "rounds=7").rows.train
    with pytest.raises(Unapproved):
        site.register("algorithm=dapa")


@pytest.mark.parametrize("clients", [2, 3])
def test_nothing_that_a_few_rows_hold_is_named_or_counted(tmp_path, clients):
    rows = patients().assign(flag=0, rare=np.nan)
    rows.loc[:3, ["y", "ward", "flag", "rare"]] = "leprosy", "secure unit", 1, 123.456
    rows.loc[4, "x"] = 999
    site = Site(tmp_path, rows, **UNMASKED)
    site.train("model=mlp", clients=clients, idle=True)
    site.evaluate()
    summary = json.loads(site.log.splitlines()[0])["header"]["summary"]
    columns = summary["description"]["columns"]
    assert summary["description"]["target"]["values"] == ["ill", "well"]
    assert summary["labels"] is None
    assert len(set(columns["ward"]["categories"].values())) == 1
    assert columns["flag"]["moments"] == columns["rare"].get("moments", {}) == {}
    assert bool(columns["x"]["moments"]) == (clients == 2)
    for secret in ("leprosy", "secure unit", "123.4", "999.0", f"{rows.x.min()},"):
        assert secret not in site.log
    record = json.loads(next(site.folder.glob("runs/*/roll_call.json")).read_text())
    assert record["fingerprint"] not in site.log


def test_a_site_can_tighten_the_rules_and_cannot_loosen_them(tmp_path):
    rows = patients()
    rows.loc[:14, "ward"] = "annex"
    site = Site(tmp_path, rows)
    assert "annex" in site.register().description["columns"]["ward"]["categories"]
    site.join(min_count=16)
    assert "annex" not in site.register().description["columns"]["ward"]["categories"]
    site.join(min_rows=80)
    assert site.register().too_small
    for flag, least in ("min_rows", 10), ("min_count", 5), ("rows_per_parameter", 3):
        with pytest.raises(UserError, match=f"greater than or equal to {least}"):
            Policy.from_flags(name="north", data="digits", **{flag: least - 1})


def test_scores_of_under_ten_rows_stay_at_the_site(tmp_path):
    site = Site(tmp_path, patients(46))
    rows = site.register().rows
    site.train(idle=True)
    evaluation = site.evaluate()
    assert rows.val < 10 <= rows.test
    assert evaluation.test and not evaluation.val
    assert evaluation.digest is None


def test_an_unmasked_fit_needs_three_rows_a_parameter_and_a_step_ten_rows(tmp_path):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 25))).add_prefix("z")
    site = Site(tmp_path, patients().join(wide), **UNMASKED)
    assert "3 rows a parameter" in site.train(clients=2).declined
    assert site.train("model=mlp", clients=2).declined is None
    one_row = ("model=mlp", "train.steps=1", "train.batch_size=1")
    with pytest.raises(Unapproved):
        site.train(*one_row, clients=2)
    sarto.approve(site.folder, yes=True)
    result = site.train(*one_row, clients=2)
    assert "under 10 rows" in result.declined
    assert result.loss is None


@pytest.mark.parametrize(("rows", "declined"), [(24, True), (25, False)])
def test_unmasked_fits_on_folds_differ_by_five_rows_or_more(tmp_path, rows, declined):
    site = Site(tmp_path, patients(rows).drop(columns="ward"), **UNMASKED)
    schema = merge_summaries(
        {"north": site.register("algorithm=glm", clients=2)}, site.setup.config
    ).schema
    request = glm_fitter(Problem.of(site.setup.config, schema, ["glm"])).request()

    def train(**changes):
        sent = site.setup.model_copy(update={"data_schema": schema.model_copy(update=changes)})
        return site.ask(MessageType.TRAIN, TrainResult, sent, Bundle({"glm": request}))

    for _ in range(2):  # the second time, the rows are at hand
        assert bool(train().declined) == declined
    with pytest.raises(Refusal, match="20 folds"):
        train(folds=20)


def test_a_run_from_before_studies_goes_on_as_it_was_and_as_nothing_else(tmp_path):
    site = Site(tmp_path, **UNMASKED)
    site.train(clients=2)
    site.evaluate()
    (site.folder / "studies.json").unlink()
    site.join(table={})
    with pytest.raises(Unapproved):
        site.register("data.target=ward", clients=2)
    assert site.register("rounds=99", clients=2).rows.train
    with pytest.raises(Unapproved):
        site.register(clients=2, run="another")


def test_a_calibration_curve_has_no_small_cell():
    def cells(*hits):
        bins = [Bin(rows=10, predicted=0.5, observed=hit / 10) for hit in hits]
        return [(one.rows, round(one.rows * one.observed)) for one in merged_bins(bins, 5)]

    assert cells(0, 2, 3, 5, 9) == [(10, 0), (20, 5), (20, 14)]
    assert cells(0, 1, 2) == []


def test_the_officers_page_has_what_left_and_keeps_text_as_text(site):
    site.train(idle=True)
    with pytest.raises(Unapproved):
        site.register("data.missing=<script>")
    with (site.folder / "sent.jsonl").open("a") as log:
        log.write('{"format": 1, "ti')
    assert command("report", site.folder) == f"{site.folder / 'privacy.html'}\n"
    page = (site.folder / "privacy.html").read_text()
    for words in (
        "sent 3 replies",
        "Numbers of rows",
        "Approved by the",
        "&lt;script&gt;",
        "cannot be read: 1",
    ):
        assert words in page
    assert "<script>" not in page and "column_statistics" not in page


@pytest.mark.parametrize("key", ["train.loss", "metric"])
def test_a_users_function_runs_only_where_the_site_allows_it(site, tmp_path, key):
    (code := tmp_path / "mine.py").write_text("def cost(a, b):\n    return 0 * a.sum()\n")
    site.join(**UNMASKED)
    with pytest.raises(Refusal, match="--allow"):
        site.register(f"{key}={code}:cost", clients=2)
    site.join(allow=[f"{code}:cost"], **UNMASKED)
    assert site.register(f"{key}=/at/the/server/mine.py:cost", clients=2).rows.train
