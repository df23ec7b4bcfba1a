"""Peak memory, each measured in a process of its own."""

import subprocess
import sys

import numpy as np
import pytest

# For scripts in a process of their own: its highest memory so far, in bytes.
PEAK = """
def peak():
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
"""

# Prints how much the peak of memory grows, as a share of the features' size.
GROWTH = f"""{PEAK}
import sys
import numpy as np
import invwidgets as iw

features, labels = np.load(sys.argv[1], mmap_mode="r"), np.arange(3000) % 2
options = dict(lambdas=2, progress=False, device="cpu")
iw.analyze_features(features[:2], labels, [0, 1], samples=100, **options)
before = peak()
iw.analyze_features(features, labels, range(len(features)), **options)
print((peak() - before) / features.nbytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_mapped_features_are_never_all_in_memory(tmp_path):
    features = np.lib.format.open_memmap(tmp_path / "z.npy", "w+", np.float32, (40, 3000, 1000))
    features[:] = np.random.default_rng(0).standard_normal((3000, 1000), np.float32)
    features.flush()
    command = [sys.executable, "-c", GROWTH, tmp_path / "z.npy"]
    assert float(subprocess.check_output(command)) < 0.6


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("shape", [(200, 500_000), (500_000, 200)])
def test_wide_and_tall_take_little_memory_beyond_their_inputs(shape):
    script = f"""{PEAK}
import numpy as np
import invwidgets as iw
x = np.random.default_rng(0).random({shape}, np.float32)
y = x * np.float32(3)
before = peak()
print(iw.cka(x, y), peak() - before)
"""
    value, growth = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    assert value == pytest.approx(1)
    assert growth < 1e9
