"""The keeping of rows on a device. A CPU can stand in for it, though it gains nothing there."""

import weakref

import numpy as np
import torch

from client_app.passes import Pass
from client_app.training import device_cache as device_cache
from client_app.training.device_cache import DeviceCache, DeviceCachedSource
from sarto_core.bundle import digest
from sarto_core.data.rows import Splits
from tests.client_app.test_loop import PICTURES, pictures, trainer
from tests.toys import blobs, small_net


def test_resident_rows_train_and_score_as_sent_ones_do(device):
    settings, rows = ("train.batch_size=4", "train.augment=shift_flip"), pictures(11)
    ends = []
    for keeper in None, DeviceCache(torch.device(device)):
        loop = trainer(small_net(features=768), *settings, encoding=PICTURES, device=device)
        loop.loader.device_cache = keeper
        weights = loop.run(Pass(loop.initial), rows, 0.05, 0).weights
        ends.append((digest(weights), loop.outputs(weights, rows.x).tolist()))
    assert ends[0] == ends[1]


def test_a_copy_is_made_once_and_goes_with_its_array(device):
    keeper, array = DeviceCache(torch.device(device)), np.arange(6.0)[::2]
    copy = weakref.ref(keeper.copy_of(array))
    assert keeper.copy_of(array) is copy()
    assert copy().tolist() == [0, 2, 4]
    del array
    assert copy() is None


def test_rows_are_held_until_the_room_is_used(monkeypatch):
    class Fresh:
        names = ()

        def rows(self, client, schema):
            return Splits(blobs(10), blobs(5), blobs(5))  # 320 bytes of inputs

    monkeypatch.setattr(device_cache, "MOST_BYTES", 700)
    source = DeviceCachedSource(Fresh())
    assert [source.rows(n, None) is source.rows(n, None) for n in "abc"] == [True, True, False]
