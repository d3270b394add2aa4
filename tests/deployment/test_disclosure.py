"""What leaves a site that keeps its labels, its scores, or all but ε."""

import json
import math
import uuid

import numpy as np
import pytest
import torch
from flwr.app import Message
from opacus.accountants import PRVAccountant
from PIL import Image

from client_app.policy import Policy
from client_app.privacy.ledger import FILE, Ledger
from client_app.privacy.randomness import SecureRandom
from sarto.flower.grid import claim_task_identity
from sarto_core.accounting import noise_for
from sarto_core.bundle import Bundle
from sarto_core.config import with_settings
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.groups import choices
from sarto_core.data.merging.schemas import merge_summaries
from sarto_core.data.schema import Summary
from sarto_core.errors import UserError
from sarto_core.evaluation.results import ClientResult
from sarto_core.models import build_model, weights_of
from sarto_core.protocol.messages import (
    MessageType,
    Request,
    Setup,
    encode,
    pack,
    read_payload,
)
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from sarto_core.tabular.fitting import Problem
from sarto_core.tabular.glm import glm_fitter
from tests.deployment.test_site import answer_once_approved, setup
from tests.stored.archives import ARCHIVES, unpack

STRICT = {"max_epsilon": 1, "keep_scores": True, "share_labels": False}
TABLE = ("data=table", "data.target=y", "algorithm=ditto")
PRIVATE = ("privacy=dp_sgd", "privacy.epsilon=1", "rounds=1", "train.batch_size=8")
ROWS = [
    f"P{n},{n % 7 + n / 100},{'ab'[n % 2]},{'ill' if n % 5 == 0 else 'well'}" for n in range(64)
]
NEIGHBOURS = {
    "one more": [*ROWS, "Q,1,a,ill"],
    "one fewer": ROWS[1:],
    "another label": ["P0,0.0,a,well", *ROWS[1:]],
    "an unknown class": [*ROWS, "Q,1,a,cured"],
    "a wrong cell": ["Q,high,c,ill", *ROWS],
    "a broken row": [*ROWS[:9], 'Q,"1', *ROWS[9:]],
    "a wild cell": [*ROWS, "Q,1e99,a,ill"],
    "one row": ROWS[:1],
    "no row": [],
}


class Site:
    """One site folder, asked as a server would ask it."""

    def __init__(self, folder, rows=ROWS, **flags):
        folder.mkdir()
        self.folder, self.file = folder, folder.parent / "own.csv"
        self.write(rows)
        Policy(**{"name": "north", "data": str(self.file)} | flags).save(folder)

    def write(self, rows):
        self.file.write_text("\n".join(["name,x,ward,y", *rows]))

    def ask(self, kind, sent, payload=None, **request):
        claim_task_identity()
        header = Request(state_version=1, round=1, **request)
        content = pack(header, payload and encode(payload), sent.model_dump_json())
        reply = answer_once_approved(Message(content, 2, kind.value), self.folder)
        if reply.has_error():
            return {"error": reply.error.reason}
        self.payload = read_payload(reply.content)
        logged = json.loads((self.folder / "sent.jsonl").read_text().splitlines()[-1])
        if "refusal" in (header := reply.content["header"]):
            return {"refusal": header["refusal"]}
        assert logged["header"] == json.loads(header["json"])
        return {key: logged[key] for key in ("header", "tensors", "values")}

    def register(self, *overrides, **fields):
        said = self.ask(MessageType.REGISTER, setup(*overrides, **fields))
        header = said.get("header")
        return header["summary"] | {"notes": header["notes"]} if header else said

    def join(self, *overrides):
        """The run's setup after the roll call, and its first model."""
        self.summary, sent = self.register(*overrides), setup(*overrides)
        schema = merge_summaries(
            {
                "north": Summary.model_validate(
                    {k: v for k, v in self.summary.items() if k != "notes"}
                )
            },
            sent.config,
        ).schema
        weights = weights_of(build_model(sent.config.model, schema, 0))
        return sent.model_copy(update={"data_schema": schema}), weights

    def play(self, *overrides, scale=1.0):
        """All the replies of a run of one round."""
        sent, weights = self.join(*overrides)
        weights = {name: scale * tensor for name, tensor in weights.items()}
        model = Bundle({"shared": weights, "model": weights}, {"sketch": True})
        said = [self.summary, self.ask(MessageType.TRAIN, sent, model)]
        self.update = self.payload
        kinds = (
            MessageType.PREVIEW,
            MessageType.VALIDATE,
            MessageType.COMPARE,
            MessageType.FINAL_EVALUATION,
            MessageType.MODEL_UPDATE,
        )
        return said + [self.ask(kind, sent, model, accepted=1) for kind in kinds]

    @property
    def spendings(self):
        runs = Bundle.load(self.folder / FILE).values["runs"]
        return [spending for run in runs.values() for spending in run]


@pytest.fixture
def private(tmp_path):
    features = "{x: {type: number}, ward: {type: category, categories: [a, b]}}"
    schema = tmp_path / "schema.yaml"
    schema.write_text(f"task: classification\nclasses: [well, ill]\nfeatures: {features}\n")
    return (*TABLE, *PRIVATE, f"data.schema={schema}")


@pytest.fixture
def same_count(monkeypatch):
    """Every site draws the noise that makes its count 64, so that nothing else may differ."""
    release = Ledger.release_count
    monkeypatch.setattr(SecureRandom, "normal", lambda self, count, std=1.0: np.zeros(count, "f4"))
    monkeypatch.setattr(
        Ledger, "release_count", lambda s, key, _, noise: release(s, key, 64, noise)
    )


@pytest.mark.parametrize(
    ("algorithm", "flags"), [("ditto", STRICT), ("dapa", {}), ("fedprox", {"max_epsilon": 1})]
)
@pytest.mark.slow
def test_neighbouring_files_give_the_same_replies_but_for_the_noise(
    tmp_path, private, same_count, algorithm, flags
):
    expected = Site(tmp_path / "first", **flags).play(*private, f"algorithm={algorithm}")
    assert all("header" in reply for reply in expected[1:])
    assert expected[1]["tensors"]
    names = NEIGHBOURS if flags is STRICT else ["one more", "no row"]
    for name in names:
        site = Site(tmp_path / name, NEIGHBOURS[name], **flags)
        assert site.play(*private, f"algorithm={algorithm}") == expected, name
        assert (site.folder / "runs" / "first" / "verdict.json").exists(), name


def test_the_length_of_a_step_follows_the_noised_count(tmp_path, private, same_count):
    # 3 equal rows, each clipped to 0.01, are summed and divided by the 64 that the site claims.
    site = Site(tmp_path / "site", [ROWS[0]] * 3)
    settings = "train.batch_size=64", "train.steps=1", "privacy.clip=0.01", "privacy.lr=1"
    plain = "split.val=0", "split.test=0", "train.schedule=constant", "train.optimizer=sgd"
    sent, start = site.join(*private, *settings, *plain, "train.weight_decay=0", "algorithm=fedavg")
    site.ask(MessageType.TRAIN, sent, Bundle({"shared": start}))
    moved = torch.cat([(site.payload.tensors["shared"][n] - start[n]).flatten() for n in start])
    assert moved.norm().item() == pytest.approx(3 * 0.01 / 64, rel=0.01)


def test_a_crafted_model_or_schema_fails_alike_with_and_without_a_row(
    tmp_path, private, same_count
):
    said = []
    for name, rows in (("with", ["P,1e9,a,ill"]), ("without", [])):
        site = Site(tmp_path / name, rows, **STRICT)
        settings = (
            *private,
            "split.val=0",
            "split.test=0",
            "train.batch_size=64",
            "algorithm=fedavg",
        )
        replies = site.play(*settings, scale=1e30)
        assert (site.folder / "runs" / "first" / "verdict.json").exists()
        sent, weights = site.join(*settings)
        for change in ({"class_weights": [1.0] * 3}, {"classes": ["well", "other"]}):
            crafted = sent.model_copy(
                update={"data_schema": sent.data_schema.model_copy(update=change)}
            )
            replies.append(site.ask(MessageType.TRAIN, crafted, Bundle({"shared": weights})))
        said.append(replies)
    assert said[0] == said[1]
    assert not any("header" in reply for reply in said[0][-2:])


def test_scores_and_the_choice_stay_at_home_unless_the_site_shares_them(tmp_path, private):
    site = Site(tmp_path / "site")
    evaluation = site.play(*private)[-2]["header"]
    assert {key for key, value in evaluation.items() if value} == {"privacy"}
    at_site = ClientResult.load(site.folder / "runs" / "first")
    assert at_site.evaluation.test["final"]["accuracy"] is not None
    assert (site.folder / "runs" / "first" / "report.html").exists()
    shared = Site(tmp_path / "open", share_scores=True).play(*private)[-2]["header"]
    assert shared["chosen"]
    assert shared["test"]
    with pytest.raises(UserError, match="--share-scores"):
        Policy.from_flags(name="north", data="digits", share_scores=True, max_epsilon=1)


@pytest.mark.slow
def test_a_count_is_paid_for_once_and_another_question_again(tmp_path, private):
    site, noise = Site(tmp_path / "site", ROWS * 10, max_epsilon=1), 5 * noise_for(1, 1e-5, 1.0, 1)
    first = site.register(*private, run=None)
    for run, seed in (("a", 1), ("b", 2), ("a", 3)):
        assert site.register(*private, f"seed={seed}", run=run) == first
    assert site.spendings == [[noise, 1.0, 1]]
    # No cell is any of these words, and the answers must not show even that.
    answers = [site.register(*private, f"data.missing=word{n}", run=f"r{n}") for n in range(30)]
    totals = [sum(answer["rows"].values()) for answer in answers if not answer["notes"]]
    assert len(site.spendings) == 1 + len(totals) == 25
    assert "too little privacy budget" in answers[-1]["notes"][0]
    assert noise / 3 < np.std(totals) < 2 * noise
    assert np.mean(totals) == pytest.approx(641, abs=6 * noise / 24**0.5)
    assert {answer["fingerprint"] for answer in answers} == {"withheld"}


def test_a_run_spends_its_budget_on_the_count_and_the_steps_together(tmp_path, private):
    site = Site(tmp_path / "site", **STRICT)
    said = site.play(*private, "algorithm=fedavg", "train.epochs=1")
    count, (noise, rate, steps) = site.spendings
    assert steps == math.ceil(said[0]["rows"]["train"] / 8)
    assert rate == pytest.approx(min(1, 4 / steps))  # the noised count may be under four batches
    accountant = PRVAccountant()
    accountant.history = [tuple(count), (noise, rate, steps)]
    spent = said[-2]["header"]["privacy"]
    assert (
        spent["epsilon"]
        == spent["epsilon_of_run"]
        == pytest.approx(accountant.get_epsilon(1e-5), abs=0.02)
    )
    assert 0.99 <= spent["epsilon"] <= 1


def test_a_private_run_goes_on_when_a_row_is_removed(tmp_path, private, caplog):
    site = Site(tmp_path / "site", **STRICT)
    before = site.play(*private)
    site.write(ROWS[20:])
    assert site.play(*private) == before
    assert "rows have changed" in caplog.text
    assert sum(ClientResult.load(site.folder / "runs" / "first").rows.model_dump().values()) == 44


def test_a_limited_site_takes_no_ordered_split(tmp_path, private):
    site = Site(tmp_path / "site", max_epsilon=1)
    assert "split.by=random" in site.register(*private, "split.by=order")["refusal"]
    assert "no split.follows" in site.register(*private, "split.follows=position")["refusal"]


@pytest.mark.parametrize("kind", ["folders", "manifest", "leaf"])
@pytest.mark.slow
def test_odd_images_and_samples_are_left_out_at_home(tmp_path, same_count, caplog, kind):
    def made(odd):
        (root := tmp_path / f"data{odd}").mkdir()
        labels = ["a", "b"] * 6 + ["other"] * odd
        if kind == "leaf":
            x = [[float(n), 1.0] for n in range(len(labels))] + [[1.0]] * odd
            users = {"u": {"x": x, "y": labels + ["a"] * odd}}
            (root / "all.json").write_text(json.dumps({"user_data": users}))
            return root
        for n, label in enumerate(labels):
            (root / label).mkdir(exist_ok=True)
            Image.new("RGB", (8, 8), (20 * n, 0, 0)).save(root / label / f"{n}.png")
        lines = ["path,label", *(f"{label}/{n}.png,{label}" for n, label in enumerate(labels))]
        for name in ("a/broken.png", "stray.png")[: 2 * odd]:
            (root / name).write_text("no image")
        lines += ["a/broken.png,a", "a/absent.png,b", "a/0.png,a"] * odd
        (root / "list.csv").write_text("\n".join(lines))
        return root / "list.csv" if kind == "manifest" else root

    data = "leaf" if kind == "leaf" else "images"
    settings = f"data={data}", *PRIVATE, "model=mlp", "algorithm=fedavg"
    sites = [Site(tmp_path / str(n), data=str(made(n)), kind=data, **STRICT) for n in (0, 1)]
    plain, odd = (site.play(*settings, "data.classes=a,b") for site in sites)
    assert plain == odd
    assert all("header" in reply for reply in odd[1:])
    assert "left out" in caplog.text
    plain, none = (sites[0].play(*settings, f"data.classes={c},z") for c in "ay")
    assert plain[1] == none[1]
    assert "needs data.classes" in sites[0].register(*settings)["refusal"]


@pytest.mark.parametrize("epsilon", ["none", "1000", "auto"])
@pytest.mark.slow
def test_a_site_that_keeps_its_labels_sends_no_sketch(tmp_path, epsilon):
    settings = *TABLE, "rounds=1", "algorithm=dapa", f"algorithm.epsilon={epsilon}"
    keeping, sharing = Site(tmp_path / "a", share_labels=False), Site(tmp_path / "b")
    said = keeping.play(*settings)
    assert list(said[1]["tensors"]) == ["model"]
    assert "sends no sketch" in said[0]["notes"][-1]
    assert (said[-2]["header"]["threshold"], said[-2]["header"]["calibration"]) == (None, [])
    assert list(sharing.play(*settings)[1]["tensors"]) == ["model", "sketch"]


@pytest.mark.slow
def test_a_site_refuses_the_methods_that_need_what_it_keeps(tmp_path):
    def refused(**flags):
        site = Site(tmp_path / uuid.uuid4().hex, **flags)
        said = {
            name: site.register(*TABLE, f"algorithm={name}", *["data.key=name"] * aligned)
            for name in choices("algorithm")
            for aligned in [AlgorithmFile.named(name).aligned]
        }
        return {name for name in said if "drop that flag" in said[name].get("refusal", "")}

    for_tables = "glm", "trees", "stack"
    assert refused(share_labels=False) == {"cordial", "feddistill", "pefll", *for_tables}
    assert refused(keep_scores=True) == {"feddistill", *for_tables}


@pytest.mark.parametrize("labels", [("well", "ill"), ("0", "1")])
@pytest.mark.slow
def test_no_question_at_the_roll_call_gives_the_size_of_a_class(tmp_path, labels, private):
    questions = [
        TABLE,
        (*TABLE, "data.task=regression"),
        (*TABLE, f"data.missing={labels[1]}"),
        (*TABLE, f"data.positive={labels[1]}"),
        (*TABLE, "split.group=y"),
        (*TABLE, private[-1]),
        (*TABLE, "data.target=ward"),
        (*TABLE, "data.target=ward", f"data.missing={labels[1]}"),
        (*TABLE, "data.target=ward", "split.group=y"),
        (*TABLE, "data.target=ward", "data.numbers=y"),
    ]
    said = []
    for every in (3, 4):
        rows = [f"P{n},{n % 2},{'ab'[n // 2 % 2]},{labels[n % every == 1]}" for n in range(120)]
        site = Site(tmp_path / str(every), rows, share_labels=False)
        held_out = "split.val=0", "split.test=0"
        answers = [
            site.register(*question, *held_out, "data.ignore=name") for question in questions
        ]
        said.append([answer | {"fingerprint": None} for answer in answers])
    assert said[0] == said[1]
    assert said[0][0]["rows"]["train"] == said[0][6]["rows"]["train"] == 120
    assert "--no-share-labels" in said[0][2]["refusal"]


def test_a_private_run_of_format_1_resumes_at_its_rate_and_pays_for_no_count(tmp_path):
    root = unpack(ARCHIVES[0], tmp_path)
    run, site = RunFolder(root / "runs" / "deployed-private"), Site.__new__(Site)
    site.folder, federation = root / "sites" / "north", Federation.load(run)
    policy = Policy.load(site.folder)
    policy.model_copy(update={"data": str(root / "tables" / "north.csv"), "max_epsilon": 9}).save(
        site.folder
    )
    name, (before,) = json.loads((run.path / "sites.json").read_text())["run"], site.spendings
    # A larger budget leaves room for one more round.
    config = with_settings(run.config(), {"privacy.epsilon": 3})
    sent = Setup(start="again", config=config, run=name, data_schema=federation.data_schema)
    summary = site.ask(MessageType.REGISTER, sent)["header"]["summary"]
    assert summary["fingerprint"] == federation.clients["north"].fingerprint
    weights = weights_of(build_model(config.model, federation.data_schema, 0))
    assert site.ask(MessageType.TRAIN, sent, Bundle({"shared": weights}), accepted=2)["tensors"]
    assert site.spendings == [[*before[:2], 1.5 * before[2]]]


def test_another_run_from_the_same_model_trains_and_pays_for_itself(tmp_path, private):
    site = Site(tmp_path / "site")
    sent, weights = site.join(*private)
    for run in ("first", "second"):
        site.ask(MessageType.REGISTER, sent := sent.model_copy(update={"run": run}))
        site.ask(MessageType.TRAIN, sent, Bundle({"shared": weights}))
    _count, first, second = site.spendings
    assert first == second


def test_a_site_that_keeps_its_labels_sends_no_hash_to_test_a_guess_against(tmp_path):
    plain = Site(tmp_path / "open").register(*TABLE)["fingerprint"]
    site = Site(tmp_path / "site", share_labels=False)
    sealed = site.register(*TABLE)["fingerprint"]
    assert plain != sealed == site.register(*TABLE, run="second")["fingerprint"]
    site.write(NEIGHBOURS["another label"])
    assert site.register(*TABLE)["fingerprint"] != sealed
    public = Site(tmp_path / "trial", data="digits", part="0", share_labels=False)
    assert public.register("data=digits")["labels"] is None


def test_a_model_that_overflows_on_one_row_does_not_show_that_row(tmp_path, private, same_count):
    said = []
    for name, x in (("with", 10), ("without", 0)):
        site = Site(tmp_path / name, ["A,0,a,ill", f"B,{x},a,ill"], **STRICT)
        whole = "split.val=0", "split.test=0", "train.batch_size=64", "train.steps=1"
        sent, weights = site.join(*private, *whole, "model=linear", "algorithm=fedavg")
        (matrix,) = (tensor for tensor in weights.values() if tensor.dim() == 2)
        matrix[:, 0] = torch.tensor([3e38, -3e38])
        said.append(site.ask(MessageType.TRAIN, sent, Bundle({"shared": weights})))
    assert said[0] == said[1]


@pytest.mark.slow
def test_neighbouring_files_get_the_same_form_of_reply_from_a_private_glm(tmp_path, same_count):
    schema = tmp_path / "schema.yaml"
    features = "{x: {type: number, range: [0, 9]}, ward: {type: category, categories: [a, b]}}"
    schema.write_text(f"task: classification\nclasses: [well, ill]\nfeatures: {features}\n")
    settings = (*TABLE, "algorithm=glm", *PRIVATE[:2], f"data.schema={schema}")
    said, terms = [], {}
    for name, rows in ({"these": ROWS} | NEIGHBOURS).items():
        site = Site(tmp_path / name, rows, max_epsilon=1)
        sent, _ = site.join(*settings)
        fitter = glm_fitter(Problem.of(sent.config, sent.data_schema, ["glm"]))
        said.append([site.summary, site.ask(MessageType.STATISTICS, sent)])
        terms[name] = site.payload.tensors["ranges"]["terms"]
        for steps in (0, 1, 5):
            fitter.steps = steps
            said[-1].append(site.ask(MessageType.TRAIN, sent, Bundle({"glm": fitter.request()})))
            assert said[-1][-1]["tensors"]
        said[-1].append(
            site.ask(MessageType.FINAL_EVALUATION, sent, Bundle({"glm": fitter.result()}))
        )
    assert all(replies == said[0] for replies in said)
    for name in ("one more", "one fewer", "a wrong cell", "a wild cell"):
        assert np.linalg.norm(terms[name] - terms["these"]) <= 3**0.5 + 0.05
