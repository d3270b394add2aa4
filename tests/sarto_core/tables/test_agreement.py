import numpy as np
import pandas as pd
import pytest

from sarto.check import review, write_draft
from sarto_core.config import Config, compose
from sarto_core.data.merging.schemas import merge_summaries
from sarto_core.data.merging.tables import Tables
from sarto_core.data.sources import open_site_dataset
from sarto_core.data.tables.encoding import encode_table, encode_target
from sarto_core.errors import UserError

ALL_TRAIN = ("split.val=0", "split.test=0")


def test_an_encoding_worked_out_by_hand(save, agreed):
    a = "x,Eye Colour,outcome\n" + "1,blue,a\n" * 3 + "1,blue,b\n" * 2
    b = "outcome,eye_colour,X\n" + "B ,Brown,3\n" * 4 + "c,Brown,3\nc,green,\n"
    found = agreed(save(a=a, b=b), *ALL_TRAIN)
    assert found.schema.classes == ["a", "B", "c"]
    assert sorted(found.rows["a"].train.y) == [0, 0, 0, 1, 1]
    # blue, brown, (x − 2) / 1, x is missing
    assert found.rows["a"].train.x[0].tolist() == [1, 0, -1, 0]
    assert sorted(found.rows["b"].train.x.tolist()) == [[0, 0, 0, 1], *[[0, 1, 1, 0]] * 5]
    assert found.report["clients"]["b"]["labels"] == {"B": 4, "c": 2}
    new = pd.DataFrame({"X": [5, None, 1e9], "eye colour": ["BLUE", "grey", None], "other": 1})
    assert encode_table(inputs=found.schema.inputs, data=new).tolist() == [
        [1, 0, 3, 0],
        [0, 0, 0, 1],
        [0, 0, 10, 0],
    ]
    y, known = encode_target(new.assign(outcome=["C", None, "a"]), found.schema)
    assert (y.tolist(), known.tolist()) == ([2, 0], [True, False, True])
    with pytest.raises(UserError, match="no column 'x'"):
        encode_table(inputs=found.schema.inputs, data=new.drop(columns="X"))
    with pytest.raises(UserError, match="row 1, column outcome: 'd' is not one of"):
        encode_target(new.assign(outcome=["a", "d", "a"]), found.schema)


def test_scales_are_those_of_the_pooled_training_rows(patients, save, agreed):
    found = agreed(save(a=patients(40), b=patients(90, 1)), "data.target=income")
    train = [rows.train for rows in found.rows.values()]
    for values in (
        np.concatenate([r.x[:, 0] for r in train]),
        np.concatenate([r.y for r in train]),
    ):
        assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=1e-5)


def test_held_out_rows_shape_nothing(patients, save, agreed):
    table = patients()
    before = agreed(save(a=table), "split.by=order")
    held_out = np.concatenate(before.source.row_numbers("a")[1:])
    table.loc[held_out, ["income", "city", "outcome"]] = [1e7, "Atlantis", "yes"]
    after = agreed(save(a=table), "split.by=order")
    assert after.schema == before.schema
    assert after.fingerprints != before.fingerprints


def test_new_native_rows_are_encoded_as_the_files_were(patients, save, agreed):
    found = agreed(save(a=(table := patients(250))), *ALL_TRAIN)
    assert found.schema.inputs.features["seen"].cycles == [365.25, 7.0]
    table = table.iloc[found.source.row_numbers("a")[0]]
    for frame in (table, table.convert_dtypes(), table.astype(object), table.to_dict("records")):
        assert np.array_equal(
            encode_table(inputs=found.schema.inputs, data=frame), found.rows["a"].train.x
        )


def test_a_rare_category_never_leaves_by_name(patients, save, agreed):
    table = patients()
    table.loc[:3, "city"] = "Atlantis"
    assert "Atlantis" not in agreed(save(a=table), *ALL_TRAIN).summaries["a"].model_dump_json()
    table.loc[4, "city"] = "Atlantis"
    assert "Atlantis" in agreed(save(a=table), *ALL_TRAIN).summaries["a"].model_dump_json()


def test_identifiers_and_text_are_named(patients, save, agreed):
    table = patients().assign(
        patient_id=np.random.default_rng(0).permutation(10_000)[:60],
        line=range(60),
        ticket=[f"T{n * 7}" for n in range(60)],
        notes=[f"came in with pain for {n} days" for n in range(60)],
    )
    found = agreed(save(a=table, b=table))
    for phrase in (
        *(f"{name} looks like an identifier" for name in ("patient_id", "ticket")),
        "line counts rows, and may be an identifier",
        "notes looks like free text",
    ):
        assert phrase in found.warnings
    assert len(found.report["warnings"]) == 4
    assert set(found.report["features"]) == {*patients().columns, "line"} - {"outcome"}
    assert "patient_id" in agreed(save(a=table), "data.numbers=patient_id").report["features"]


def test_types_that_differ_between_clients(patients, save, agreed):
    a = patients().assign(grade=[1, 2] * 30, flag=[0, 1, 1] * 20, only_here=1)
    b = patients().assign(grade=["2.0", "3b"] * 30, flag=["no", "yes", "yes"] * 20, dose=None)
    found = agreed(save(a=a, b=b))
    features = found.schema.inputs.features
    assert features["grade"].categories == ["1", "2.0", "3b"]
    assert (features["flag"].type, features["dose"].type) == ("boolean", "number")
    assert "only_here is left out, because b has no such column" in found.warnings
    with pytest.raises(UserError, match="income holds numbers at a and words at b"):
        agreed(save(a=a, b=b.assign(income=["low", "high"] * 30)))


@pytest.mark.parametrize(
    ("labels", "overrides", "classes"),
    [
        ([0, 1.0, 10, 2], (), ["0", "1", "2", "10"]),
        (["007", "010"], (), ["007", "010"]),
        (["-", "+"], (), ["+", "-"]),
        (["yes", "yes", "0", "0", "No", "TRUE"], (), ["0", "yes"]),
        (["ok"] * 19 + ["fraud"], (), ["ok", "fraud"]),
        (["ill", "well"], ("data.positive=ILL",), ["well", "ill"]),
        ([0, 1, 2], ("data.positive=1,2",), ["negative", "positive"]),
        ([1, 2, 3], ("data.task=regression",), []),
        ([0.5, 1, 2], (), []),
        (list(range(30)), (), []),
        (list(range(30)), ("data.task=classification",), [str(n) for n in range(30)]),
    ],
)
def test_the_task_and_the_classes(labels, overrides, classes, patients, save, agreed):
    table = patients().assign(outcome=labels * (60 // len(labels)))
    found = agreed(save(a=table), *overrides, *ALL_TRAIN)
    assert found.schema.classes == classes
    if classes:
        assert set(found.rows["a"].train.y) == set(range(len(classes)))


def test_a_rare_class_changes_the_metric_and_the_weights(patients, save, agreed):
    folder = save(a=patients(100).assign(outcome=["yes"] * 4 + ["no"] * 96))
    found = agreed(folder, *ALL_TRAIN)
    assert found.schema.metric == "balanced_accuracy"
    assert found.schema.class_weights == pytest.approx([100 / 192, 100 / 8])
    assert "Class yes is rare (4% of" in found.warnings
    plain = agreed(folder, *ALL_TRAIN, "metric=auprc", "train.class_weight=none").schema
    assert (plain.metric, plain.class_weights) == ("auprc", None)
    common = agreed(save(a=patients())).schema
    assert (common.metric, common.class_weights) == ("accuracy", None)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.ignore=agee", "data.ignore names. Did you mean age"),
        ("data.positive=maybe", "holds no, yes"),
        ("data.task=regression", r"row \d, column outcome"),
        ("data.client_column=site", "no column 'site'"),
        ("data.ignore=age,income,city,smoker,seen,dose", "No column is left"),
        ("split.by=city", "column city: .* is not a date"),
        ("split.group=dose", "column dose: '' is missing"),
        ("metric=rmse", "not defined for 2 classes"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(override, message, patients, save, agreed):
    with pytest.raises(UserError, match=message):
        agreed(save(a=patients()), override)


def test_a_code_for_missing_can_be_named(patients, save, agreed):
    table = patients()
    clean = agreed(save(a=table))
    for coded in (table.fillna(-999), table.fillna(-999).to_parquet()):
        assert agreed(save(a=coded), "data.missing=-999").content == clean.content


def test_summaries_are_not_trusted(patients, save, agreed):
    found = agreed(save(a=patients(), b=patients(seed=1), c=patients(seed=2)))
    honest = found.summaries["c"]

    def claiming(**moments):
        columns = honest.description["columns"] | {"age": {"kind": "number", "moments": moments}}
        description = honest.description | {"columns": columns}
        return found.summaries | {"c": honest.model_copy(update={"description": description})}

    for wrong in ({"count": -1}, {"mean": float("nan")}, {"std": "wide"}, {"mean": 1e300}):
        with pytest.raises(UserError, match="Client c sent a description"):
            merge_summaries(claiming(**wrong), found.config)
    lies = claiming(count=10**9, mean=1e30, std=1e50)
    age = Tables(lies, found.config.data, robust=True).schema().inputs.features["age"]
    assert 40 < age.mean < 60
    assert 10 < age.std < 25


def test_a_site_may_withhold_its_labels(patients, save, agreed):
    found = agreed(save(a=patients(), b=patients(seed=1)))
    withheld = {name: s.model_copy(update={"labels": None}) for name, s in found.summaries.items()}
    assert review(withheld, found.config)["encoding"] == found.report["encoding"]


@pytest.mark.parametrize("target", ["outcome", "income"])
def test_a_declared_schema_encodes_alike_and_nothing_leaves(
    target, patients, save, agreed, tmp_path
):
    folder, draft = save(a=patients(), b=patients(seed=1)), tmp_path / "schema.yaml"
    learnt = agreed(folder, f"data.target={target}")
    write_draft(learnt.report, draft)
    declared = agreed(folder, f"data.target={target}", f"data.schema={draft}")
    assert (declared.schema, declared.content) == (learnt.schema, learnt.content)
    draft.unlink()
    sent = Config.model_validate_json(declared.config.model_dump_json())
    summary = open_site_dataset(sent, "north", folder / "a.csv").summary("north")
    assert (summary.description, summary.labels) == ({"kind": "table"}, None)


def test_a_schema_written_by_hand(save, agreed, tmp_path):
    schema = tmp_path / "schema.yaml"
    schema.write_text(
        "task: classification\nclasses: [no, yes]\nfeatures:\n"
        "  x: {type: number, mean: 1, std: 2}\n  land: {type: category, categories: [NO, SE]}\n"
    )
    settings = (f"data.schema={schema}", *ALL_TRAIN)
    (rows,) = agreed(save(a="land,x,outcome\nNO,5,yes\n"), *settings).rows.values()
    assert (rows.train.x.tolist(), rows.train.y.tolist()) == ([[2, 1, 0]], [1])
    with pytest.raises(UserError, match="row 2, column outcome: 'maybe'"):
        agreed(save(a="land,x,outcome\nNO,5,maybe\n"), *settings)
    schema.write_text(schema.read_text().replace("std: 2", "std: 0"))
    with pytest.raises(UserError, match=r"features.x.number.std: .*greater than 0"):
        agreed(save(a="land,x,outcome\nNO,5,yes\n"), *settings)


def test_a_message_cannot_make_a_client_open_a_file(defaults, tmp_path):
    (path := tmp_path / "s.yaml").write_text("task: regression\nfeatures: {x: {type: number}}\n")
    message = defaults.model_dump_json().replace('"schema":null', f'"schema":"{path}"')
    with pytest.raises(ValueError, match="should be an object"):
        Config.model_validate_json(message)


def test_a_site_tells_its_server_where_a_wrong_cell_is_but_not_what(patients, save, defaults):
    table = patients().astype({"age": str})
    table.loc[3, "age"] = "ask Ms Keller"
    with pytest.raises(UserError, match="row 5, column age") as refusal:
        open_site_dataset(defaults, "north", save(a=table) / "a.csv").summary("north")
    assert "Keller" not in str(refusal.value)


@pytest.mark.parametrize(
    ("aggregator", "metric"), [("mean", "balanced_accuracy"), ("median", "accuracy")]
)
def test_a_robust_run_takes_no_class_weights_from_one_clients_claim(
    aggregator, metric, patients, save, agreed
):
    found = agreed(save(a=patients(), b=patients(seed=1), c=patients(seed=2)))
    lies = found.summaries | {
        "c": found.summaries["c"].model_copy(update={"labels": {"no": 10**9}})
    }
    settings = {"data": "table", "data.target": "outcome", "algorithm": "ditto"}
    config = compose(settings | {"aggregator": aggregator})
    assert merge_summaries(lies, config).schema.metric == metric
