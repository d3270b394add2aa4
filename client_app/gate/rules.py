"""The rules that each release passes on its way out. A rule may change it, withhold it or refuse."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from client_app.gate.declarations import REVEALED, Reply
from client_app.gate.small_cells import merged_bins, without_small_cells
from client_app.policy import Policy, known_as
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.data.schema import Summary
from sarto_core.errors import UserError
from sarto_core.evaluation.results import Bin
from sarto_core.releases import Kind, Release

# A real site's row counts are noised and its fingerprint is a constant: see `PrivateSite`.
_LEAVE_UNDER_DP = frozenset(
    {Kind.CONTROL, Kind.KEYS, Kind.DATA_FORMAT, Kind.ROW_COUNTS, Kind.FINGERPRINT}
)


@dataclass(frozen=True)
class Rules:
    """What one site lets out in one run."""

    policy: Policy
    algorithm: AlgorithmFile
    private: bool
    simulated: bool
    unmasked: bool = True
    """The study lets the server see single updates."""

    @property
    def guards_rows(self) -> bool:
        """Whether the disclosure rules apply: to a real site's own rows, and no public data set's."""
        return not self.simulated and self.policy.holds_a_file

    def described(self, summary: Summary) -> Summary:
        """Return as much of a summary as another party may see. Under privacy it has nothing more."""
        if not self.guards_rows or self.private:
            return summary
        policy = self.policy
        return without_small_cells(summary, policy.name, policy.min_rows, policy.min_count)

    def gives_few_rows_away(self, values: np.ndarray) -> bool:
        """Say whether the exact moments of a column's values must not leave unmasked."""
        if not self.guards_rows or self.private:
            return False
        counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
        sparse = len(counts) <= 3 and bool((counts < self.policy.min_count).any())
        return sparse or counts.sum() < self.policy.min_rows

    def too_few_rows(self, reply: Reply) -> str | None:
        """Say why a reply must go without its payload, if too few rows stand behind that.

        That holds under a mask too: two sums, with the client and without, would give its term.
        """
        if not self.guards_rows or self.private or not (reply.payload and reply.payload.tensors):
            return None
        policy, used = self.policy, reply.rows.get("used", 0)
        if min(used, reply.rows.get("train", used)) < policy.min_rows:
            return f"it sends nothing that is made from under {policy.min_rows} rows"
        alone = self.unmasked or not reply.mask
        if alone and reply.rows.get("parameters", 0) * policy.rows_per_parameter > used:
            return f"it sends no unmasked fit with under {policy.rows_per_parameter:g} rows a parameter"
        if alone and reply.rows.get("fold", policy.min_count) < policy.min_count:
            return f"it sends no unmasked fit that holds out under {policy.min_count} rows"
        return None

    def apply(self, release: Release, rarest: int | None = None) -> Release | None:
        """Give what may leave of `release`, or `None`. Raises `UserError` to refuse the reply.

        `rarest` is the number of the site's training rows in its smallest class.
        """
        small_cells = partial(self._small_cells, rarest)
        for rule in (self._site_flags, self._masks, small_cells, self._differential_privacy):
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

    def check_algorithm(self) -> None:
        """Raise `UserError` if the algorithm's sums must not leave in this study."""
        if self.guards_rows and self.unmasked and "trees" in self.algorithm.parts:
            raise UserError(
                f"The histograms of algorithm={known_as(self.algorithm.name)} give single rows away, "
                "so a site sends them only into a masked sum of three or more clients. Add a "
                "client, leave secure and split.folds=clients out, or choose algorithm=glm."
            )

    @cached_property
    def _kept(self) -> dict[Kind, str]:
        """The kinds that stay at the site, each with the flag that says so."""
        kept = {} if self.policy.share_labels else {Kind.LABEL_COUNTS: "--no-share-labels"}
        if not self.policy.share_description:
            kept[Kind.OWN_DESCRIPTION] = "no --share-description"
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

    def _masks(self, release: Release) -> Release | None:
        if self.unmasked or self.simulated or release.masked:
            return release
        if not release.in_header and release.data:
            raise UserError(
                "This site has agreed to masked sums only, and was asked for its update."
            )
        # A hash of a model would confirm a guess at the rows that trained it.
        return None if self.guards_rows and Kind.MODEL_HASH in release.kinds else release

    def _small_cells(self, rarest: int | None, release: Release) -> Release | None:
        """A summary has been through `described`, and a payload through `too_few_rows`."""
        if not self.guards_rows or not release.in_header or release.path[1] == "summary":
            return release
        if release.rows is not None and release.rows < self.policy.min_rows:
            return None
        if release.path[-1] == "calibration":
            bins = merged_bins([Bin(**one) for one in release.data], self.policy.min_count)
            return replace(release, data=[one.model_dump() for one in bins])
        small = rarest is not None and rarest < self.policy.min_count
        return None if small and Kind.LABEL_COUNTS in release.kinds else release

    def _differential_privacy(self, release: Release) -> Release | None:
        """The noise is added as the client trains. This keeps back what got none."""
        if not self.private:
            return release
        if release.in_header:
            allowed = set(_LEAVE_UNDER_DP)
            if self.policy.share_scores:
                allowed |= {Kind.SCORES, Kind.MODEL_CHOICE}
            if self.simulated:  # one operator has all the rows, and needs these to check them
                allowed |= {Kind.SPLIT_POINTS, Kind.COLUMN_NAMES, Kind.COLUMN_STATISTICS}
            return release if release.kinds <= allowed else None
        if release.noised:
            return release
        if release.kinds == {Kind.COLUMN_STATISTICS}:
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
