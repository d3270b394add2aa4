"""Public tables with real sites, each as a frame with the columns `site` and `y`.

DATA holds a folder for each, as named below. docs/results/tables.md says where they come from.
"""

import numpy as np
import pandas as pd
from scipy.io import loadmat

HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,y"
TRAITS = 12

# The site, the target, and the columns that name a row or give the target or the site away.
PLAIN = {
    "landmine": ("field", "label", []),
    "gusto": ("regl", "day30", ["grpl", "grps", "tpa"]),
    "chem97": ("lea", "score", ["student", "school", "gcsecnt"]),
    "vietnam": ("commune", "pharvis", []),
    "ames": ("Neighborhood", "price", ["Order", "PID"]),
    "king_county": ("zipcode", "price", ["id", "date"]),
    "tcga_brca": ("region", "E", ["T", "split"]),
}
NAMES = "heart", "school", "radon", *PLAIN, "drug_use", "air", "smog", "har"


def read(data, name):
    if name not in PLAIN:
        return globals()[name](data)
    site, target, unused = PLAIN[name]
    table = _csv(data, name).drop(columns=unused).rename(columns={site: "site", target: "y"})
    return table.assign(y=np.log(table.y)) if target == "price" else table


def heart(data):
    files = sorted((data / "heart_disease").glob("processed.*.data"))
    tables = {
        file.name.split(".")[1]: pd.read_csv(file, names=HEART.split(","), na_values="?")
        for file in files
    }
    table = pd.concat(tables, names=["site", "row"]).reset_index("site")
    return table.assign(y=table.y.clip(upper=1))


def school(data):
    stored = loadmat(data / "school" / "school.mat")
    sizes = [len(y) for y in stored["Y"][0]]
    table = pd.DataFrame(np.vstack(stored["X"][0])[:, :-1]).add_prefix("x")
    scores = np.vstack(stored["Y"][0]).ravel().astype(float)
    return table.assign(site=np.repeat(np.arange(len(sizes)), sizes), y=scores)


def radon(data):
    table = _csv(data, "radon").rename(columns={"county": "site", "log_radon": "y"})
    return table[["site", "y", "floor", "Uppm", "basement", "typebldg", "room"]]


def drug_use(data):
    table = _csv(data, "drug_use")
    return table.iloc[:, :TRAITS].assign(y=table.cannabis).rename(columns={"country": "site"})


def air(data):
    """The log of PM2.5, from the weather and the time."""
    files = sorted((data / "beijing_air_quality").glob("*.csv.gz"))
    table = pd.concat(map(pd.read_csv, files)).dropna(subset="PM2.5")
    weather = table[["month", "hour", "TEMP", "PRES", "DEWP", "RAIN", "wd", "WSPM"]]
    return weather.assign(site=table.station, y=np.log(table["PM2.5"]))


def smog(data):
    """The 3% of hours with the most PM2.5."""
    table = air(data)
    return table.assign(y=(table.y > table.y.quantile(0.97)).astype(int))


def har(data):
    """Sitting or standing, from 561 features of a phone's motion."""
    stored = np.load(data / "uci_har" / "uci_har.npz")
    table = pd.DataFrame(stored["x"].astype(float)).add_prefix("x")
    table = pd.concat(
        [table, pd.DataFrame({"site": stored["subject"], "y": stored["y"] - 4.0})], axis=1
    )
    return table[table.y.isin([0, 1])].astype({"y": int})


def _csv(data, name):
    (file,) = (data / name).glob(f"{name}.csv*")
    return pd.read_csv(file)
