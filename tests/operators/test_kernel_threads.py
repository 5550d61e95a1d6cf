import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest

from sra_ffcv import Policy
from sra_ffcv.kernels import threads
from sra_ffcv.policy.draws import sample_keys

POLICY, KEYS = Policy(3, "uniform"), sample_keys(0, "test", 0, np.arange(200))
IMAGES = np.stack([oracle.picture(seed, 48, 64) for seed in range(200)])


def test_urgent_and_ordinary_callers_at_once():
    expected = POLICY.apply(IMAGES, KEYS, threads=1)

    def repeat(caller):
        results = (POLICY.apply(IMAGES, KEYS, threads=1 + caller % 3, urgent=caller < 2) for _ in range(25))
        return all(np.array_equal(result, expected) for result in results)

    with ThreadPoolExecutor(5) as callers:
        assert all(callers.map(repeat, range(5)))


def test_threads_are_reused():
    POLICY.apply(IMAGES, KEYS, threads=4)
    before = threading.active_count()
    for _ in range(50):
        POLICY.apply(IMAGES, KEYS, threads=4)
    assert threading.active_count() <= before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_threads_of_its_own():
    expected = POLICY.apply(IMAGES, KEYS, threads=3)
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert np.array_equal(
            child.apply_async(POLICY.apply, (IMAGES, KEYS), {"threads": 3}).get(60), expected
        )


def test_an_error_in_urgent_work_does_not_leave_other_work_paused():
    def fails(queue, scratch):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.run(fails, 10, 3, 0, urgent=True)
    assert POLICY.apply(IMAGES, KEYS, threads=2).any()
