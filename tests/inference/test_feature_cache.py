import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pyarrow as pa
import pytest
import torch
from helpers import CASES, draw, tiny_model

from radscribe.inference import feature_cache, row_store
from radscribe.inference.feature_cache import cached_features
from radscribe.inference.row_store import RowStore
from radscribe.processing import RadscribeImageProcessor

IMAGES = RadscribeImageProcessor("squash", 32, 32)


@pytest.fixture
def tower():
    return tiny_model("swin_bart").encoder.tower


@pytest.fixture
def paths(tmp_path):
    for number in range(20):
        draw(*CASES[number % 4], seed=number).save(tmp_path / f"{number}.png")
    return [str(tmp_path / f"{number}.png") for number in range(20)]


@torch.no_grad()
def check(paths, tower, cache, images=IMAGES):
    """The cache gives what the tower gives. Returns how many rows each of its folders holds."""
    found = cached_features(paths, tower, images, "no", cache)
    rows = torch.stack([torch.tensor(found[path]) for path in paths]).float()
    torch.testing.assert_close(rows, tower(images(paths)["pixel_values"]), atol=2e-3, rtol=2e-3)
    return {folder: rows_in(folder) for folder in cache.glob("features/*")}


def rows_in(folder):
    return sum(pa.ipc.open_file(shard).read_all().num_rows for shard in folder.glob("*.arrow"))


def test_a_changed_image_takes_its_old_place_and_other_settings_get_their_own(paths, tower, tmp_path):
    before = check(paths, tower, cache := tmp_path / "cache")
    draw(True, True, seed=99).save(paths[3])
    assert check(paths, tower, cache) == check(paths[::-2], tower, cache) == before
    assert len(check(paths, tower, cache, RadscribeImageProcessor("squash", 32, 32, equalize=True))) == 2
    assert sys.platform == "win32" or {folder.stat().st_mode & 0o777 for folder in before} == {0o700}


def test_an_image_that_has_gone_bad_has_no_features(paths, tower, tmp_path):
    check(paths, tower, tmp_path / "cache")
    (tmp_path / "3.png").write_bytes(b"damaged")
    assert set(paths) - cached_features(paths, tower, IMAGES, "no", tmp_path / "cache").keys() == {paths[3]}
    assert cached_features(paths[3:4], tower, IMAGES, "no", tmp_path / "empty") == {}


def test_an_interrupted_build_goes_on_where_it_stopped(paths, tower, tmp_path, monkeypatch):
    asked, compute = [], feature_cache._compute

    def interrupted(files, *rest):
        asked.append(len(files))
        yield from compute(files[:12], *rest)
        if files[12:]:
            raise KeyboardInterrupt

    monkeypatch.setattr(feature_cache, "_compute", interrupted)
    with pytest.raises(KeyboardInterrupt):
        check(paths, tower, tmp_path / "cache")
    check(paths, tower, tmp_path / "cache")
    assert asked == [20, 8]


@pytest.mark.parametrize("damage", [lambda whole: whole[:-9], lambda whole: whole[len(whole) // 2 :], lambda _: b""])
def test_a_damaged_cache_is_built_again(paths, tower, tmp_path, damage):
    before = check(paths, tower, tmp_path / "cache")
    shard = next(tmp_path.glob("cache/features/*/*.arrow"))
    shard.write_bytes(damage(shard.read_bytes()))
    assert check(paths, tower, tmp_path / "cache") == before


def names(files):
    return ((file, file.encode()) for file in files)


def holds_names(store, paths):
    return {path: row.tobytes() for path, row in store.items()} == dict(names(paths))


def test_builders_share_the_work_and_each_gets_all_rows(paths, tmp_path, monkeypatch):
    monkeypatch.setattr(row_store, "_SMALLEST_JOB", 5)
    both_at_work = Barrier(2, timeout=30)

    def build(_):
        store, done = RowStore(tmp_path / "store", paths), []

        def compute(files):
            if not done:
                both_at_work.wait()
            done.extend(files)
            return names(files)

        store.complete(compute, "names")
        assert holds_names(store, paths)
        return done

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(build, range(2))
    assert first and second and sorted(first + second) == sorted(paths)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_killed_build_goes_on_where_it_stopped(name, paths, tmp_path):
    def until_killed(files):
        yield from names(files[:11])
        clock = time.monotonic
        time.monotonic = lambda: clock() + 2
        yield from names(files[11:15])
        os.kill(os.getpid(), getattr(signal, name))

    store, asked = RowStore(tmp_path / "store", paths), []
    builder = multiprocessing.get_context("fork").Process(target=store.complete, args=(until_killed, "names"))
    builder.start()
    builder.join()
    assert builder.exitcode == -getattr(signal, name)
    store.complete(lambda files: asked.extend(files) or names(files), "names")
    assert asked == paths[12:] and holds_names(store, paths)
