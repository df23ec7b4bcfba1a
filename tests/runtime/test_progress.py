from invwidgets.runtime import progress
from invwidgets.runtime.progress import coarse_to_fine


def test_work_goes_from_coarse_to_fine():
    assert coarse_to_fine(9, 4) == [4, 0, 8, 2, 6, 1, 3, 5, 7]
    assert coarse_to_fine(5, 5) == [5, 0, 4, 2, 1, 3]
    assert all(sorted(coarse_to_fine(n, n // 3)) == list(range(n)) for n in range(2, 40))


def test_the_time_left_comes_from_what_was_computed(monkeypatch):
    clock = iter([10, 13, 500])
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    gauge = progress.ProgressTracker(1000)
    gauge.record("cached", 500, None)
    assert gauge.seconds_left is None
    gauge.record("a", 50, 2)
    gauge.record("b", 50, 2)
    gauge.record("b", 50, None)
    assert (gauge.done, gauge.seconds_left) == (600, 400 * (2 + 3) / 100)
    gauge.interrupt()
    gauge.record("c", 100, 5)
    assert gauge.seconds_left == 300 * 10 / 200
