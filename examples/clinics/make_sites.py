"""Writes made-up patients of four clinics to sites/, and new ones to new_patients.csv."""

from pathlib import Path

import numpy as np
import pandas as pd

# Each clinic's patients, their mean age, and how far its risk lies from the others' in log-odds.
CLINICS = {
    "city": (6000, 58, 0.0),
    "harbour": (1500, 66, 0.4),
    "hillside": (800, 71, -0.3),
    "island": (400, 62, 0.2),
}
DIAGNOSES = [f"{letter}{number}" for letter in "CEIJ" for number in range(10, 20)]


def patients(count: int, age: float, offset: float, random: np.random.Generator) -> pd.DataFrame:
    diagnosis = random.integers(len(DIAGNOSES), size=count)
    table = pd.DataFrame(
        {
            "age": random.normal(age, 12, count).clip(18, 99).round().astype(int),
            "diagnosis": np.array(DIAGNOSES)[diagnosis],
            "smoker": random.choice(["yes", "no"], count, p=[0.25, 0.75]),
            "nights": 1 + random.poisson(3, count),
            "creatinine": random.lognormal(0, 0.3, count).round(2),
        }
    )
    risk = offset - 3.6 + 1.8 * np.sin(diagnosis * 2.4) + 0.04 * (table.age - 60)
    risk += 0.8 * (table.smoker == "yes") + 0.25 * (table.nights - 4) + 1.5 * (table.creatinine - 1)
    table["readmitted"] = np.where(random.logistic(size=count) < risk, "yes", "no")
    table["creatinine"] = table.creatinine.mask(random.random(count) < 0.1)
    return table


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    Path("sites").mkdir(exist_ok=True)
    for name, clinic in CLINICS.items():
        patients(*clinic, generator).to_csv(f"sites/{name}.csv", index=False)
    patients(300, *CLINICS["island"][1:], generator).to_csv("new_patients.csv", index=False)
