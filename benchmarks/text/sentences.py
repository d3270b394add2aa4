"""Sentiment of 3,000 review sentences from three sources, with all-MiniLM-L6-v2.

python benchmarks/text/sentences.py FILE [ROW ...] [KEY=VALUE ...]

FILE has the columns source, text and label (UCI's Sentiment Labelled Sentences). Finished rows are kept.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict

import sarto
from sarto_core.models.sentence_encoder import embed_texts

OUT = Path(__file__).parents[1] / "results" / "sentences"
FROZEN, LORA = "data.embed=all-MiniLM-L6-v2", "model=hf model.lora=8"
BRIEF = (
    f"{LORA} algorithm=ditto algorithm.lam=0.1 rounds=1 train.steps=1 baseline=false eval_every=0"
)
ROWS = {  # the clients, and the settings
    "ngrams": (3, ""),
    "frozen": (3, FROZEN),
    "regression": (1, ""),
    "lora": (3, LORA),
    "pooled": (3, "model=hf algorithm=pooled baseline=false engine.workers=1"),
    "ngrams-30": (30, ""),
    "frozen-30": (30, FROZEN),
    "lora-30": (30, LORA),
    "memory-3": (3, BRIEF),
    "memory-100": (100, BRIEF),
}


def measure(name: str, table: pd.DataFrame, settings: list[str]) -> dict:
    """Run a row. Its clients are equal cuts of the table, whose sources are shuffled within."""
    if name == "regression":
        return {"final": 100 * pooled_regression(table)}
    clients, own = ROWS[name]
    shutil.rmtree(folder := OUT / name, ignore_errors=True)
    folder.mkdir(parents=True)
    cut = table.assign(site=np.arange(len(table)) * clients // len(table)).drop(columns="source")
    cut.to_csv(file := folder / "rows.csv", index=False)
    data = "data=table", f"data.path={file}", "data.client_column=site", "data.target=label"
    command = sys.executable, "-m", "sarto", "run", *data, *own.split(), *settings
    os.environ["SARTO_CACHE"] = str(folder / "cache")  # so that the embeddings are timed too
    began, peak = time.monotonic(), 0
    process = psutil.Popen([*command, f"out={folder / 'run'}"], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        time.sleep(1)
        with suppress(psutil.Error):
            family = process, *process.children(recursive=True)
            peak = max(peak, sum(one.memory_full_info().pss for one in family))
    if process.returncode:
        sys.exit(process.returncode)
    seconds, run = time.monotonic() - began, sarto.load(folder / "run")
    tests = [client["test"] for client in run.results["clients"].values()]
    found = {
        model: 100 * np.mean([test[model]["accuracy"] for test in tests])
        for model in ("final", "alone")
        if tests[0].get(model)
    }
    sent = run.results["traffic"]["up_bytes"] / clients
    return found | {"s": seconds, "peak MB": peak / 1e6, "MB from a client": sent / 1e6}


def pooled_regression(table: pd.DataFrame) -> float:
    """scikit-learn's accuracy on the same embeddings, over five folds as in the frozen run."""
    x = embed_texts("sentence-transformers/all-MiniLM-L6-v2", [*table.text])
    penalties = {"C": np.logspace(-2, 2, 9)}
    model = GridSearchCV(LogisticRegression(max_iter=1000), penalties, scoring="neg_log_loss")
    folds = StratifiedKFold(shuffle=True, random_state=0)
    return np.mean(cross_val_predict(model, x, table.label, cv=folds) == table.label)


if __name__ == "__main__":
    file, *arguments = sys.argv[1:]
    sentences = (
        pd.read_csv(file).sample(frac=1, random_state=0).sort_values("source", kind="stable")
    )
    OUT.mkdir(parents=True, exist_ok=True)
    settings = [argument for argument in arguments if "=" in argument]
    for row in [argument for argument in arguments if "=" not in argument] or ROWS:
        if not (kept := OUT / f"{'-'.join([row, *settings])}.json").exists():
            kept.write_text(json.dumps(measure(row, sentences, settings)))
        print(
            row,
            {key: round(value, 1) for key, value in json.loads(kept.read_text()).items()},
            flush=True,
        )
