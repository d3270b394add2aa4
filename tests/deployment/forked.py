"""Many sites from one import, so that they share its memory: python forked.py FED SITES DATA NAME…

With SECONDS_A_PASS set to a list, each site's passes that leave take that long, as on a slow device.
"""

import gc
import json
import os
import signal
import sys
import time
from contextlib import suppress

from sarto_core.runs.deployment import IN_SMALL_PIECES

os.environ.update(IN_SMALL_PIECES)


def slow_down(seconds):
    from client_app.client import Client

    run = Client.run

    def slowly(client, work, *arguments):
        until = time.monotonic() + seconds * work.leaves
        trained = run(client, work, *arguments)
        time.sleep(max(0, until - time.monotonic()))
        return trained

    Client.run = slowly


def main(folder, sites, data, *names):
    import sklearn.datasets  # noqa: F401

    import client_app.app
    import client_app.vectorised.scheduler  # noqa: F401
    import sarto.cli
    import sarto.deploy.node

    paces, (parent_is_alive, held) = json.loads(os.environ.get("SECONDS_A_PASS", "[]")), os.pipe()
    gc.freeze()
    for number, name in enumerate(names):
        if os.fork() == 0:
            os.close(held)
            end_with(parent_is_alive)
            slow_down(paces[number]) if paces else None
            sys.argv[1:] = (
                "join",
                f"{folder}/kits/{name}.zip",
                "--data",
                data,
                "--dir",
                f"{sites}/{name}",
            )
            sarto.cli.main()
    with suppress(KeyboardInterrupt):
        signal.pause()


def end_with(pipe):
    from threading import Thread

    Thread(target=lambda: os.read(pipe, 1) or os._exit(0), daemon=True).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
