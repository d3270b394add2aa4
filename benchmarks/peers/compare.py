"""Seconds a round: sarto beside its bare training steps, pfl, fluke and stock Flower.

python benchmarks/peers/compare.py --data FOLDER [WORKLOAD ...] [KEY=VALUE ...]

FOLDER holds fashion_mnist/, femnist/ and school/school.mat (MALSAR). All get the same rows, cohorts,
starting weights, steps and cores, and run one after another. Each peer is installed from PyPI on
first use, under sarto's cache folder. KEY=VALUE, such as precision=bf16, reaches sarto's runs alone,
and gives them lines of their own in the table.
"""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from cells import ALGORITHMS, Cell, Failed, cells, export, measure
from table import markdown, round_time, score
from workloads import SCALES, WORKLOADS

from sarto.engines import cores


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("words", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}; all by default")
    add("--data", type=Path, required=True, metavar="FOLDER")
    add("--scale", choices=SCALES, default="small", help="full has all rows and more rounds")
    add("--only", default=",".join(ALGORITHMS), help="the systems to run, of %(default)s")
    add("--again", action="store_true", help="also run what --out already holds")
    add("--every-way", action="store_true", help="try each peer's other ways to use the cores")
    add("--out", type=Path, default=Path(__file__).parents[1] / "results" / "peers.jsonl")
    options = parser.parse_intermixed_args()
    options.extra = [word for word in options.words if "=" in word]
    options.workloads = [word for word in options.words if "=" not in word] or list(WORKLOADS)
    options.only = options.only.split(",")
    for given, known in ((options.workloads, WORKLOADS), (options.only, ALGORITHMS)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"there is no {unknown[0]!r}. Choose from {', '.join(known)}.")
    if not options.data.is_dir():
        parser.error(f"--data: {options.data} is not a folder.")
    return options


def stored(options: argparse.Namespace) -> dict[tuple[str, Cell], dict]:
    """The latest result of each cell, at this scale and on this many cores."""
    lines = options.out.read_text().splitlines() if options.out.exists() else []
    return {
        (result["workload"], Cell(result["system"], result["algorithm"], result["way"])): result
        for result in map(json.loads, lines)
        if (result["scale"], result["cores"]) == (options.scale, cores())
    }


def run_workload(name: str, folder: Path, options: argparse.Namespace) -> bool:
    """Whether every cell that was due has a result."""
    workload, done = WORKLOADS[name], {} if options.again else stored(options)
    due = [
        cell
        for cell in cells(workload.model, options.extra, every_way=options.every_way)
        if cell.system in options.only and (name, cell) not in done
    ]
    if not due:
        return True
    settings, complete = workload.settings_at(options.scale, options.data.resolve(), folder), True
    if any(cell.system != "sarto" for cell in due):
        export(folder, settings)
    for cell in due:
        title, began = f"{name} {cell.system} {cell.algorithm} {cell.way}".strip(), time.monotonic()
        result = {"workload": name, "scale": options.scale, "cores": cores(), **asdict(cell)}
        try:
            result |= measure(cell, folder, [*settings, *options.extra])
        except Failed as failure:
            print(f"{title} failed:\n{failure}", file=sys.stderr)
            complete = False
            continue
        with options.out.open("a") as out:
            print(json.dumps(result), file=out)
        spent = f"({time.monotonic() - began:.0f} s in all)"
        print(f"{title}: {round_time(result):.3f} s a round", score(result), spent, file=sys.stderr)
    return complete


def main() -> None:
    options, complete = parse(), True
    options.out.parent.mkdir(parents=True, exist_ok=True)
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            try:
                complete &= run_workload(name, Path(folder), options)
            except Failed as failure:
                sys.exit(f"{name} could not be exported:\n{failure}")
    print(f"Scale {options.scale}, on {cores()} cores. The median round after the first.\n")
    print(markdown(list(stored(options).values()), options.workloads))
    sys.exit(0 if complete else "Some runs failed, and are missing above.")


if __name__ == "__main__":
    main()
