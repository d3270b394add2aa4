"""Ditto, Local and FedAvg on Sent140: logistic regression on a frozen encoder's vectors.

python benchmarks/text/sent140.py FOLDER [KEY=VALUE ...]

FOLDER holds LEAF's JSON files, gzipped or not. Each user with four tweets or more is a client.
"""

import subprocess
import sys
from pathlib import Path

import pandas as pd

OUT = Path(__file__).parents[1] / "results" / "sent140"
FEWEST_TWEETS = 4
SETTINGS = (
    "data=table data.client_column=user data.target=label data.text=text data.embed=all-MiniLM-L6-v2 "
    "algorithm=local,fedavg,ditto algorithm.lam=0.1,1,3 train.lr=0.03,0.3 seed=0,1,2 metric=accuracy "
    "split.val=0.25 train.steps=2 rounds=20 eval_every=0 baseline=false --against fedavg"
)

folder, *settings = sys.argv[1:]
shards = [pd.read_json(file, typ="series") for file in sorted(Path(folder).rglob("*.json*"))]
tweets = pd.DataFrame(
    {"user": user, "text": row[4], "label": label}
    for shard in shards
    for user, held in shard["user_data"].items()
    for row, label in zip(held["x"], held["y"], strict=True)
)
tweets = tweets[tweets.groupby("user").text.transform("size") >= FEWEST_TWEETS]
print(f"{tweets.user.nunique():,} users have {len(tweets):,} tweets.", flush=True)
OUT.mkdir(parents=True, exist_ok=True)
tweets.to_csv(OUT / "tweets.csv", index=False)
places = f"data.path={OUT / 'tweets.csv'}", f"out={OUT / 'compare'}"
sys.exit(
    subprocess.call(
        [sys.executable, "-m", "sarto", "compare", *SETTINGS.split(), *places, *settings]
    )
)
