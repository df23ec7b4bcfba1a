"""Large inputs are read in pieces. Each test measures the peak of memory in a new process."""

import os
import subprocess
import sys

import numpy as np
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

# glibc raises its threshold whenever it unmaps a block, and then serves arrays of up to 32 MB from
# a heap whose holes stay resident. They can outweigh the arrays, and differ from run to run. With
# a fixed threshold, a freed array goes back at once. Each further thread would add its buffers.
STEADY = {"MALLOC_MMAP_THRESHOLD_": str(2**17), "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

PRELUDE = """
from pathlib import Path
import numpy as np
import invwidgets as iw

def peak():
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

def print_growth(work, size):
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew from what is in use.
    before = peak()
    work()
    print((peak() - before) / size)
"""


def growths(script):
    """For each `print_growth(work, size)` of `script`, the rise of the peak as a share of size."""
    command = [sys.executable, "-c", PRELUDE + script]
    return list(map(float, subprocess.check_output(command, env=os.environ | STEADY).split()))


def test_mapped_features_are_never_all_in_memory(tmp_path):
    file = tmp_path / "features.npy"
    one_step = np.random.default_rng(0).standard_normal((1000, 600), np.float32)
    np.save(file, np.broadcast_to(one_step, (90, 1000, 600)))
    analysis, reading_all = growths(f"""
features, labels = np.load({str(file)!r}, mmap_mode="r"), np.arange(1000) % 2
options = dict(lambdas=2, progress=False, device="cpu")
iw.analyze_features(features[:2], labels, [0, 1], samples=100, **options)  # Imports, and compiles.
print_growth(lambda: iw.analyze_features(features, labels, range(90), **options), features.nbytes)
print_growth(features.sum, features.nbytes)
""")
    file.unlink()
    assert reading_all > 0.9, "the measurement does not see mapped pages"
    assert analysis < 0.6


def test_cka_of_wide_and_of_tall_features_copies_neither_side():
    wide, tall, copying = growths("""
x = np.random.default_rng(0).random(30_000_000, np.float32)
y = x * np.float32(3)
iw.cka(x[:10], y[:10])  # Imports torch.

def compare(rows):
    assert abs(iw.cka(x.reshape(rows, -1), y.reshape(rows, -1)) - 1) < 1e-6

print_growth(lambda: compare(200), x.nbytes)
print_growth(lambda: compare(150_000), x.nbytes)
print_growth(x.copy, x.nbytes)
""")
    assert copying > 0.9, "the measurement does not see a copy"
    assert wide < 0.9
    assert tall < 0.9


def test_the_estimate_is_within_a_factor_of_two():
    """Each case is large in one of steps, values of λ, classes and features."""
    shares = growths("""
from invwidgets.analysis.size import AnalysisSize

def measure(steps, lambdas, classes, width, images):
    random, labels = np.random.default_rng(0), np.arange(images) % classes
    centers = random.standard_normal((classes, width), np.float32)
    features = random.standard_normal((steps, images, width), np.float32) + centers[labels]
    options = dict(lambdas=lambdas, progress=False, device="cpu")
    size = AnalysisSize(steps=steps, lambdas=lambdas, classes=classes, width=width, images=images)
    analyze = lambda: iw.analyze_features(features, labels, range(steps), **options)
    print_growth(analyze, sum(size.memory().values()))

measure(2, 2, 2, 8, 40)  # Imports, and compiles.
measure(120, 20, 2, 8, 40)
measure(21, 500, 2, 8, 40)
measure(2, 10, 500, 8, 1500)
measure(2, 3, 2, 1000, 200)
""")
    assert all(0.5 < share < 2 for share in shares[1:]), shares
