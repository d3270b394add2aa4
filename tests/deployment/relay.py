"""A bad link between two TUN devices, which it makes: python relay.py NAME NAME MS_EACH_WAY LOSS MBIT

Each line on its standard input is `cut`, `mend` or `count`, and is answered by the bytes that have passed.
"""

import fcntl
import heapq
import os
import random
import select
import struct
import sys
import time

TUNSETIFF, TUN_WITHOUT_HEADERS = 0x400454CA, 0x1001
QUEUE_SECONDS = 0.3


def device(name):
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH", name.encode(), TUN_WITHOUT_HEADERS))
    return descriptor


def relay(ends, delay, loss, bytes_a_second):
    on_the_way, free_at, passed = [], dict.fromkeys(ends, 0.0), dict.fromkeys(ends, 0)
    luck, cut = random.Random(0), False
    while True:
        pause = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else None
        ready, now = select.select([sys.stdin, *ends], [], [], pause)[0], time.monotonic()
        for end in ready:
            if end is sys.stdin:
                if not (order := end.readline().strip()):
                    return
                cut = {"cut": True, "mend": False}.get(order, cut)
                print(*passed.values(), flush=True)
                continue
            packet = os.read(end, 2048)
            if not cut and luck.random() >= loss and free_at[end] < now + QUEUE_SECONDS:
                free_at[end] = max(free_at[end], now) + len(packet) / bytes_a_second
                heapq.heappush(on_the_way, (free_at[end] + delay, sum(ends) - end, packet))
                passed[end] += len(packet)
        while on_the_way and on_the_way[0][0] <= now:
            _, end, packet = heapq.heappop(on_the_way)
            try:
                os.write(end, packet)
            except OSError:  # that device is not up yet
                continue


if __name__ == "__main__":
    made, (ms, share, mbit) = [*map(device, sys.argv[1:3])], map(float, sys.argv[3:])
    print(flush=True)
    relay(made, ms / 1000, share, mbit * 1e6 / 8)
