"""Hides small cells, and enough others that no subtraction gives them back.

One column is a table of parts (clients, or outcomes) by cells, whose sums both ways are shown. Each
small cell is hidden in a rectangle with three others, which can all move together unseen: a large cell
of its own part, and the same two cells of other parts.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sarto_core.describing.messages import FIGURES, Limits, Tabulated

EMPTY, SMALL, LARGE = 0, 1, 2


def states_of(column: Tabulated, limits: Limits) -> list[int] | None:
    """Say whether each cell is empty, small or large. `None` means that nothing can be shown."""
    cells = _known(column)
    states = [SMALL if limits.is_small(count) else LARGE * (count > 0) for count in cells]
    too_few = column.rows < limits.min_rows or 0 < sum(cells[:-1]) < limits.min_rows
    return None if too_few or LARGE not in states else states


def hidden_in_total(total: Tabulated, limits: Limits) -> set[int]:
    """Return the small cells of all rows, and the least others that leave them room to be anything."""
    cells = _known(total)
    hidden = {cell for cell, count in enumerate(cells) if limits.is_small(count)}
    for cell in np.argsort(cells, kind="stable").tolist():
        counts = [cells[one] for one in hidden]
        if not hidden or (max(counts) >= limits.min_count and sum(counts) >= 2 * limits.min_count):
            break
        hidden |= {cell} if cells[cell] else set()
    return hidden


def is_safe(states: Sequence[int], hidden: Collection[int]) -> bool:
    """Say whether one part's small cells are all hidden, together with a large one."""
    shown = (state for cell, state in enumerate(states) if cell not in hidden)
    return SMALL not in states or (SMALL not in shown and LARGE in (states[c] for c in hidden))


def without(column: Tabulated, hidden: Collection[int], limits: Limits) -> Tabulated:
    """Hide some cells, and whatever of the figures would give them away."""
    cells = [None if cell in hidden else count for cell, count in enumerate(column.cells)]
    figures, by_value = column.figures, [count for count in _known(column)[:-1] if count]
    if hidden and figures and any(map(limits.is_small, by_value)):
        figures = dict.fromkeys(FIGURES)
    elif hidden and (sd := figures.get("sd")):
        # An exact mean of whole numbers tells how many there are.
        units = dict.fromkeys(("mean", "sd"), 2 * sd / column.rows)
        if len(cells) > 2:  # that of a few values tells how many of each, until rounding blurs it
            gap = sd * math.sqrt(2 * column.rows / min(by_value))
            blur = 2 * limits.min_count * gap / column.rows
            units = {"mean": blur, "sd": blur * gap / sd / 2}
        for name, unit in units.items():
            power = math.ceil(math.log10(unit))
            rounded = round(figures[name] or 0, -power)
            figures = figures | {name: rounded if 10.0**power < sd / 2 else None}
    return Tabulated(rows=column.rows, cells=cells, figures=figures)


@dataclass
class Pattern:
    """What is hidden of one column's parts."""

    total: list[int]
    sizes: Mapping[str, int]
    """The rows of each part."""
    limits: Limits
    cells: set[int] = field(default_factory=set)
    partly: set[str] = field(default_factory=set)
    """The parts that hide those cells."""
    wholly: set[str] = field(default_factory=set)

    @classmethod
    def of(
        cls,
        total: Tabulated,
        sizes: Mapping[str, int],
        states: Mapping[str, Sequence[int] | None],
        limits: Limits,
    ) -> "Pattern":
        """Choose what to ask for, before any part's counts are known.

        Whatever is not asked for is that of several parts, so the total gives away no one part's.
        """
        pattern = cls(_known(total), sizes, limits, hidden_in_total(total, limits))
        offered = {name: held for name in sizes if (held := states.get(name))}
        pattern.wholly = sizes.keys() - offered.keys()
        pattern.partly = {name for name, held in offered.items() if pattern.cells or SMALL in held}
        for held in offered.values():
            pattern.cells |= {cell for cell, state in enumerate(held) if state == SMALL}
        for held in offered.values():
            if not is_safe(held, pattern.cells):
                large = (cell for cell, state in enumerate(held) if state == LARGE)
                pattern.cells.add(min(large, key=pattern.total.__getitem__))
        while 0 < len(pattern.wholly) < limits.min_clients and (left := pattern.asked()):
            pattern.wholly.add(
                min(left, key=lambda name: (name not in pattern.partly, sizes[name]))
            )
        while 0 < len(unseen := pattern.partly | pattern.wholly) < limits.min_clients:
            if not (seen := sizes.keys() - unseen):
                break
            pattern.partly.add(min(seen, key=lambda name: (sizes[name], name)))
        return pattern

    def asked(self) -> list[str]:
        """Return the parts of which something is shown."""
        return [name for name in self.sizes if name not in self.wholly]

    def hidden_at(self, name: str) -> set[int]:
        """Return the cells that one of those hides."""
        return self.cells if name in self.partly else set()

    def shown(self, parts: Mapping[str, Tabulated]) -> dict[str, Tabulated]:
        """Hide more of what the parts have said, until the total less the rest leaves no small cell."""
        self.wholly |= self.sizes.keys() - parts.keys()
        while True:
            shown = {name: parts[name] for name in self.asked()}
            shown = {
                name: part
                if None in part.cells
                else without(part, self.hidden_at(name), self.limits)
                for name, part in shown.items()
            }
            if not (shown and self._hide_another(shown)):
                return shown

    def _hide_another(self, shown: Mapping[str, Tabulated]) -> bool:
        counts = np.array([_known(part) for part in shown.values()])
        left = np.subtract(self.total, counts.sum(axis=0))
        for cell in (cell for cell, count in enumerate(left) if self.limits.is_small(count)):
            holders = [name for name, row in zip(shown, counts, strict=True) if row[cell]]
            if holders:  # else the total is small, and hidden
                hiding = self.partly if cell in self.cells else self.wholly
                hiding.add(min(holders, key=self.sizes.__getitem__))
                return True
        # The parts that show nothing are one more part, whose sums follow from the others'.
        rows = sum(self.sizes[name] for name in self.wholly)
        in_hidden = rows - sum(count for cell, count in enumerate(left) if cell not in self.cells)
        with_value = rows - left[-1] if len(left) - 1 not in self.cells else rows
        few = (
            0 < len(self.wholly) < self.limits.min_clients or 0 < with_value < self.limits.min_rows
        )
        if few or self.limits.is_small(in_hidden) or self.limits.is_small(rows):
            self.wholly.add(min(shown, key=self.sizes.__getitem__))
            return True
        return False


def _known(column: Tabulated) -> list[int]:
    return [count or 0 for count in column.cells]
