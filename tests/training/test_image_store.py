"""The store of small images changes how fast a batch is made, and nothing in it."""

import pickle
import shutil
import sys

import numpy as np
import pytest
import torch
from helpers import dicom, draw, tiny_processor, train_tiny
from PIL import Image

from radscribe.dataset_scripts.study import Study
from radscribe.processing import ImageError, RadscribeImageProcessor
from radscribe.training import image_store
from radscribe.training.batches import Batcher, mixed_seed
from radscribe.training.image_store import load_pixels, stored_images
from radscribe.training.targets.augmentation import Augmentation

IMAGES = RadscribeImageProcessor("squash", 32, 32)


@pytest.fixture
def paths(tmp_path):
    grey = draw(True, True)
    grey.resize((300, 421)).save(tmp_path / "large.jpg")
    grey.convert("RGB").save(tmp_path / "grey.png")
    Image.merge("RGB", [grey, draw(False, True, 1), draw(True, False, 2)]).save(tmp_path / "colour.png")
    (tmp_path / "deep.dcm").write_bytes(dicom(np.asarray(grey, np.uint16) * 16, "MONOCHROME1", 12))
    return [str(tmp_path / name) for name in ("large.jpg", "grey.png", "colour.png", "deep.dcm")]


@pytest.fixture
def decoded(monkeypatch):
    files, decode = [], image_store._decode
    monkeypatch.setattr(image_store, "_decode", lambda some, images: files.extend(some) or decode(some, images))
    return files


def test_each_setting_and_kind_of_file_gives_the_files_own_pixels(paths, tmp_path):
    others = [("shortest_side", 32, 32), ("squash", 40, 32), ("squash", 32, 24)]
    equalized = RadscribeImageProcessor("squash", 32, 32, (0.4, 0.5, 0.6), (0.2, 0.3, 0.1), equalize=True)
    processor = tiny_processor("adcnet")
    for images in (IMAGES, equalized, *(RadscribeImageProcessor(*each) for each in others)):
        store = stored_images(paths, images, tmp_path / "cache")
        assert [len(store[path]) // images.crop_size**2 for path in paths] == [1, 1, 3, 1]
        studies = [Study.of_files("a", paths[:2]), Study.of_files("b", paths[3:]), Study.of_files("c", paths[1:])]
        processor.image_processor = images
        for count in (2, 3):  # the third has colour
            batch = Batcher(studies, processor, pixels=store).batch(range(count))
            assert batch["pixel_values"].equal(
                processor(images=[each.images for each in studies[:count]])["pixel_values"]
            )
    assert sys.platform == "win32" or {part.stat().st_mode & 0o777 for part in tmp_path.glob("cache/*/*")} == {0o700}


def test_augmentation_comes_after_it_and_a_spawned_worker_maps_it(paths, tmp_path):
    sent = pickle.dumps(stored_images(paths, IMAGES, tmp_path / "cache"))
    store = pickle.loads(sent)
    assert len(sent) < 2 * 32 * 32 and len(store) == 4
    studies, changes = [Study.of_files("a", paths, text="Left effusion.")], Augmentation(0.5, 10, 0.2, 0.2, 0.05)
    data = Batcher(studies, tiny_processor("adcnet"), augmentation=changes, pixels=store)
    for epoch in (0, 1):
        generator = torch.Generator().manual_seed(mixed_seed(mixed_seed(0, epoch), 0))
        torch.rand((), generator=generator)  # the draw for view_dropout
        views, _ = changes(list(map(IMAGES.load, paths)), "Left effusion.", generator)
        expected = IMAGES.standardize(torch.stack(views))[None]
        torch.testing.assert_close(data.batch([0], epoch)["pixel_values"], expected, rtol=0, atol=1e-6)


def test_a_changed_damaged_or_deleted_file_is_noticed(paths, tmp_path, decoded):
    stored_images(paths, IMAGES, tmp_path / "cache")
    draw(False, False, 7).save(paths[1])
    (tmp_path / "colour.png").write_bytes(b"damaged")
    (tmp_path / "deep.dcm").unlink()
    store = stored_images(paths, IMAGES, tmp_path / "cache")
    assert decoded == paths + paths[1:] and list(store) == paths[:2]
    assert (load_pixels(store, paths[1], IMAGES) / 255).equal(IMAGES.load(paths[1])[:1])
    for path, cause in zip(paths[2:], ("not a DICOM", "No such file"), strict=True):
        with pytest.raises(ImageError, match=cause):
            load_pixels(store, path, IMAGES)


def test_a_cache_that_is_full_or_cannot_be_written_is_named_and_passed_over(paths, tmp_path, monkeypatch, caplog):
    assert not stored_images(paths, IMAGES, tmp_path / "grey.png") and "grey.png/images" in caplog.text.replace(
        "\\", "/"
    )
    usage = shutil.disk_usage(tmp_path)._replace(free=5000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert not stored_images(paths, IMAGES, tmp_path / "cache") and "over half of the free space" in caplog.text


def test_a_run_decodes_each_image_once_and_a_short_trial_does_not_wait_for_all(
    drawn_data, tmp_path, monkeypatch, decoded
):
    monkeypatch.setenv("RADSCRIBE_CACHE", str(tmp_path / "cache"))
    train_tiny("swin_bart", drawn_data["swin_bart"], tmp_path / "trial", max_steps=1)
    assert len(decoded) == 8  # the validation split
    read, channels = [], image_store._channels
    monkeypatch.setattr(image_store, "_channels", lambda file, images: read.append(file) or channels(file, images))
    train_tiny("swin_bart", drawn_data["swin_bart"], tmp_path / "run", epochs=1)
    assert len(decoded) == len(set(decoded)) == 40 and len(read) == 32
