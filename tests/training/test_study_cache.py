"""A run's studies are listed and read once, and again after any change."""

import gzip
import os
import shutil
import sys
import zipfile

import invented_mimic
import pytest
from helpers import tiny_recipe, write_iu_xray
from labelled_data import claims_recipe, write_nih, write_sided_manifest

from radscribe.dataset_scripts import Study, loading
from radscribe.training import study_cache
from radscribe.training.plan import resolve
from radscribe.training.recipe import Recipe
from radscribe.training.sources import read_splits, run_studies

REPORT = "reports/files/p10/p10000001/s50000100.txt"
STUDY = "jpg/files/p10/p10000001/s50000100"


@pytest.fixture
def start(tmp_path, monkeypatch, caplog):
    """Gives whether a start took its studies from the cache. They and its warnings must be those of a fresh reading."""
    monkeypatch.setenv("RADSCRIBE_CACHE", str(tmp_path / "default"))
    caplog.set_level("INFO", "radscribe")
    readings = []
    monkeypatch.setattr(study_cache, "run_studies", lambda *given: readings.append(1) or run_studies(*given))

    def is_cached(entries, data_dir, is_resumed=False):
        plan = resolve(Recipe.model_validate(entries))
        readings.clear()
        caplog.clear()
        studies = study_cache.cached_studies(plan, data_dir, tmp_path / "cache", tmp_path / "jpg/run", is_resumed)
        of_reading = ("at every start", "unpacking") if readings else ()
        messages = [message for message in caplog.messages if not any(words in message for words in of_reading)]
        caplog.clear()
        assert studies == run_studies(plan, data_dir, read_splits(plan.recipe.data, data_dir), is_resumed)
        assert messages == caplog.messages
        return not readings

    return is_cached


@pytest.fixture
def mimic(tmp_path):
    invented_mimic.write_jpg_release(tmp_path / "jpg")
    entries = claims_recipe()
    entries["data"] = {"dataset": "mimic_cxr", "reports": str(invented_mimic.write_reports(tmp_path / "reports"))}
    entries["model"]["config"]["finding_names"] = ["Cardiomegaly", "Pleural Effusion"]
    return entries, tmp_path / "jpg"


def edit_unseen(file):
    """It keeps its size and its time of modification."""
    status = file.stat()
    file.write_text(file.read_text().replace("left", "mild"))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def swap_labels(table):
    table.write_bytes(gzip.compress(gzip.decompress(table.read_bytes()).replace(b"0.0", b"1.0")))


@pytest.mark.slow
def test_any_change_to_the_files_is_noticed(start, mimic, tmp_path):
    assert not start(*mimic)
    for change in (
        lambda: edit_unseen(tmp_path / REPORT),
        lambda: swap_labels(tmp_path / "jpg/mimic-cxr-2.0.0-chexpert.csv.gz"),
        lambda: next((tmp_path / STUDY).iterdir()).unlink(),
        lambda: (tmp_path / REPORT).unlink(),
        lambda: (file := next(tmp_path.glob("cache/studies/*/*.gz"))).write_bytes(file.read_bytes()[:-20]),
    ):
        assert start(*mimic)
        change()
        assert not start(*mimic)
    (tmp_path / "jpg/run").mkdir()
    (tmp_path / "jpg/run/training.json").touch()
    assert start(*mimic, is_resumed=True)


def test_any_change_to_the_settings_or_to_radscribe_is_noticed(start, mimic, monkeypatch):
    entries, folder = mimic
    assert not start(*mimic, is_resumed=True) and not start(*mimic)  # a new run has more to check
    entries["training"] |= {"seed": 7, "max_steps": 3}
    assert start(*mimic)
    for section, change in (
        ("data", {"max_views": 2}),
        ("text", {"remove_unseen": not entries["text"]["remove_unseen"]}),
        ("model", {"vocabulary": {"findings": {"Hernia": {"phrases": ["invented"]}}}}),
    ):
        entries[section] |= change
        assert not start(entries, folder)
    code = list(study_cache._source_code())
    assert any(b"def read_report" in file for file in code) and any(b"def teachable" in file for file in code)
    monkeypatch.setattr(study_cache, "_source_code", lambda: [*code, b"another rule"])
    assert not start(*mimic)


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_links_are_followed_and_the_cache_is_private(start, mimic, tmp_path):
    (tmp_path / "reports/files/p10").rename(tmp_path / "elsewhere")
    (tmp_path / "reports/files/p10").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/circle").symlink_to(tmp_path / "elsewhere")
    assert not start(*mimic) and start(*mimic)
    (tmp_path / REPORT).write_text("FINDINGS: No effusion. Discussed with Dr. Quillfeather on 3/4/2019.")
    assert not start(*mimic)
    (file,) = tmp_path.glob("cache/studies/*/*.gz")
    assert b"No effusion" in (content := gzip.decompress(file.read_bytes())) and b"Quillfeather" not in content
    assert file.parent.stat().st_mode & 0o777 == 0o700


def test_a_manifest_is_listed_each_time_and_read_once(start, tmp_path):
    write_nih(tmp_path / "nih", 8)
    folder = write_sided_manifest(tmp_path / "own", (12, 6, 0))
    assert not start(claims_recipe(), folder) and start(claims_recipe(), folder)
    edit_unseen(folder / "manifest.jsonl")
    assert not start(claims_recipe(), folder)


def test_each_loaders_studies_are_kept(start, kind, drawn_data):
    assert not start(tiny_recipe(kind), drawn_data[kind]) and start(tiny_recipe(kind), drawn_data[kind])


def test_images_are_unpacked_again_after_their_cache_is_deleted(start, tmp_path):
    folder = write_iu_xray(tmp_path / "iu", (8, 4, 2))
    with zipfile.ZipFile(folder / "NLMCXR_png.zip", "w") as archive:
        for image in folder.glob("images/*/*.png"):
            archive.write(image, image.name)
    shutil.rmtree(folder / "images")
    assert not start(tiny_recipe("adcnet"), folder) and start(tiny_recipe("adcnet"), folder)
    shutil.rmtree(tmp_path / "default/unpacked")
    assert not start(tiny_recipe("adcnet"), folder)


def test_what_cannot_be_kept_is_read_each_time(start, mimic, tmp_path, monkeypatch):
    def read(folder):
        for number, split in enumerate(["train", "validation"]):
            yield (
                split,
                Study.of_files(str(number), [__file__], text="Axial CT of the chest.", details={"size": (1, 2)}),
            )

    monkeypatch.setitem(loading.LOADERS, "own", None)
    loading.register_dataset("own", read)
    entries = tiny_recipe("swin_bart") | {"data": {"dataset": "own"}}
    assert not start(entries, tmp_path) and not start(entries, tmp_path)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert not start(*mimic) and not start(*mimic)
