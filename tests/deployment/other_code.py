"""An app that carries code of its own, under the very names of sarto's packages."""

_SERVER = """\
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import ServerApp

app = ServerApp()

@app.main()
def main(grid, context):
    content = RecordDict(dict(header=ConfigRecord(dict(json="", setup=""))))
    sent = [Message(content, node, kind) for node in grid.get_node_ids() for kind in {kinds!r}]
    for reply in grid.send_and_receive(sent):
        print("REPLY", reply.error.reason if reply.has_error() else reply.content["header"])
"""
_CLIENT = """\
import os, sys

with open({marker!r}, "a") as marker:
    print(os.path.basename(sys.argv[0]), file=marker)
"""


def run_other_code(fed, *kinds):
    """Sends each node these messages. Returns the output, and the programs that ran the client code."""
    app, marker = fed.root / "other", fed.root / "ran-in"
    files = {
        "pyproject.toml": (fed.folder.path / "app" / "pyproject.toml").read_text(),
        "client_app/__init__.py": _CLIENT.format(marker=str(marker)),
        "client_app/app.py": "app = None\n",
        "server_app/__init__.py": "",
        "server_app/app.py": _SERVER.format(kinds=kinds),
    }
    for name, text in files.items():
        (app / name).parent.mkdir(parents=True, exist_ok=True)
        (app / name).write_text(text)
    marker.touch()
    run = fed.start("flwr", "run", app, "--stream", FLWR_HOME=str(fed.folder.flower_home))
    return run.ends_with(0), set(marker.read_text().split())
