"""The private glm against the same model without privacy, on public tables.

    python benchmarks/tables/private.py DATA [--tables gusto,air] [--epsilon 1] [--runs 5]

Each table's ranges and categories are read from it, and taken to be public. Scores are those of the
shared model on the test rows, weighted by the clients' rows. The last column shares the noise.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import sources
import yaml

import sarto


def declared(table):
    """A schema of ranges and categories alone."""

    def ends(column):
        return [float(column.min()), float(column.max())]

    features = {
        name: {"type": "number", "range": ends(column), "flag_missing": bool(column.isna().any())}
        if pd.api.types.is_numeric_dtype(column)
        else {"type": "category", "categories": sorted(column.dropna().unique().tolist())}
        for name, column in table.drop(columns=["site", "y"]).items()
        if column.nunique() > 1
    }
    if table.y.nunique() == 2:
        return {"task": "classification", "classes": ["0", "1"], "features": features}
    return {"task": "regression", "target_range": ends(table.y), "features": features}


def score(folder, *settings):
    data = ("data=table", f"data.path={folder}/rows.csv", f"data.schema={folder}/schema.yaml")
    model = ("algorithm=glm", "data.target=y", "data.client_column=site", "baseline=false")
    with tempfile.TemporaryDirectory() as out:
        run = sarto.run(*data, *model, *settings, f"out={out}/run", progress=False)
    scores = run.results["summary"]["global"]
    metric = "auroc" if "auroc" in scores else "rmse"
    return metric, scores[metric]["weighted"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", default="gusto,landmine,drug_use")
    parser.add_argument("--epsilon", default=1.0, type=float)
    parser.add_argument("--runs", default=5, type=int)
    given = parser.parse_args()
    print("| table | rows | clients | metric | no privacy | private | noise shared by all |")
    for name in given.tables.split(","):
        table = sources.read(given.data, name)
        private, clients = (
            ("privacy=dp_sgd", f"privacy.epsilon={given.epsilon}"),
            table.site.nunique(),
        )
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(f"{folder}/rows.csv", index=False)
            Path(folder, "schema.yaml").write_text(yaml.safe_dump(declared(table)))
            metric, plain = score(folder, "split.folds=1")
            cells = [f"{plain:.3f}"]
            for more in ((), (f"privacy.shared_by={clients}",)):
                runs = [score(folder, *private, *more)[1] for _ in range(given.runs)]
                cells.append(f"{np.mean(runs):.3f} ± {np.std(runs):.3f}")
        print(
            f"| {name} | {len(table):,} | {clients} | {metric} | {' | '.join(cells)} |", flush=True
        )


if __name__ == "__main__":
    main()
