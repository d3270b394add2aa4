"""Finds each open node's best split in the summed histograms.

A set of rows with summed gradient G and Hessian H is worth G²/(H + λ), and its leaf is −G/(H + λ).
"""

import numpy as np

from sarto_core.compiling import compiled


@compiled
def split_level(
    histograms: np.ndarray,
    layout: np.ndarray,
    numbers: int,
    ridge: float,
    least: float,
    columns: np.ndarray,
    rights: np.ndarray,
    children: np.ndarray,
) -> None:
    """Split the nodes of one level: fill in their `columns` and `rights`, and their children's sums.

    `histograms` is nodes × slots × sums. Columns from `numbers` on are categories. Each child needs a
    Hessian of `least`, and a node with no such split sends all rows left.
    """
    width, size = histograms.shape[1:]
    left, order = np.empty(size), np.empty(width, np.int64)
    goes_right = np.empty(width, np.bool_)
    for node in range(len(histograms)):
        slots, total = histograms[node], children[2 * node]
        for slot in range(layout[1, 3] if len(layout) > 1 else width):
            _add(total, slots, slot)
        if _weight(total) < 2 * least:
            continue
        left[:] = 0
        unsplit, best_gain, best = _worth(left, total, ridge), 1e-9, -1
        for place in range(len(layout)):
            start = layout[place, 3]
            end = layout[place + 1, 3] if place + 1 < len(layout) else width
            is_number = layout[place, 0] < numbers
            held = _order_slots(slots, start, end, is_number, ridge, order)
            # A number's missing rows come first, and are then tried last.
            for turn in range(2 if is_number and held and order[0] == start else 1):
                left[:] = 0
                for cut in range(held - 1):
                    _add(left, slots, order[cut + turn])
                    if min(_weight(left), _weight(total) - _weight(left)) < least:
                        continue
                    gain = _worth(left, total, ridge) - unsplit
                    if gain > best_gain:
                        best_gain, best = gain, place
                        goes_right[start:end] = 2 * _weight(left) < _weight(total)
                        for rank in range(held):
                            goes_right[order[rank]] = not turn <= rank <= cut + turn
                        if is_number:  # an empty slot goes where its neighbours do
                            below = order[cut + turn]
                            middle = (below + order[min(cut + turn + 1, held - 1)]) // 2
                            for slot in range(start + 1, end):
                                goes_right[slot] = below == start or slot > middle
        if best >= 0:
            columns[node], shift, phase, start = layout[best]
            end = layout[best + 1, 3] if best + 1 < len(layout) else width
            for found in range(256):
                slot = min(start + ((found + phase) >> shift if found else 0), end - 1)
                rights[node, found >> 3] |= goes_right[slot] << (found & 7)
            for slot in range(start, end):
                if goes_right[slot]:
                    _add(children[2 * node + 1], slots, slot)
            for entry in range(size):
                total[entry] -= children[2 * node + 1, entry]


@compiled
def _order_slots(
    slots: np.ndarray, start: int, end: int, is_number: bool, ridge: float, order: np.ndarray
) -> int:
    """Put a column's occupied slots in `order`, and count them. Categories go by their leaf values."""
    held, steepest, pair = 0, 0.0, 0
    for slot in range(start, end):
        occupied = False
        for entry in range(0, slots.shape[1], 2):
            occupied |= slots[slot, entry + 1] > 0
            if abs(slots[slot, entry]) > steepest:
                steepest, pair = abs(slots[slot, entry]), entry
        if not occupied:
            continue
        order[held], held = slot, held + 1
    for rank in range(1, 0 if is_number else held):  # an insertion sort, of 33 at most
        slot = order[rank]
        key = slots[slot, pair] / (slots[slot, pair + 1] + ridge)
        while rank and slots[order[rank - 1], pair] > key * (
            slots[order[rank - 1], pair + 1] + ridge
        ):
            order[rank], rank = order[rank - 1], rank - 1
        order[rank] = slot
    return held


@compiled
def _add(sums: np.ndarray, slots: np.ndarray, slot: int) -> None:
    for entry in range(len(sums)):
        sums[entry] += slots[slot, entry]


@compiled
def _weight(sums: np.ndarray) -> float:
    weight = 0.0
    for entry in range(1, len(sums), 2):
        weight += sums[entry]
    return weight


@compiled
def _worth(left: np.ndarray, total: np.ndarray, ridge: float) -> float:
    worth = 0.0
    for entry in range(0, len(left), 2):
        gradient, hessian = total[entry] - left[entry], total[entry + 1] - left[entry + 1]
        worth += left[entry] ** 2 / (abs(left[entry + 1]) + ridge)
        worth += gradient**2 / (abs(hessian) + ridge)
    return worth
