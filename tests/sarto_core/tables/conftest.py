from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from sarto.check import review
from sarto_core.config import compose, parse_overrides, with_settings
from sarto_core.data.schema import Schema
from sarto_core.data.sources import open_dataset


@pytest.fixture(scope="session")
def defaults():
    return compose({"data": "table", "data.target": "outcome", "algorithm": "ditto"})


@pytest.fixture
def patients():
    """Makes a table with a column of each type."""

    def make(rows=60, seed=0):
        random = np.random.default_rng(seed)
        age = random.integers(20, 80, rows)
        return pd.DataFrame(
            {
                "age": age,
                "income": random.uniform(-900, 90_000, rows).round(2),
                "city": random.choice(["Zürich", "New York", "Oslo"], rows),
                "smoker": random.random(rows) < 0.4,
                "seen": pd.Timestamp("2024-01-01")
                + pd.to_timedelta(random.integers(0, 365, rows), "D"),
                "dose": random.choice([np.nan, 1.125, 2.5], rows),
                "outcome": np.where(age + random.normal(0, 8, rows) > 50, "yes", "no"),
            }
        )

    return make


@pytest.fixture
def save(tmp_path_factory):
    """Writes each client's DataFrame, text or bytes to a file in a new folder."""

    def write(**files):
        folder = tmp_path_factory.mktemp("sites")
        for name, content in files.items():
            text = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
            (folder / f"{name}.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return folder

    return write


@pytest.fixture
def agreed(defaults):
    """The roll call and the encoded rows, with no training."""

    def call(path, *overrides):
        settings = {"data.path": str(path)} | parse_overrides(overrides)
        if "partition" in settings:
            config = compose(
                {"data": "table", "data.target": "outcome", "algorithm": "ditto"} | settings
            )
        else:
            config = with_settings(defaults, settings)
        source = open_dataset(config)
        summaries = {name: source.summary(name) for name in source.names}
        report = review(summaries, config)
        schema = Schema.model_validate(report["encoding"])
        rows = {name: source.rows(name, schema) for name in source.names}
        return SimpleNamespace(
            config=config,
            source=source,
            summaries=summaries,
            report=report,
            schema=schema,
            rows=rows,
            warnings=" ".join(report["warnings"]),
            content=[
                (part.x.tolist(), part.y.tolist()) for splits in rows.values() for part in splits
            ],
            fingerprints=[summary.fingerprint for summary in summaries.values()],
        )

    return call


@pytest.fixture
def clinic():
    """Makes a table whose three columns together foretell the outcome in some 88% of rows."""

    def make(seed=0, rows=300):
        random = np.random.default_rng(seed)
        glucose, age = random.normal(110, 25, rows).round(), random.integers(30, 90, rows)
        male, stage = random.random(rows) < 0.5, random.integers(1, 5, rows)
        risk = 3 * (glucose - 110) / 25 + 1.5 * (age - 60) / 17 + 2 * (male - 0.5)
        ill = risk + random.logistic(size=rows) > 0
        return pd.DataFrame(
            {
                "glucose": glucose,
                "age": age,
                "sex": np.where(male, "M", "F"),
                "stage": np.array(["", "I", "II", "III", "IV"])[stage],
                "outcome": np.where(ill, "ill", "well"),
            }
        )

    return make


@pytest.fixture
def three(clinic, save):
    """Saves the clinics a, b and c, with a change to the last."""
    return lambda change=lambda t: t: save(a=clinic(0), b=clinic(1), c=change(clinic(2)))
