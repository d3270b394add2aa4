"""A masked round of many clients, of which 30% drop out after they have shared their keys.

python benchmarks/dropouts.py [CLIENTS]

Each client has 40 made-up rows of 10 numbers. All run in this one process, as does the server.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import sarto
from sarto.flower import grid
from sarto_core.bundle import Bundle

SETTINGS = (
    "data=table data.client_column=client data.target=y model=mlp model.hidden=32 algorithm=fedavg "
    "rounds=1 eval_every=0 baseline=false device=cpu engine.workers=1 threads=1"
)
clients, random = int(sys.argv[1]) if sys.argv[1:] else 1000, np.random.default_rng(0)
dropping, answer = set(random.permutation(clients)[: 3 * clients // 10].tolist()), grid.answer


def unless_dropped(message, context):
    if message.metadata.message_type == "train" and context.node_config["partition-id"] in dropping:
        return grid.fail(message, context, "dropped out"), context
    return answer(message, context)


grid.answer = unless_dropped
x = random.normal(size=(clients * 40, 10))
table = pd.DataFrame(x).add_prefix("x").assign(client=np.arange(clients).repeat(40))
models = []
with tempfile.TemporaryDirectory() as scratch:
    table.assign(y=x.sum(axis=1) > 0).to_parquet(path := Path(scratch, "rows.parquet"))
    for secure in (False, True):
        where = f"data.path={path}", f"out={scratch}/{secure}"
        run = sarto.run(*SETTINGS.split(), *where, secure=secure, progress=False)
        (record,) = run.history
        models.append(Bundle.load(run.path / "checkpoint.safetensors").tensors["shared"])
        summed = clients - len(record["dropped"]) - len(record["declined"])
        print(f"secure={secure}: {summed} of {clients} clients summed in {record['seconds']:.0f} s")
gap = max((models[0][name] - models[1][name]).abs().max().item() for name in models[0])
print(f"The shared models differ by at most {gap:.1e}.")
