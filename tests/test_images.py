import io
import re

import numpy as np
import pydicom
import pytest
import torch
from PIL import Image
from pydicom.data import get_testdata_file

from radscribe.processing import ImageError, RadscribeImageProcessor, read_image
from radscribe.processing.augmentation import Augmentation, swap_sides

PIXELS = np.arange(256, dtype=np.uint8).reshape(8, 32)
DEEP = PIXELS.astype(np.uint16) * 257


def encoded(image, **options):
    buffer = io.BytesIO()
    image.save(buffer, **{"format": "PNG"} | options)
    return buffer.getvalue()


def dicom(pixels, photometric="MONOCHROME2", **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dataset.update(tags)
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


FORMS = {
    "png": lambda: encoded(Image.fromarray(PIXELS)),
    "16-bit png": lambda: encoded(Image.fromarray(DEEP)),
    "12 bits in 16": lambda: encoded(Image.fromarray(DEEP >> 4)),
    "palette": lambda: encoded(Image.fromarray(PIXELS).convert("P")),
    "alpha": lambda: encoded(Image.fromarray(PIXELS).convert("RGBA")),
    "monochrome2": lambda: dicom(DEEP),
    "monochrome1": lambda: dicom(65535 - DEEP, "MONOCHROME1"),
    "8-bit monochrome1": lambda: dicom(255 - PIXELS, "MONOCHROME1"),
    "signed": lambda: dicom(PIXELS.astype(np.int16) - 100),
    "colour dicom": lambda: dicom(np.dstack([PIXELS] * 3), "RGB"),
    "middle frame": lambda: dicom(np.stack([PIXELS[::-1], PIXELS, PIXELS[::-1]])),
    "pil": lambda: Image.fromarray(PIXELS),
    "array": lambda: PIXELS,
    "floats": lambda: PIXELS / 255,
    "tensor": lambda: torch.from_numpy(PIXELS).expand(3, -1, -1) / 255,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pixels(form):
    image = read_image(FORMS[form]())
    assert image.mode in ("L", "RGB")
    assert np.abs(np.asarray(image.convert("L")).astype(int) - PIXELS).max() <= 1


@pytest.mark.parametrize(("photometric", "expected"), [("MONOCHROME2", [0, 51, 255]), ("MONOCHROME1", [255, 204, 0])])
def test_rescale_and_window_come_before_inversion(photometric, expected):
    stored = np.array([[0, 510, 2000]], dtype=np.uint16)  # rescaled: -1000, 20, 3000; the window is 0 to 100
    tags = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": [50.5, 9], "WindowWidth": [101, 9]}
    assert np.asarray(read_image(dicom(stored, photometric, **tags))).tolist() == [expected]


def test_dicom_is_known_by_its_content(tmp_path):
    (tmp_path / "scan.jpg").write_bytes(dicom(PIXELS))
    assert np.array_equal(read_image(tmp_path / "scan.jpg"), PIXELS)


def test_a_real_monochrome1_chest_has_dark_lungs():
    pixels = np.asarray(read_image(get_testdata_file("RG1_UNCR.dcm", download=False)).resize((10, 10)))
    assert pixels[4, 2] < pixels[7, 5] - 50


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = Image.fromarray(PIXELS).transpose(Image.Transpose.ROTATE_90)
    upright = read_image(encoded(stored, format="JPEG", quality=100, exif=exif))
    assert np.abs(np.asarray(upright).astype(int) - PIXELS).max() <= 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"id,text\n", "not a PNG"),
        (encoded(Image.effect_noise((64, 64), 50))[:900], "truncated"),
        (encoded(Image.new("L", (8, 8), 200)), "blank"),
        (dicom(DEEP)[:-100], "less than expected"),
    ],
    ids=["missing", "empty", "text", "cut png", "blank", "cut dicom"],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "scan.png"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ImageError, match=f"^{re.escape(str(path))}: .*{cause}"):
        read_image(path)


@pytest.mark.parametrize(
    ("source", "cause"),
    [(PIXELS * 1.0, "floats from 0 to 1"), (np.full((4, 4), np.nan), "nan"), (np.ones((2, 3, 8, 8)), "not one image")],
)
def test_ambiguous_arrays_are_refused(source, cause):
    with pytest.raises(ImageError, match=cause):
        read_image(source)


def test_cropping_loses_the_edges_and_squashing_keeps_them():
    wide = np.zeros((40, 160), dtype=np.uint8)
    wide[:, :20] = 255
    cropped = RadscribeImageProcessor("shortest_side", 36, 32)(wide)["pixel_values"]
    squashed = RadscribeImageProcessor("squash", 32, 32)(wide)["pixel_values"]
    assert cropped.shape == squashed.shape == (1, 3, 32, 32)
    assert (cropped == -1).all()
    assert (squashed[..., 0] == 1).all() and (squashed[..., -1] == -1).all()


def test_side_words_swap():
    text = "Left-sided effusion, RIGHT lung, left-to-right shunt, leftward shift; bright cleft at a right angle."
    swapped = "Right-sided effusion, LEFT lung, right-to-left shunt, rightward shift; bright cleft at a right angle."
    assert swap_sides(text) == swapped
    assert swap_sides("A wire was left in the RLL.") == "A wire was left in the LLL."


def test_a_flip_mirrors_all_views_and_the_text_together():
    view, generator, seen = torch.rand(3, 8, 8), torch.Generator().manual_seed(0), set()
    for _ in range(20):
        views, text = Augmentation(flip=0.5)([view, view], "left", generator)
        assert all(torch.equal(each, view if text == "left" else view.flip(-1)) for each in views)
        seen.add(text)
    assert seen == {"left", "right"}


@pytest.mark.parametrize("change", [{"rotation": 10}, {"brightness": 0.2}, {"contrast": 0.2}, {"noise": 0.05}])
def test_each_augmentation_is_seeded_and_keeps_grey_grey(change):
    view = torch.rand(1, 16, 16, generator=torch.Generator().manual_seed(0)).expand(3, -1, -1)
    first, again = (Augmentation(**change)([view], "", torch.Generator().manual_seed(1))[0][0] for _ in range(2))
    assert torch.equal(first, again) and not torch.allclose(first, view)
    assert torch.equal(first[0], first[2]) and 0 <= first.min() <= first.max() <= 1
