"""Unpacks what a release stored. `make.py` made the archives, and says what they hold."""

import tarfile
from pathlib import Path

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.tar.gz"))


def unpack(archive, to):
    with tarfile.open(archive) as packed:
        packed.extractall(to, filter="tar")
    return to
