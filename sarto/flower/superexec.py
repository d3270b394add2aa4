"""Runs Flower's SuperExec, which starts each run's ServerApp: python -m … ADDRESS PARENT [CA]

Flower's own command hides its process from every user but root. The SuperLink's guard could then not
see that a connection comes from it.
"""

import sys

from flwr.supercore.superexec.run_superexec import run_superexec

if __name__ == "__main__":
    address, parent, *ca = sys.argv[1:]
    run_superexec(
        runtime_api_address=address,
        insecure=not ca,
        root_certificates_path=ca[0] if ca else None,
        parent_pid=int(parent),
        runtime_dependency_install=False,
    )
