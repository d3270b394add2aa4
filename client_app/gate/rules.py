"""The rules that each release passes on its way out. A rule may change it, withhold it or refuse."""

from dataclasses import dataclass
from functools import cached_property

from client_app.gate.declarations import REVEALED
from client_app.policy import Policy, known_as
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.errors import UserError
from sarto_core.releases import Kind, Release

# A real site's row counts are noised and its fingerprint is a constant: see `PrivateSite`.
_LEAVE_UNDER_DP = frozenset({Kind.CONTROL, Kind.DATA_FORMAT, Kind.ROW_COUNTS, Kind.FINGERPRINT})


@dataclass(frozen=True)
class Rules:
    """What one site lets out in one run."""

    policy: Policy
    algorithm: AlgorithmFile
    private: bool
    simulated: bool

    def apply(self, release: Release) -> Release | None:
        """Give what may leave of `release`, or `None`. Raises `UserError` to refuse the reply."""
        for rule in (self._site_flags, self._differential_privacy):
            if (passed := rule(release)) is None:
                return None
            release = passed
        return release

    @cached_property
    def withheld_groups(self) -> dict[str, str]:
        """The groups of tensors that the site leaves out of its replies, each with the reason.

        Raises `UserError` if the algorithm cannot do without something that the site keeps.
        """
        withheld = {}
        for what, reveals in self.algorithm.reveals.items():
            if flag := self._kept.get(REVEALED[what]):
                if not reveals.optional:
                    raise self._cannot_keep(flag, reveals.how)
                for group in reveals.optional:
                    withheld[group] = f"has {flag}, and sends no {group}, since {reveals.how}"
        return withheld

    @cached_property
    def _kept(self) -> dict[Kind, str]:
        """The kinds that stay at the site, each with the flag that says so."""
        kept = {} if self.policy.share_labels else {Kind.LABEL_COUNTS: "--no-share-labels"}
        if self.policy.keep_scores:
            kept |= dict.fromkeys((Kind.SCORES, Kind.MODEL_HASH), "--keep-scores")
        return kept

    def _site_flags(self, release: Release) -> Release | None:
        kept = sorted(release.kinds & self._kept.keys())
        if release.in_header:
            return None if kept else release
        if (name := release.path[-1]) in self.withheld_groups:
            return None
        if kept:
            raise self._cannot_keep(self._kept[kept[0]], f"{name} holds {kept[0]}")
        return release

    def _differential_privacy(self, release: Release) -> Release | None:
        """The noise is added as the client trains. This keeps back what got none."""
        if not self.private:
            return release
        if release.in_header:
            allowed = set(_LEAVE_UNDER_DP)
            if self.policy.share_scores:
                allowed |= {Kind.SCORES, Kind.MODEL_CHOICE}
            if self.simulated:  # one operator has all the rows, and needs these to check them
                allowed |= {Kind.SPLIT_POINTS, Kind.COLUMN_STATISTICS}
            return release if release.kinds <= allowed else None
        if Kind.COLUMN_STATISTICS in release.kinds:
            return None
        if not self.algorithm.private:
            raise UserError(
                f"algorithm={known_as(self.algorithm.name)} sends {release.path[-1]}, and its file "
                "does not say `private: true`. Choose another algorithm, or leave privacy out."
            )
        return release

    def _cannot_keep(self, flag: str, how: str) -> UserError:
        return UserError(
            f"This site has {flag}, and under algorithm={known_as(self.algorithm.name)} {how}. "
            "Choose another algorithm, or have the site drop that flag."
        )
