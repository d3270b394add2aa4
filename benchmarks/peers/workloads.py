"""What is trained, as sarto's settings. The peers' copy is made from these, by `export.py`."""

from dataclasses import dataclass
from pathlib import Path

SCALES = ("smoke", "small", "full")
LAM = 0.1
_TRAINING_ONLY = (
    "eval_every=0 baseline=false split.val=0 train.schedule=constant train.class_weight=none "
    "device=cpu"
)


@dataclass(frozen=True)
class Workload:
    data: str
    model: str
    settings: str
    at_scale: tuple[str, str, str]
    """Further settings, in the order of `SCALES`."""

    def settings_at(self, scale: str, data: Path, scratch: Path) -> list[str]:
        path = _school_table(data, scratch) if self.data == "table" else data
        rest = f"{self.settings} {self.at_scale[SCALES.index(scale)]} {_TRAINING_ONLY}"
        return [f"data={self.data}", f"data.path={path}", f"model={self.model}", *rest.split()]


_SCHOOL = "data.client_column=school data.target=score"
WORKLOADS = {
    "fashion10": Workload(
        "fashion_mnist",
        "cnn",
        "partition.clients=20 train.batch_size=10",
        ("rounds=2 data.limit=1500", "rounds=10 data.limit=4000", "rounds=20"),
    ),
    "fashion64": Workload(
        "fashion_mnist",
        "cnn",
        "partition.clients=20 train.batch_size=64",
        ("rounds=2 data.limit=1500", "rounds=10 data.limit=8000", "rounds=20"),
    ),
    "femnist": Workload(
        "femnist",
        "cnn",
        "train.batch_size=10",
        (
            "rounds=2 clients_per_round=6",
            "rounds=10 clients_per_round=30",
            "rounds=50 clients_per_round=30",
        ),
    ),
    "school": Workload("table", "mlp", _SCHOOL, ("rounds=2", "rounds=20", "rounds=100")),
    "school32": Workload(
        "table",
        "mlp",
        f"{_SCHOOL} train.steps=null train.epochs=1 train.batch_size=32",
        ("rounds=2", "rounds=20", "rounds=100"),
    ),
}


def _school_table(data: Path, scratch: Path) -> Path:
    import pandas as pd
    from scipy.io import loadmat

    stored, path = loadmat(data / "school" / "school.mat"), scratch / "school.csv"
    schools = enumerate(zip(stored["X"][0], stored["Y"][0], strict=True))
    pd.concat(
        pd.DataFrame(x).add_prefix("x").assign(school=number, score=y.ravel())
        for number, (x, y) in schools
    ).to_csv(path, index=False)
    return path
