"""pFedHN (Shamsian et al., 2021): client i gets θ = H(eᵢ), and its change to θ trains H and eᵢ.

An embedding starts from the client's class shares, so a newcomer's first model already suits it.
The server keeps each client's BatchNorm statistics, which are not generated.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from sarto_core.bundle import Bundle, Weights
from sarto_core.seeds import derive_seed, stream
from strategies.base import Exchange, FederatedStrategy, Round
from strategies.hypernetwork import EMBEDDING, Hypernetwork

_OWN_PART = 0.3
"""Of an embedding, beside the class shares: clients with the same shares can still come apart."""


class PFedHn(FederatedStrategy):
    """Generates each client's model from its embedding, and learns from the client's change to it."""

    def begin(self, initial: Weights) -> None:
        trained = {name for name, p in self.architecture.named_parameters() if p.requires_grad}
        parameters = {name: tensor for name, tensor in initial.items() if name in trained}
        self.network.build(parameters, self.settings.rank, derive_seed(self.config.seed, "trunk"))
        rest = {name: tensor for name, tensor in initial.items() if name not in trained}
        self.state.tensors |= {"rest": rest, "embeddings": {}}
        self.state.values["seats"] = {}

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        sent = self.deliver(cohort)
        updates = yield Exchange(sent, {name: sent[name].tensors for name in cohort})
        self.move_embeddings(self.learn(sent, updates))

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        return {name: Bundle({"model": self.model_of(name)}) for name in clients}

    @property
    def network(self) -> Hypernetwork:
        """The hypernetwork in the state."""
        return Hypernetwork(self.state.tensors)

    def model_of(self, client: str) -> Weights:
        """Return a client's generated model, with its own BatchNorm statistics."""
        tensors = self.state.tensors
        kept = tensors.get(self.group_of(client, "own"), tensors["rest"])
        model = self.network.generate(self.embedding(client)) | kept
        # A tensor that a model holds under two names is generated once.
        first: dict[int, str] = {}
        tied = self.architecture.named_parameters(remove_duplicate=False)
        return model | {n: model[first.setdefault(id(p), n)] for n, p in tied if p.requires_grad}

    def common_model(self) -> Weights:
        """Return what no embedding adds to. A run with `init` starts from it."""
        return self.state.tensors["bias"] | self.state.tensors["rest"]

    def group_of(self, client: str, kind: str) -> str:
        """Return the name of a client's group in the state."""
        slots = self.state.values["seats"]
        return f"{kind} {slots.setdefault(client, len(slots))}"

    def class_shares(self, client: str) -> Tensor:
        """Return a client's smoothed class shares. They are even if it keeps its counts."""
        counts = self.roster.labels.get(client, {})
        shares = torch.tensor([1.0 + counts.get(name, 0) for name in self.schema.classes])
        return shares / shares.sum()

    def embedding(self, client: str) -> Tensor:
        """Return a client's learned embedding, or the one that it starts from."""
        if (learned := self.state.tensors["embeddings"].get(client)) is not None:
            return learned
        roots, seed = self.class_shares(client).sqrt().numpy(), self.config.seed
        axes = stream(seed, "classes").standard_normal((len(roots), EMBEDDING))
        noise = stream(seed, client, "embedding").standard_normal(EMBEDDING)
        start = (roots - roots.sum() / max(1, len(roots))) @ axes + _OWN_PART * noise
        return torch.from_numpy(start / np.linalg.norm(start)).float()

    def learn(
        self,
        sent: Mapping[str, Bundle],
        updates: Mapping[str, Bundle],
        free: Mapping[str, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Train the hypernetwork on the clients' changes, and give the step for each embedding."""
        if not updates:
            return {}
        tensors, trained = self.state.tensors, {n: u.tensors["model"] for n, u in updates.items()}
        changes = [
            {n: model[n] - sent[name].tensors["model"][n] for n in tensors["bias"]}
            for name, model in trained.items()
        ]
        rows = torch.tensor([float(self.weight(name)) for name in trained])
        embeddings = torch.stack([self.embedding(name) for name in trained])
        steps = self.network.pull_back(
            embeddings, changes, rows / rows.sum(), self.settings.rate, free=free
        )
        if rest := tensors["rest"]:
            fixed = {n: rest[n] for n in rest if n in self.frozen}
            kept = {name: {n: model[n] for n in rest} | fixed for name, model in trained.items()}
            tensors |= {self.group_of(name, "own"): group for name, group in kept.items()}
            tensors["rest"] = self.aggregate(kept, rest)
        tensors["shared"] = self.common_model()
        return dict(zip(trained, steps, strict=True))

    def move_embeddings(self, steps: Mapping[str, Tensor]) -> None:
        """Add a step to each of some clients' embeddings."""
        moved = {name: self.embedding(name) + step for name, step in steps.items()}
        self.state.tensors["embeddings"] = self.state.tensors["embeddings"] | moved
