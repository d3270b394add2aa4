"""FedRep (Collins et al., 2021): fit the head to the shared body, then step the body under it."""

from dataclasses import replace

from client_app.passes import Pass
from client_app.solvers.base import Work
from client_app.solvers.fedper import FedPer
from sarto_core.bundle import Bundle


class FedRep(FedPer):
    """Trains the personal head, and then the shared body."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        start, body = self.joined(received, state), received.tensors["body"].keys()
        head = start.keys() - body
        # Both leave: the head shapes the body's gradient.
        of_head = Pass(start, True, moves=head, epochs=self.settings.head_epochs, stream="head")
        of_body = Pass(start, True, moves=body)
        steps = self.client.steps(of_head) + self.client.steps(of_body)
        # BatchNorm statistics move in any pass, so each takes only its own part from the result.
        fitted = yield replace(of_head, private_steps=steps)
        start = start | {name: fitted.weights[name] for name in head}
        stepped = yield replace(of_body, start=start, private_steps=steps)
        return self.parted(start | {name: stepped.weights[name] for name in body}, received, state)
