"""What a server can and cannot make a site do. The real ClientApp, in this process."""

import json
import uuid
from pathlib import Path

import pytest
from flwr.app import Context, Message, RecordDict
from PIL import Image

from client_app.app import app
from client_app.gate import SITE
from client_app.gate.admission import admit_config
from client_app.policy import Policy
from client_app.study.approvals import Approvals
from sarto.deploy.site import allowed_code
from sarto.deploy.site_data import describe_data, site_data_flags
from sarto.flower.grid import claim_task_identity
from sarto_core.bundle import Bundle
from sarto_core.config import Config, compose, parse_overrides
from sarto_core.data.merging.schemas import merge_summaries
from sarto_core.errors import UserError
from sarto_core.protocol.messages import (
    ClientInfo,
    MessageType,
    Refusal,
    Request,
    Setup,
    encode,
    pack,
    read_header,
)

TABLE = ("data=table", "data.target=y", "algorithm=ditto")


def setup(*overrides, run="first", **fields):
    config = compose(parse_overrides(["engine=deployment", "engine.dir=/server/fed", *overrides]))
    return Setup(start=uuid.uuid4().hex, config=config, run=run, **fields)


def answer_once_approved(message, folder):
    """As at a site whose operator approves any study."""
    context = Context(1, 2, {SITE: str(folder)}, RecordDict(), {})
    reply = app(message, context)
    if reply.has_error() or "waiting" not in reply.content["header"]:
        return reply
    with Approvals.changing(folder) as record:
        record.approve(record.waiting, "approve", Policy.load(folder))
    return app(message, context)


class Site:
    def __init__(self, folder):
        self.folder, self.file = folder, folder / "own.csv"
        lines = [f"Patient{row},{row % 7},{int(row % 4 == 0)}" for row in range(40)]
        self.file.write_text("\n".join(["name,x,y", *lines]))

    def policy(self, **flags):
        return Policy(**{"name": "north", "data": str(self.file)} | flags)

    def answer(self, kind, sent, request=None, payload=None, /, **flags):
        self.policy(**flags).save(self.folder)
        claim_task_identity()
        text = sent if isinstance(sent, str) else sent.model_dump_json()
        message = Message(pack(request or Request(state_version=1), payload, text), 2, kind.value)
        return answer_once_approved(message, self.folder)

    def register(self, sent, **flags):
        return read_header(self.answer(MessageType.REGISTER, sent, **flags).content, ClientInfo)

    @property
    def log(self):
        return (self.folder / "sent.jsonl").read_text()


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    return Site(tmp_path / "site")


def test_it_reads_its_own_file_whatever_path_is_asked(site, tmp_path):
    (tmp_path / "other.csv").write_text("x,y\n1,0\n2,1\n")
    rows = site.register(setup(*TABLE, f"data.path={tmp_path}/other.csv")).summary.rows
    assert rows.train + rows.val + rows.test == 40
    with pytest.raises(Refusal, match="this site holds data=table"):
        site.register(setup("data=mnist"))


def test_a_path_in_place_of_a_schema_is_never_opened(site, tmp_path):
    (tmp_path / "schema.yaml").write_text("task: regression\nfeatures: {x: {type: number}}\n")
    sent = setup(*TABLE, f"data.schema={tmp_path}/schema.yaml").model_dump(mode="json")
    assert site.register(json.dumps(sent)).summary.description == {"kind": "table"}
    sent["config"]["data"]["schema"] = f"{tmp_path}/schema.yaml"
    assert site.answer(MessageType.REGISTER, json.dumps(sent)).has_error()


@pytest.mark.parametrize("run", ["../../outside", "/etc", "..", "a\0b", "x" * 5000])
def test_it_writes_only_inside_its_folder(site, tmp_path, run):
    sent = setup(*TABLE, f"out={tmp_path}/servers", run=run, earlier_run=run)
    config = admit_config(sent, site.policy(), site.folder)
    assert Path(config.out).resolve().parent == site.folder / "runs"
    assert config.init == config.out
    site.register(sent)
    assert list(tmp_path.iterdir()) == [site.folder]


def test_text_that_the_policy_does_not_know_is_refused(site):
    class Later(Config):
        plugins: list[str] | None = None

    sent = setup("partition=file", "partition.path=/etc/passwd")
    with pytest.raises(UserError, match=r"partition\.path could name a file"):
        admit_config(sent, site.policy(data="digits"), site.folder)
    later = Later(**setup(*TABLE).config.model_dump(), plugins=["os:system"])
    with pytest.raises(UserError, match="plugins could name a file or a module"):
        admit_config(sent.model_copy(update={"config": later}), site.policy(), site.folder)


@pytest.mark.parametrize(
    "algorithm", [{"name": "../../evil"}, {"name": "fedavg", "solver": {"_target_": "os:system"}}]
)
def test_no_algorithm_but_its_own_is_imported(site, algorithm):
    sent = setup(*TABLE).model_dump(mode="json")
    sent["config"]["algorithm"] = algorithm
    with pytest.raises(Refusal, match="algorithm"):
        site.register(json.dumps(sent))


def test_a_model_is_built_only_from_what_the_operator_named(site, tmp_path):
    for place in (tmp_path, site.folder):
        (place / "net.py").write_text("def build(): ...\ndef other(): ...\n")
    policy = site.policy(allow=allowed_code([f"{site.folder}/net.py:build"]), weights="/own.pt")

    def model(*overrides, policy=policy):
        return admit_config(setup(*TABLE, *overrides), policy, site.folder).model

    custom = ("model=custom", f"model.factory={tmp_path}/net.py:build")
    assert model(*custom).factory == f"{site.folder}/net.py:build"
    for factory in (f"{tmp_path}/net.py:other", "os:system"):
        with pytest.raises(UserError, match="not allowed at this site"):
            model("model=custom", f"model.factory={factory}")
    assert model("model.weights=/etc/passwd").weights == "/own.pt"
    with pytest.raises(UserError, match="--weights"):
        model("model.weights=/etc/passwd", policy=site.policy())
    timm = ("model=timm", "model.backbone=resnet18")
    with pytest.raises(UserError, match="--allow-backbone resnet18"):
        model(*timm)
    assert model(*timm, policy=site.policy(allow_backbone=["resnet18"])).pretrained


def test_it_attacks_only_if_its_operator_agrees(site):
    sent = setup(*TABLE, "attack=sign_flip")
    assert admit_config(sent, site.policy(), site.folder).attack.name == "none"
    assert (
        admit_config(sent, site.policy(allow_attacks=True), site.folder).attack.name == "sign_flip"
    )
    reply = site.answer(MessageType.TRAIN, sent, Request(state_version=1, attackers=["north"]))
    assert "--allow-attacks" in reply.content["header"]["refusal"]


def test_its_flags_decide_the_device_the_threads_and_the_width(site):
    sent = setup(*TABLE, "device=cuda", "threads=4096")
    config = admit_config(sent, site.policy(device="cpu", threads=3), site.folder)
    assert (config.device, config.threads) == ("cpu", 3)
    assert admit_config(sent, site.policy(), site.folder).threads < 4096
    with pytest.raises(UserError, match=r"trains the whole model.*--max-width 0.5"):
        site.register(setup(*TABLE), max_width=0.5)
    with pytest.raises(UserError, match=r"trains no width below 0.2.*--max-width 0.1"):
        site.register(setup(*TABLE, "algorithm=fjord"), max_width=0.1)
    sent = setup(*TABLE, "algorithm=fjord")
    schema = merge_summaries({"north": site.register(sent).summary}, sent.config).schema
    sent = sent.model_copy(update={"data_schema": schema})
    too_wide = sent, None, encode(Bundle(values={"width": 0.6}))
    reply = site.answer(MessageType.TRAIN, *too_wide, max_width=0.5)
    assert "no width below 0.6" in reply.content["header"]["refusal"]
    with pytest.raises(UserError, match="--max-width 2"):
        Policy.from_flags(name="north", data="digits", max_width=2)


def test_a_site_that_names_its_target_gives_no_other_column_away(site):
    local = site_data_flags(str(site.file), None, ["data.target=y", "data.ignore=name"])["table"]
    summary = site.register(setup(*TABLE), table=local).summary
    assert list(summary.description["columns"]) == ["x"]
    for trick in (["data.target=name"], ["data.target=y", "data.columns=y,a,b"]):
        with pytest.raises(Refusal, match="by its own settings"):
            site.register(setup("data=table", *trick), table=local)
    assert "Patient" not in site.log
    with pytest.raises(UserError, match="rounds is not a site's to set"):
        site_data_flags(str(site.file), None, ["rounds=3"])


def test_the_site_says_what_kind_of_data_it_holds(site, tmp_path):
    for number in range(20):
        (folder := tmp_path / "scans" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (number, 0, 0)).save(folder / f"{number}.png")
    with pytest.raises(UserError, match="say what this is"):
        site_data_flags(str(folder.parent), None, [])
    scans = site_data_flags(str(folder.parent), None, ["data=images"])
    summary = site.register(setup("data=images"), **scans).summary
    assert sum(summary.rows.model_dump().values()) == 20
    assert describe_data(site.policy(**scans)).startswith(f"{summary.rows.train} rows")
    with pytest.raises(Refusal, match="this site holds data=table"):
        site.register(setup("data=images", "data.path_column=name"))
    with pytest.raises(Refusal, match=r"data\.factory=os:system is not allowed"):
        site.register(setup("data=custom", "data.factory=os:system"), kind="custom")


def test_label_counts_stay_if_the_site_says_so(site):
    shared = site.register(setup(*TABLE)).summary
    assert shared.labels.keys() == {"0", "1"}
    sent = setup(*TABLE)
    kept = site.register(sent, share_labels=False).summary
    assert kept.labels is None
    assert kept.description["target"] == {"name": "y", "values": ["0", "1"], "moments": {}}
    assert merge_summaries({"north": kept}, sent.config).schema.classes == ["0", "1"]


def test_a_wrong_cell_is_shown_at_the_site_and_not_to_the_server(site, caplog):
    with pytest.raises(Refusal, match="row 2"):
        site.register(setup(*TABLE, "data.numbers=name"))
    assert "Patient0" in caplog.text
    assert "row 2" in site.log
    assert "Patient" not in site.log


def test_an_exceptions_text_stays_at_the_site(site, caplog, monkeypatch):
    def fail(*arguments):
        raise KeyError("Patient7")

    monkeypatch.setattr("client_app.site.deployed.open_site_dataset", fail)
    reply = site.answer(MessageType.REGISTER, setup(*TABLE))
    assert reply.error.reason.startswith("KeyError;")
    assert "Patient7" in caplog.text
    assert "Patient7" not in reply.error.reason + site.log


def test_it_does_not_train_on_rows_that_changed_after_the_roll_call(site):
    sent = setup(*TABLE, "algorithm=local")
    schema = merge_summaries({"north": site.register(sent).summary}, sent.config).schema

    def after_a_restart():
        again = sent.model_copy(update={"data_schema": schema, "start": uuid.uuid4().hex})
        return site.answer(MessageType.TRAIN, again).content["header"]

    assert "refusal" not in after_a_restart()
    site.file.write_text(site.file.read_text() + "\nPatient40,3,1")
    assert "data has changed" in after_a_restart()["refusal"]


def test_a_latecomer_whose_columns_do_not_fit_says_so(site):
    sent = setup(*TABLE)
    schema = merge_summaries({"north": site.register(sent).summary}, sent.config).schema
    site.file.write_text(site.file.read_text().replace("name,x,y", "name,other,y"))
    with pytest.raises(Refusal, match="no column 'x'"):
        site.register(setup(*TABLE, data_schema=schema))


@pytest.mark.parametrize(
    "text", ["dose: {from: x}", "north: {dose: {from: x}}\nsouth: {z: {add: 1}}"]
)
def test_a_site_gives_its_own_part_of_the_mapping(site, tmp_path, text):
    (tmp_path / "own.yaml").write_text(text)
    (tmp_path / "all.yaml").write_text('"*": {dose: {multiply: 100}}')
    local = site_data_flags(str(site.file), None, [f"data.mapping={tmp_path}/own.yaml"], "north")
    summary = site.register(setup(*TABLE, f"data.mapping={tmp_path}/all.yaml"), **local).summary
    columns = summary.description["columns"]
    assert "x" not in columns
    assert 200 < columns["dose"]["moments"]["mean"] < 400


@pytest.mark.parametrize(
    ("rule", "flags", "message"),
    [
        ("y: {from: x}", {}, "would put another column in the place of y"),
        ("z: {from: Y}", {}, "would put another column in the place of y"),
        ("who: {from: name}", {}, "makes who of name, which is ignored"),
        ("y: {missing: [1]}", {"share_labels": False}, "takes a value of y for missing"),
    ],
)
def test_a_servers_mapping_gets_past_no_flag(site, tmp_path, rule, flags, message):
    (tmp_path / "all.yaml").write_text(f"north: {{{rule}}}")
    local = site_data_flags(str(site.file), None, ["data.target=y", "data.ignore=name"])
    with pytest.raises(Refusal, match=message):
        site.register(setup(*TABLE, f"data.mapping={tmp_path}/all.yaml"), **local, **flags)
