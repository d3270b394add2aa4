"""Makes `format-N.tar.gz`: what a release stores, and the numbers that it gave.

Run it once for each format, with the first release that writes it, and never replace an archive:

    PYTHONPATH=CLONE_OF_THE_RELEASE unshare -rnm sh -c \
        'ip link set lo up && mount -t tmpfs none /srv && python -P tests/stored/make.py /srv/sarto'

Stored files name the folder that they were made in, hence the neutral one. The archive keeps file
modes and times, which git would not. Its rows are made up, and its keys are throwaway test keys.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from openpyxl import Workbook
from PIL import Image

import sarto
from sarto.deploy import keys
from sarto.deploy.membership import initialise
from sarto_core.runs.folder import RunFolder
from sarto_core.storage import FORMAT
from tests.deployment.federations import federation
from tests.processes import command

SITES = ("north", "south")
QUICK = ("engine.workers=1", "threads=1", "device=cpu")
TARGET = ("data=table", "data.target=outcome")
TABLE = (*TARGET, "data.ignore=stay", "data.categories=code")
FILES = "data.path=tables/*.csv"
PRIVATE = ("privacy=dp_sgd", "privacy.epsilon=2", "data.schema=schema.yaml", "train.batch_size=16")
RUNS = {
    "table": (*TABLE, FILES, "rounds=4"),
    "regression": ("data=table", "data.target=stay", "data.ignore=outcome", FILES, "rounds=4"),
    "workbook": (*TABLE, "data.path=workbooks/*.xlsx", "rounds=4"),
    "private": (*TARGET, FILES, *PRIVATE, "rounds=4"),
    "images": ("data=images", "data.path=images", "data.size=4", "model=linear", "rounds=4"),
    "arrays": ("model=mlp", "model.hidden=[8]", "rounds=4"),
}
NEW_ROWS = {"workbook": "new.xlsx", "images": "images/south", "arrays": "arrays/south.npz"}
random = np.random.default_rng(0)


def patients(rows):
    age, oxygen = random.normal(60, 12, rows), random.integers(80, 100, rows)
    smoker, ward = random.random(rows) < 0.4, random.integers(3, size=rows)
    code, day = random.integers(3, size=rows), random.integers(700, size=rows)
    risk = (age - 60) / 12 + smoker - (oxygen - 90) / 8 + (ward - code) / 2 + day / 700 - 0.9
    return pd.DataFrame(
        {
            "age": age.round(1),
            "glucose": np.where(
                random.random(rows) < 0.1, np.nan, random.normal(100, 15, rows).round()
            ),
            "ward": np.array(["East", "West", "Day care"])[ward],
            "code": np.array(["0420", "0510", "7300"])[code],
            "admitted": (pd.Timestamp("2022-01-01") + pd.to_timedelta(day, "D")).strftime(
                "%d/%m/%Y"
            ),
            "smoker": np.where(smoker, "yes", "no"),
            "oxygen": [f"{share}%" for share in oxygen],
            "stay": (8 + risk + random.normal(size=rows)).round(2),
            "outcome": np.where(risk + random.logistic(size=rows) > 0, "ill", "healthy"),
        }
    )


def write_table(frame, csv, workbook):
    """The workbook has true dates, and percentages as fractions with a format."""
    frame.to_csv(csv, index=False)
    typed = frame.assign(
        admitted=pd.to_datetime(frame["admitted"], dayfirst=True),
        oxygen=frame["oxygen"].str.rstrip("%").astype(int) / 100,
    )
    book = Workbook()
    book.active.append(list(typed))
    for row in typed.astype(object).where(typed.notna(), None).itertuples(index=False):
        book.active.append(row)
        book.active.cell(book.active.max_row, list(typed).index("oxygen") + 1).number_format = "0%"
    book.save(workbook)


def write_data():
    for folder in ("tables", "workbooks", "arrays"):
        Path(folder).mkdir()
    for site in SITES:
        write_table(patients(120), f"tables/{site}.csv", f"workbooks/{site}.xlsx")
        x = random.normal(size=(60, 5)).astype(np.float32)
        np.savez(f"arrays/{site}.npz", x=x, y=(x[:, :3] + random.normal(size=(60, 3))).argmax(1))
        for number in range(24):
            folder = Path("images", site, ("dark", "light")[number % 2])
            folder.mkdir(parents=True, exist_ok=True)
            pixels = random.integers(200, size=(4, 4, 3)) + 30 * (number % 2)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    write_table(patients(12), "new.csv", "new.xlsx")
    command("check", "--write-schema", "schema.yaml", *TABLE, FILES)


def train(name, out):
    arrays = {site: tuple(np.load(f"arrays/{site}.npz").values()) for site in SITES}
    given = {"data": arrays} if name == "arrays" else {}
    return sarto.run(*QUICK, *RUNS[name], f"out={out}", progress=False, **given)


def interrupt(name):
    """Stores the run as Ctrl-C in its third round leaves it."""
    append = RunFolder.append_history

    def stopping(folder, record):
        if record["round"] == 3:
            raise KeyboardInterrupt
        append(folder, record)

    with patch.object(RunFolder, "append_history", stopping), suppress(KeyboardInterrupt):
        train(name, f"runs/{name}-interrupted")


def answers(run, rows):
    return {
        "rows": rows,
        "predictions": run.predict("north", rows).to_dict("list"),
        "scores": run.evaluate("north", rows),
    }


def deploy(root):
    with federation(root, SITES) as fed:
        # Certificates of the usual ten years would fail the tests one day.
        shutil.rmtree(fed.folder.path)
        with patch.object(keys, "datetime") as clock, patch.object(keys, "_VALID_DAYS", 73_000):
            clock.now.return_value = datetime(2001, 1, 1, tzinfo=UTC)
            initialise(fed.folder.path, "127.0.0.1", fed.port, SITES)
        for site in SITES:
            fed.join(site, data=root / "tables" / f"{site}.csv")
        fed.serve()
        fed.await_online(SITES)
        fed.run("runs/deployed", *TABLE, "rounds=2")[0].ends_with(0)
        fed.run("runs/deployed-private", *TARGET, *PRIVATE, "rounds=2")[0].ends_with(0)
        for process in [*fed.clients.values(), fed.server]:
            process.terminate()
            process.wait()
    # The SuperLink's log names the folder that Python is installed in.
    for log in [*root.glob("process*.log"), fed.folder.log_file]:
        log.unlink()


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(root):
    archive = Path(__file__).absolute().with_name(f"format-{FORMAT}.tar.gz")
    root.mkdir()
    os.chdir(root)
    os.environ["SARTO_CACHE"] = tempfile.tempdir = str(root.parent)
    write_data()
    expected = {}
    for name in RUNS:
        expected[f"runs/{name}"] = answers(
            train(name, f"runs/{name}"), NEW_ROWS.get(name, "new.csv")
        )
    for name in ("table", "private", "images", "arrays"):
        interrupt(name)
    sarto.load("runs/table").export("north", "export")
    deploy(root)
    expected["sites/north"] = answers(sarto.load("sites/north"), "new.csv")
    Path("expected.json").write_text(json.dumps(expected, indent=1))
    Path("README").write_text("Made-up rows, and throwaway keys that protect nothing. For tests.\n")
    with tarfile.open(archive, "x:gz") as packed:
        for path in sorted(root.iterdir()):
            packed.add(path, path.name, filter=anonymous)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
