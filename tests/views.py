"""Three sites that measure the same hours. Each one's target depends on what another sees."""

import numpy as np
import pandas as pd

TARGETS = {"air": "ozone", "road": "jam", "sea": "swell"}
SETTINGS = (
    *("algorithm=cordial", "data=table", "data.key=hour", "eval_every=0", "rounds=8"),
    *(f"clients.{name}.data.target={target}" for name, target in TARGETS.items()),
    *("clients.road.model=mlp", "clients.road.model.hidden=8", "train.batch_size=64"),
)


def sides(count=600, seed=0):
    """`ozone` is `sun + cars`, `jam` follows `cars`, and `swell` needs no peer."""
    random = np.random.default_rng(seed)
    sun, cars, wind, noise = random.normal(size=(4, count)).round(3)
    hour = pd.date_range("2024-01-01", periods=count, freq="h")
    return {
        "air": pd.DataFrame({"hour": hour, "sun": sun, "ozone": (sun + cars).round(3)}),
        "road": pd.DataFrame(
            {"hour": hour, "cars": cars, "jam": np.where(cars + noise / 3 > 0, "yes", "no")}
        ),
        "sea": pd.DataFrame(
            {"hour": hour, "wind": wind, "swell": 2 * wind + random.normal(0, 0.4, count)}
        ),
    }


def saved(tables, folder):
    folder.mkdir()
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder
