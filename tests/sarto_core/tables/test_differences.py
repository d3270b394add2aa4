"""Clients whose tables disagree, and `data.mapping`."""

import runpy

import numpy as np
import pandas as pd
import pytest
import yaml

from sarto.check import review, summarise
from sarto_core.config import compose
from sarto_core.errors import UserError

TABLE = ("data=table", "data.target=outcome", "algorithm=fedavg", "rounds=10")


def recoded(column, values):
    return lambda table: table.assign(**{column: table[column].map(values)})


def first_cell(column, value, rows=1):
    return lambda table: table.assign(**{column: table[column].mask(table.index < rows, value)})


@pytest.fixture
def mapping(tmp_path):
    def write(text):
        (tmp_path / "mapping.yaml").write_text(text)
        return f"data.mapping={tmp_path / 'mapping.yaml'}"

    return write


MISTAKES = {
    "classes as numbers": (
        recoded("outcome", {"ill": 1, "well": 0}),
        "The target outcome is written 0, 1 at c, and ill, well at a, b.",
        "c: {outcome: {values: {1: ill, 0: well}}}",
    ),
    "classes in other words": (
        recoded("outcome", {"ill": "sick", "well": "healthy"}),
        "The target outcome is written healthy, sick at c",
        "c: {outcome: {values: {sick: ill, healthy: well}}}",
    ),
    "a mistyped class": (
        lambda t: t.assign(outcome=t.outcome.mask(t.index == t.outcome.eq("well").idxmax(), "wel")),
        "The target outcome holds 'wel' at c",
        "c: {outcome: {values: {wel: well}}}",
    ),
    "categories as numbers": (
        recoded("sex", {"M": 1, "F": 2}),
        "Column sex is written 1, 2 at c, and F, M at a, b.",
        "c: {sex: {values: {1: M, 2: F}}}",
    ),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_a_mistake_stops_the_run_and_a_mapping_gives_the_clean_rows(three, agreed, mapping, case):
    change, evidence, fix = MISTAKES[case]
    folder = three(change)
    with pytest.raises(UserError, match=evidence) as stop:
        agreed(folder)
    draft = yaml.safe_load(str(stop.value).partition("data.mapping:\n")[2])
    assert list(draft) == ["c"] and list(draft["c"]) == list(yaml.safe_load(fix)["c"])
    mended = agreed(folder, mapping(fix))
    assert (mended.content, mended.warnings) == (agreed(three()).content, "")


def test_a_draft_cannot_be_used_before_it_is_filled_in(three, agreed, mapping):
    with pytest.raises(UserError) as stop:
        agreed(folder := three(MISTAKES["categories as numbers"][0]))
    with pytest.raises(UserError, match="c.sex.values: replace each CHOOSE"):
        agreed(folder, mapping(str(stop.value).partition("data.mapping:\n")[2]))
    kept = agreed(folder, mapping("c: {sex: {values: {}}}"))
    assert kept.schema.inputs.features["sex"].categories == ["1", "2", "F", "M"]


def test_classes_that_are_numbered_from_one_at_one_client(clinic, save, agreed):
    a, b = (recoded("outcome", {"ill": n + 1, "well": n})(clinic(n)) for n in (0, 1))
    with pytest.raises(UserError, match="is written (1, 2 at b, and 0, 1|0, 1 at a, and 1, 2)"):
        agreed(save(a=a, b=b))


@pytest.mark.parametrize("labels", [("pq", "qr", "pr"), ("01", "23"), ("pq", "pq", "rs", "rs")])
def test_clients_may_truly_hold_other_classes(clinic, save, agreed, labels):
    tables = [recoded("outcome", dict(zip(("ill", "well"), pair, strict=True))) for pair in labels]
    folder = save(**{f"s{n}": change(clinic(n)) for n, change in enumerate(tables)})
    assert agreed(folder).schema.classes == sorted(set("".join(labels)))


@pytest.mark.parametrize(
    "change",
    [
        recoded("sex", {"M": "male", "F": "Female"}),
        recoded("stage", {"I": 1, "II": 2, "III": 3, "IV": 4}),
        recoded("outcome", {"ill": "I", "well": "W"}),
        lambda t: t.assign(outcome=t.outcome.mask(t.index == 7, t.outcome + ".")),
    ],
)
def test_words_that_have_one_reading_give_the_clean_rows(three, agreed, change):
    found, clean = (agreed(folder, "split.by=order") for folder in (three(change), three()))
    for reading in (found, clean):
        reading.pairs = [sorted(zip(x, y, strict=True)) for x, y in reading.content]
    assert found.pairs == clean.pairs
    assert " at c" in found.warnings


def test_a_stray_class_gets_no_weight(three, agreed):
    found = agreed(three(first_cell("outcome", "transferred")), "split.by=order")
    assert (found.schema.class_weights, found.schema.metric) == (None, "accuracy")
    assert "holds 'transferred' at c" in found.warnings


@pytest.mark.parametrize(
    ("column", "code", "rows"),
    [
        ("age", 999, 30),
        ("age", -999, 1),
        ("glucose", 9999, 3),
        ("glucose", 999, 30),
        ("age", -99, 9),
    ],
)
def test_a_code_for_missing_stops_the_run(three, agreed, mapping, column, code, rows):
    folder = three(first_cell(column, code, rows))
    with pytest.raises(UserError, match=rf"Column {column} holds {code} at c, far from") as stop:
        agreed(folder)
    mended = agreed(folder, mapping(str(stop.value).partition("data.mapping:\n")[2]))
    assert mended.content == agreed(three(first_cell(column, np.nan, rows))).content
    agreed(folder, mapping(f"c: {{{column}: {{missing: []}}}}"))


def test_a_code_in_the_target_stops_the_run(three, agreed):
    with pytest.raises(UserError, match="Column age holds -999 at c"):
        agreed(three(first_cell("age", -999, 5)), "data.target=age")


@pytest.mark.parametrize(
    ("change", "evidence", "draft"),
    [
        (lambda t: t.glucose / 18, "is 5.9", {"multiply": 18.016}),
        (lambda t: t.glucose * 2.2, "is 24", {"multiply": 0.45359}),
        (lambda t: t.glucose / 100, "is 1.", {"multiply": 100}),
        (lambda t: 0, "is 0 in every training row at c", {"missing": [0]}),
    ],
)
def test_a_client_that_stands_apart_is_named_and_moves_no_other(
    clinic, save, three, agreed, change, evidence, draft
):
    found = agreed(three(lambda t: t.assign(glucose=change)))
    assert f"Column glucose {evidence}" in found.warnings
    assert yaml.safe_load(found.report["mapping"]) == {"c": {"glucose": draft}}
    without = agreed(save(a=clinic(0), b=clinic(1)))
    assert found.schema.inputs.features["glucose"] == without.schema.inputs.features["glucose"]
    scaled = found.rows["c"].train.x[:, 1]
    assert (scaled.mean(), scaled.std()) == pytest.approx((0, int("multiply" in draft)), abs=1e-5)


def test_patients_who_are_older_at_one_client_are_no_disagreement(three, agreed):
    assert agreed(three(lambda t: t.assign(age=70 + t.age // 4))).warnings == ""


def test_written_units_must_agree(clinic, save, agreed):
    a, b = (
        clinic(n).assign(age=lambda t, u=u: t.age.astype(str) + u)
        for n, u in enumerate((" kg", " lb"))
    )
    with pytest.raises(UserError, match="Column age is written in kg at a and in lb at b"):
        agreed(save(a=a, b=b))


def test_one_wild_cell_moves_no_scale(three, agreed):
    found, empty = (
        agreed(three(first_cell("glucose", value)), "split.by=order") for value in (1.2e7, np.nan)
    )
    wild, clean = (reading.schema.inputs.features["glucose"] for reading in (found, empty))
    assert (wild.mean, wild.std) == pytest.approx((clean.mean, clean.std))
    assert "glucose has values far from all the others at c" in found.warnings


def test_a_long_tail_is_not_wild(save, agreed):
    income = np.random.default_rng(0).lognormal(0, 1.5, 3000)
    found = agreed(
        save(a=pd.DataFrame({"x": income, "outcome": [0, 1] * 1500})), "split.test=0", "split.val=0"
    )
    assert found.schema.inputs.features["x"].std == pytest.approx(income.std())


def test_a_target_in_another_unit_is_predicted_in_that_unit(clinic, save, train):
    def weighed(seed, factor):
        table = clinic(seed)
        return table.assign(outcome=factor * (40 + table.glucose / 4 + table.age / 10))

    folder = save(a=weighed(0, 1), b=weighed(1, 1), c=weighed(2, 1000))
    run = train(*TABLE, f"data.path={folder}")
    new = pd.DataFrame({"glucose": [120], "age": 50, "sex": "M", "stage": "I"})
    found = [run.predict(name, new).prediction.item() for name in "ac"]
    assert found == pytest.approx([75, 75_000], rel=0.01)
    page = (run.path / "report.html").read_text()
    assert page.index("Column outcome is 7.") < page.index('id="scores"')


@pytest.mark.slow
def test_a_mapping_holds_in_training_prediction_and_export(clinic, three, train, mapping, tmp_path):
    def local(table):
        table = table.assign(GLU=table.glucose / 18, sex=table.sex.map({"M": 1, "F": 2}))
        return table.drop(columns="glucose").assign(age=table.age.mask(table.age > 85, -999))

    rules = """
        "*": {age: {missing: [-999]}}
        c: {glucose: {from: GLU, multiply: 18}, sex: {values: {1: M, 2: F}}}
    """
    run = train(*TABLE, f"data.path={three(local)}", mapping(rules))
    new = clinic(9, 50).assign(age=lambda t: t.age.mask(t.age > 85))
    clean = train(*TABLE, f"data.path={three(lambda t: t.assign(age=t.age.mask(t.age > 85)))}")
    expected = clean.predict("c", new).p_ill
    assert run.predict("c", local(clinic(9, 50))).p_ill.tolist() == pytest.approx(expected.tolist())
    exported = runpy.run_path(str(run.export("c", tmp_path / "out") / "predict.py"))["predict"]
    assert exported(local(clinic(9, 50))).p_ill.tolist() == pytest.approx(
        expected.tolist(), abs=1e-5
    )


def test_rows_of_one_file_get_their_own_clients_rules(clinic, save, agreed, mapping):
    a, b = clinic(0).assign(site="a"), clinic(1).assign(site="b")
    odd = b.assign(GLU=b.glucose / 18, sex=b.sex.map({"M": 1, "F": 2})).drop(columns="glucose")
    rules = mapping("b: {glucose: {from: GLU, multiply: 18}, sex: {values: {1: M, 2: F}}}")
    found = agreed(save(all=pd.concat([a, odd])), "data.client_column=site", rules)
    assert found.content == agreed(save(all=pd.concat([a, b])), "data.client_column=site").content


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("d: {age: {multiply: 2}}", "there is no client 'd'"),
        ("c: {age: {from: AGE_Y}}", "c.csv has no column 'AGE_Y', which data.mapping names for c"),
        ('"*": {agee: {multiply: 2}}', "no column 'agee', which data.mapping names. Did you mean"),
        ("c: {age: {times: 2}}", "c.age.times: Extra inputs"),
        ("c: {age: {multiply: two}}", "c.age.multiply: it should be a valid number"),
        ("c: {sex: {multiply: 2}}", "row 2, column sex: '[MF]' is not a number"),
        ("c: {u: {from: age}, v: {from: age}}", "makes v of age, which is ignored or is mapped"),
        ("c: [", "not valid YAML"),
    ],
)
def test_no_rule_is_ignored_in_silence(three, agreed, mapping, text, message):
    with pytest.raises(UserError, match=message):
        agreed(three(), mapping(text))


def test_init_finds_a_unit_that_has_changed_since(clinic, save, train):
    folder = save(a=clinic(0), b=clinic(1))
    first = train(*TABLE, f"data.path={folder}", "rounds=1")
    for seed, name in enumerate("ab"):
        clinic(seed + 5).assign(glucose=lambda t: t.glucose / 18).to_csv(
            folder / f"{name}.csv", index=False
        )
    config = compose({"init": str(first.path)})
    warnings = review(summarise(config), config)["warnings"]
    assert len(warnings) == 2 and all("in the earlier run" in text for text in warnings)


def test_init_takes_a_mapping_only_if_the_earlier_rows_stay_as_they_were(
    clinic, three, train, mapping
):
    folder = three()
    first = train(*TABLE, f"data.path={folder}", "rounds=1")
    for rule in ("glucose: {multiply: 18}", "sex: {values: {M: F}}"):
        with pytest.raises(UserError, match="rows that the earlier run trained on"):
            train(f"init={first.path}", mapping(f"c: {{{rule}}}"))
    renamed = recoded("sex", {"M": 1, "F": 2})(clinic(2)).rename(columns={"age": "Alter"})
    renamed.to_csv(folder / "c.csv", index=False)
    again = mapping("c: {sex: {values: {1: M, 2: F}}, age: {from: Alter}}")
    second = train(f"init={first.path}", again, "rounds=1")
    assert second.results["clients"]["c"]["rows"] == first.results["clients"]["c"]["rows"]


def test_a_client_is_compared_with_a_declared_schema(three, train, tmp_path):
    features = (
        "{glucose: {type: number, mean: 110, std: 25}, sex: {type: category, categories: [F, M]}}"
    )
    schema = tmp_path / "schema.yaml"
    schema.write_text(f"task: classification\nclasses: [well, ill]\nfeatures: {features}")
    folder = three(lambda t: t.assign(glucose=t.glucose / 18, sex=(t.sex == "M") * 1))
    run = train(
        *TABLE, f"data.path={folder}", f"data.schema={schema}", "privacy=dp_sgd", "rounds=1"
    )
    assert [text.partition(" that")[0] for text in run.results["differences"]] == [
        "Column glucose at c lies far from the mean",
        "Column sex at c holds none of the categories",
    ]
