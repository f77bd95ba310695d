from concurrent.futures import ThreadPoolExecutor

import pytest

from lapse.dev import DevError, cache


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_directory", lambda: tmp_path)


def test_racing_callers_install_once():
    installs = []
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(lambda _: cache.cached("tool", "a tool", installs.append), range(8)))
    assert installs == list(folders)
    assert len(installs) == 1


def test_a_half_finished_install_is_redone_from_nothing():
    def interrupted(folder):
        (folder / "half").touch()
        raise OSError("No space left on device")

    with pytest.raises(DevError, match="No space left"):
        cache.cached("tool", "a tool", interrupted)
    folder = cache.cached("tool", "a tool", lambda folder: (folder / "whole").touch())
    assert (folder / "whole").exists()
    assert not (folder / "half").exists()
