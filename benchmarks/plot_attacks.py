"""Draws the table of `attacks.yaml`: accuracy against the share of attackers, for each attack.

python benchmarks/plot_attacks.py benchmarks/results/attacks/table.csv docs/attacks.png
"""

import sys

import pandas as pd
from matplotlib.figure import Figure

from sarto_core.report.charts import PALETTE

table = pd.read_csv(sys.argv[1]).query("method != 'alone'")
table["attack"] = table["scenario"].str.extract(r"attack=(\w+)")
table["share"] = 100 * table["scenario"].str.extract(r"fraction=([\d.]+)").astype(float).fillna(0)
attacks = table["attack"].dropna().unique()

figure = Figure(figsize=(11, 3.6), layout="constrained")
panels = figure.subplots(1, len(attacks), sharey=True)
for panel, attack in zip(panels, attacks, strict=True):
    shown = table[table["attack"].isna() | (table["attack"] == attack)]
    for colour, (method, rows) in zip(PALETTE, shown.groupby("method"), strict=False):
        style = "-" if method.startswith("Ditto") else ":" if method == "Local" else "--"
        panel.plot(
            rows["share"], 100 * rows["federated"], style, marker=".", color=colour, label=method
        )
    panel.set(title=attack.replace("_", " "), xlabel="Attackers, % of clients", xticks=[0, 20, 50])
    panel.grid(alpha=0.3)
panels[0].set_ylabel("Honest clients' test accuracy, %")
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
figure.savefig(sys.argv[2], dpi=90)
