"""Small files under the names that the manual uses, made in the current folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import TensorDataset

import sarto
from client_app.policy import Policy
from sarto.deploy.membership import initialise
from sarto_core.runs.folder import RunFolder
from tests.pretrained import reviews
from tests.processes import ROOT
from tests.views import saved, sides


def patients(seed=0, count=60):
    random = np.random.default_rng(seed)
    age = random.integers(30, 80, count)
    return pd.DataFrame(
        {
            "age": age,
            "smoker": random.choice(["yes", "no"], count),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.permutation(count), "D"),
            "ward": random.choice(["north", "south"], count),
            "diagnosis": np.where(age + random.normal(0, 9, count) > 55, "ill", "healthy"),
        }
    )


def scan(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(list(bytes(file))).integers(256, size=(8, 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file)


def sites():
    saved({"north": patients(0), "south": patients(1)}, Path("sites"))
    patients(2, 5).to_csv("new_patients.csv", index=False)


def with_notes():
    north, south = (patients(seed).assign(note=reviews(60, seed).note) for seed in (0, 1))
    saved({"north": north, "south": south}, Path("sites"))


def followed_up():
    def outcomes(seed):
        table, random = patients(seed), np.random.default_rng(seed + 9)
        flags = {name: random.integers(2, size=60) for name in ("died", "fever", "rash")}
        amounts = {name: random.integers(1, 900, 60) for name in ("days", "visits", "years")}
        return table.assign(**flags, **amounts)

    saved({"north": outcomes(0), "south": outcomes(1)}, Path("sites"))
    outcomes(2).to_csv("new_patients.csv", index=False)


def regions():
    sites()
    trial = pd.concat(patients(number).assign(regl=number) for number in (4, 5))
    trial.rename(columns={"diagnosis": "day30"}).assign(grpl=1, grps=2, tpa=3).to_csv(
        "gusto.csv", index=False
    )


def first_run():
    sites()
    sarto.run("data=table", "data.path=sites/*.csv", "data.target=diagnosis", out="runs/may")


def a_further_site():
    first_run()
    patients(3).to_csv("sites/west.csv", index=False)


def a_sites_model():
    first_run()
    shutil.copytree(RunFolder("runs/may").client("north"), "state/runs/may")
    Policy(name="north", data="digits").save(Path("state"))


def a_kit_to_come():
    Path("a.zip").symlink_to("fed/kits/a.zip")
    Path("a.csv").touch()


def federation():
    kit = initialise(Path("fed"), "127.0.0.1", 9092, ["north"]).kit("north")
    for name in "kit", "north", "air", "NAME":
        shutil.copy(kit, f"{name}.zip")
    for name in "patients", "data", "air":
        Path(f"{name}.csv").touch()


def cities():
    saved(sides(80), Path("sites"))
    saved(sides(5, seed=1), Path("new"))
    Path("secret.txt").write_text("known to the three sites only")
    Path("incoming").mkdir()
    Path("site").mkdir()
    Policy(name="air", data="digits").save(Path("site"))


def scans():
    for site in "north", "south":
        for number in range(12):
            scan(Path("scans", site, ("benign", "malignant")[number % 2], f"{number}.png"))


def leaf():
    random, labels = np.random.default_rng(0), [0, 1] * 6
    tweets = [["1", "date", "query", "user", ("so sad", "so glad")[y], "test"] for y in labels]
    for name, x in ("femnist", random.random((12, 784)).tolist()), ("sent140", tweets):
        (folder := Path("leaf/data", name)).mkdir(parents=True)
        users = {user: {"x": x, "y": labels} for user in "ab"}
        content = {"users": list(users), "num_samples": [12, 12], "user_data": users}
        (folder / "all_data.json").write_text(json.dumps(content))


def examples():
    shutil.copytree(ROOT / "examples", "examples")


def variables():
    """What the Python blocks take as given."""
    x, y, north, south = torch.randn(20, 4), torch.arange(20) % 2, patients(0), patients(1)
    return {
        "x": x,
        "y": y,
        "north_dataset": TensorDataset(-x, y),
        "Net": lambda: torch.nn.Linear(4, 2),
        "north_frame": north,
        "south_frame": south,
        "frame": pd.concat([north.assign(site="north"), south.assign(site="south")]),
    }


BY_PAGE = {
    "README.md": [regions],
    "docs/algorithms/glm.md": [sites],
    "docs/algorithms/cordial.md": [cities, federation],
    "docs/deploying.md": [a_sites_model, a_kit_to_come],
    "docs/edge-devices.md": [federation],
    "docs/formats.md": [leaf],
    "docs/images-and-custom-data.md": [scans, federation],
    "docs/onboarding.md": [a_further_site, federation],
    "docs/outcomes.md": [followed_up],
    "docs/own-method.md": [examples],
    "docs/pretrained.md": [scans],
    "docs/privacy.md": [sites],
    "docs/site-it.md": [a_sites_model, federation],
    "docs/study.md": [sites],
    "docs/text.md": [with_notes],
    "docs/your-data.md": [sites],
}
