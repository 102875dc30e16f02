import pytest
import torch
from helpers import CASES, draw, tiny_model

from radscribe.inference import feature_cache
from radscribe.inference.feature_cache import cached_features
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
    """The cache gives what the tower gives. Returns the files that it holds, with their sizes."""
    found = cached_features(paths, tower, images, "no", cache)
    rows = torch.stack([torch.tensor(found[path]) for path in paths]).float()
    torch.testing.assert_close(rows, tower(images(paths)["pixel_values"]), atol=2e-3, rtol=2e-3)
    return {file: file.stat().st_size for file in cache.rglob("*.float16")}


def test_a_changed_image_takes_its_old_place_and_other_settings_get_their_own(paths, tower, tmp_path):
    before = check(paths, tower, cache := tmp_path / "cache")
    draw(True, True, seed=99).save(paths[3])
    assert check(paths, tower, cache) == check(paths[::-2], tower, cache) == before
    assert len(check(paths, tower, cache, RadscribeImageProcessor("squash", 32, 32, equalize=True))) == 2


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
