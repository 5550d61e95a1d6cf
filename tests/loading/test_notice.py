"""The line about compiling is for a cache that misses."""

import subprocess
import sys

from loading.loops import network

from sra_ffcv import DualLoader

EPOCH = """
import sys, torch, sra_ffcv
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 24 * 24, 10))
print(len(list(sra_ffcv.DualLoader(sys.argv[1], model, 8, 24))))
"""


def test_a_loader_with_cached_kernels_says_nothing(photos):
    batches = len(list(DualLoader(photos, network(), 8, 24)))
    done = subprocess.run(
        [sys.executable, "-c", EPOCH, photos.path], capture_output=True, text=True, timeout=120
    )
    assert int(done.stdout) == batches and "compiling" not in done.stderr
