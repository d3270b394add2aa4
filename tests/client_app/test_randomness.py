import numpy as np
import pytest
import torch
from scipy import stats

from client_app.privacy.randomness import SecureRandom


def test_noise_is_gaussian_and_its_numbers_are_independent():
    noise = SecureRandom().normal(400_001, 3).astype(float)
    assert len(noise) == 400_001
    assert stats.kstest(noise, stats.norm(0, 3).cdf).pvalue > 1e-7
    assert np.mean(np.abs(noise) > 9) == pytest.approx(2 * stats.norm.sf(3), rel=0.2)
    for lag in (1, 1 << 15, 200_001):  # neighbours, chunks, and the two halves of a pair
        for power in (1, 2):
            assert abs(np.corrcoef(noise[lag:] ** power, noise[:-lag] ** power)[0, 1]) < 0.015


def test_no_seed_repeats_the_noise():
    def drawn():
        torch.manual_seed(0)
        np.random.seed(0)
        return SecureRandom().noised(np.zeros((2, 4)), 1)

    assert not np.array_equal(drawn(), drawn())


def test_a_large_sample_holds_each_row_once_at_most():
    drawn = SecureRandom().sample(200_000, 0.5)
    assert len(np.unique(drawn)) == len(drawn) == pytest.approx(100_000, abs=1500)
    assert 0 <= drawn.min() < 40 and 199_960 < drawn.max() < 200_000
