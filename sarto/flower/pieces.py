"""Moves the pieces of a large message, as many at once as the link can take."""

import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

_FEWEST_AT_ONCE, _MOST_AT_ONCE = 2, 16
_SECONDS_IN_FLIGHT = 2.0
"""More would fill a slow link's queues, and the heartbeats behind them would come too late."""
_DEPTH_OF_PIECES = 4
"""In Flower's tree of a message, they come below its content, a record and an array."""


def move_objects(move: Callable[[str], None], tree: Any, wanted: Collection[str]) -> None:
    """Call `move` with each `wanted` id in a message's tree. The small objects all go at once."""
    depths = {object_id: depth for object_id, depth in _walk(tree) if object_id in wanted}
    pool, finished = ThreadPoolExecutor(_MOST_AT_ONCE), list[float]()
    try:
        small = [pool.submit(move, i) for i, depth in depths.items() if depth < _DEPTH_OF_PIECES]
        moving: set[Future[None]] = set()
        for piece in (i for i, depth in depths.items() if depth >= _DEPTH_OF_PIECES):
            while len(moving) >= _window(finished):
                done, moving = wait(moving, return_when=FIRST_COMPLETED)
                for future in done:
                    future.result()
                    finished.append(time.monotonic())
            moving.add(pool.submit(move, piece))
        for future in (*small, *moving):
            future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _window(finished: list[float]) -> int:
    since = time.monotonic() - _SECONDS_IN_FLIGHT
    return max(_FEWEST_AT_ONCE, sum(moment > since for moment in finished[-_MOST_AT_ONCE:]))


def _walk(tree: Any, depth: int = 0) -> Iterator[tuple[str, int]]:
    yield tree.object_id, depth
    for child in tree.children:
        yield from _walk(child, depth + 1)
