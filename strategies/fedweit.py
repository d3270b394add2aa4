"""FedWeIT (Yoon et al., 2021): FedAvg of a base, and a store of every client's sparse part."""

from collections.abc import Mapping, Sequence

from sarto_core.bundle import Bundle, Weights
from sarto_core.methods.fedweit import thinned
from sarto_core.seeds import derive_seed
from strategies.base import Exchange, FederatedStrategy, Round


class FedWeIt(FederatedStrategy):
    """Averages the base, and passes sparse parts between clients."""

    def begin(self, initial: Weights) -> None:
        self.state = Bundle({"base": initial}, {"seats": {}, "sources": {}})

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        base, slots = self.state.tensors["base"], self.state.values["seats"]
        matrices = {
            name: base[name]
            for name, p in self.architecture.named_parameters()
            if p.dim() > 1 and p.requires_grad
        }
        expect = {"base": base, "sparse": thinned(matrices, self.settings.density)}
        for name in cohort:
            self._add_sources(name)
        updates = yield Exchange(self.deliver(cohort), dict.fromkeys(cohort, expect))
        if trained := {name: update.tensors["base"] for name, update in updates.items()}:
            self.step("base", self.aggregate(trained, base))
        for name, update in updates.items():
            self.state.tensors[f"source {slots.setdefault(name, len(slots))}"] = update.tensors[
                "sparse"
            ]

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        tensors, sources = self.state.tensors, self.state.values["sources"]
        groups = {
            name: ["base", *(f"source {slot}" for slot in sources.get(name, []))]
            for name in clients
        }
        return {
            name: Bundle({group: tensors[group] for group in names})
            for name, names in groups.items()
        }

    def _add_sources(self, client: str) -> None:
        """A few others, by the seed. The first to come keep their places, so attention can be learned."""
        slots, chosen = (
            self.state.values["seats"],
            self.state.values["sources"].setdefault(client, []),
        )
        others = [slot for name, slot in slots.items() if name != client and slot not in chosen]
        others.sort(key=lambda slot: derive_seed(self.config.seed, client, slot))
        chosen += others[: self.settings.sources - len(chosen)]
