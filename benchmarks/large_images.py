"""Peak memory and time of one client whose images are many times the size of one batch.

    python benchmarks/large_images.py 3000 12000

Each count is a run of its own, on generated images that decode to 150 kB each.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

SIDE = 224
SETTINGS = (
    *("data=images", f"data.size={SIDE}", "model=linear", "algorithm=fedavg", "baseline=false"),
    *("rounds=1", "train.lr=0.0001", "engine.workers=1", "threads=1"),
)


def measure(count: int, folder: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(count):
        file = folder / "images" / "site" / str(number % 2) / f"{number}.bmp"
        file.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(200, size=(8, 8, 3)) + 50 * (number % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(file)
    places = f"data.path={folder / 'images'}", f"out={folder / 'run'}"
    command = [sys.executable, "-m", "sarto", "run", *SETTINGS, *places]
    began = time.perf_counter()
    environment = os.environ | {"SARTO_CACHE": str(folder / "cache")}
    run = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit("The run failed.")
    print(
        f"{count:,} images, {count * SIDE**2 * 3 / 1e6:,.0f} MB decoded: "
        f"peak {usage.ru_maxrss * 1024 / 1e6:,.0f} MB, {time.perf_counter() - began:.0f} s"
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        with TemporaryDirectory() as scratch:
            measure(int(argument), Path(scratch))
