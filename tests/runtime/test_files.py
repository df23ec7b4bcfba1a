import os

import pytest

from invwidgets.runtime.files import atomic_write


@pytest.mark.parametrize("durable", [True, False])
def test_a_write_is_whole_or_absent_and_only_a_durable_one_waits(tmp_path, monkeypatch, durable):
    synced, path = [], tmp_path / "file"
    monkeypatch.setattr(os, "fsync", synced.append)
    with atomic_write(path, durable) as file:
        file.write(b"old")
    with pytest.raises(TypeError), atomic_write(path, durable) as file:
        file.writelines([b"new", None])
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]
    assert len(synced) == int(durable)
