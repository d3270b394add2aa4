"""The default run on tables, with each site behind 150 ms round trips, 1% loss and 5 Mbit/s.

python benchmarks/deployment/bad_network.py FOLDER TARGET [--cut] [--bbr] [KEY=VALUE…]

FOLDER has a CSV file for each site. With --cut, one site's link is dead for a minute from round 2.
TCP uses CUBIC, which is the usual default, or with --bbr BBR.
"""

import sys
import tempfile
import time
from pathlib import Path

from tests.deployment.bad_links import BadLink
from tests.deployment.federations import await_round, federation

if __name__ == "__main__":
    source, target, *more = sys.argv[1:]
    files = {file.stem: file.absolute() for file in sorted(Path(source).glob("*.csv"))}
    with tempfile.TemporaryDirectory() as scratch, federation(Path(scratch), files) as fed:
        fed.serve("--listen", "0.0.0.0")
        congestion = "bbr" if "--bbr" in more else "cubic"
        links = [BadLink(fed, number, congestion=congestion) for number in range(len(files))]
        for link, (name, file) in zip(links, files.items(), strict=True):
            link.join(name, f"data.target={target}", data=file)
        fed.await_online(files)
        began, settings = time.monotonic(), [setting for setting in more if "=" in setting]
        process, folder = fed.run(
            "run", "data=table", f"data.target={target}", "engine.wait=60", *settings
        )
        if "--cut" in more:
            await_round(process, folder)
            links[0].order("cut")
            time.sleep(60)
            links[0].order("mend")
        process.ends_with(0)
        results, (down, up) = folder.results(), links[-1].order("count")
        dropped = {name for record in folder.history() for name in record["dropped"]}
        print(
            f"{time.monotonic() - began:.0f} s, {results['traffic']['exchanges']} round trips, "
            f"masked: {results['secure']}, left out of a round: {sorted(dropped)}\n"
            f"One site's link carried {down / 1e6:.1f} MB down and {up / 1e6:.1f} MB up\n"
            f"{results['metric']}: {results['summary']['final'][results['metric']]['mean']}"
        )
