"""A ServerApp that serves several runs in turn, so that they share one import of torch."""

import json
import os
import traceback
from pathlib import Path

from flwr.serverapp import ServerApp

from sarto_core.runs.deployment import SERVED
from server_app.served import serve_run

app = ServerApp()


@app.main()
def main(grid, context):
    for overrides in json.loads(Path(context.run_config["overrides"]).read_text()):
        try:
            serve_run(grid, os.environ[SERVED], {"overrides": overrides})
        except Exception:  # its folder says so, and the later runs are still wanted
            traceback.print_exc()
