import numpy as np
import pytest

from invwidgets.runtime import limits


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "150000 100000", "memory.max": "2000000000"}),
        (
            "0::/job/step",
            {"job/step/cpu.max": "max 100000", "job/cpu.max": "75000 50000"}
            | {"job/step/memory.max": "2000000000", "memory.max": "max"},
        ),
        (
            "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
            {"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"}
            | {"memory/memory.limit_in_bytes": "2000000000"},
        ),
    ],
)
def test_the_limits_of_a_container(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "own")
    assert limits.core_limit() == np.inf
    for name, text in {"own": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (limits.core_limit(), limits.memory_limit()) == (1.5, 1.5e9)
