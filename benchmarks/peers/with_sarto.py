"""python with_sarto.py FOLDER ALGORITHM KEY=VALUE ..."""

import sys
import tempfile

from task import report
from workloads import LAM

import sarto


def main(folder: str, algorithm: str, *settings: str) -> None:
    method = [f"algorithm={algorithm}", *([f"algorithm.lam={LAM}"] if algorithm == "ditto" else [])]
    with tempfile.TemporaryDirectory(dir=folder) as out:
        run = sarto.run(*method, *settings, out=out, progress=False)
        scores = run.results["summary"]["federated"]
        score = scores["rmse" if "rmse" in scores else "accuracy"]["mean"]
        report(folder, [record["seconds"] for record in run.history], score)


if __name__ == "__main__":
    main(*sys.argv[1:])
