"""The workbench, in headless Chromium and through its API."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from gradio_client import Client, handle_file
from helpers import CASES, dicom, draw, report, tiny_recipe, write_csv, write_iu_xray
from playwright.sync_api import expect, sync_playwright

from radscribe.cli import main
from radscribe.training.recipe import Recipe
from radscribe.training.running import train

MARKUP = "<img src=x onerror=window.ran=1>"
AWKWARD = f"=1+1 {MARKUP} The heart is normal."
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def serving(command, folder, **variables):
    """`{port}` in a word or a variable is a free port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (folder / "temporary").mkdir()
    variables = {name: str(value).format(port=port) for name, value in variables.items()}
    words = [str(word).replace("{port}", str(port)) for word in command]
    with (folder / "server.log").open("w") as log:
        environment = os.environ | variables | {"TMPDIR": str(folder / "temporary")}
        server = subprocess.Popen(words, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        for _ in range(1200):
            assert server.poll() is None, (folder / "server.log").read_text()
            with socket.socket() as caller:
                if not caller.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(30)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model that follows the findings that it is given, and a scored run with awkward texts."""
    folder = tmp_path_factory.mktemp("app")
    recipe = tiny_recipe("adcnet")
    recipe["data"]["finding_edits"] = 0.3
    recipe["training"] |= {"epochs": 8, "schedule": "cosine", "warmup_steps": 10, "fit_thresholds": True}
    train(Recipe.model_validate(recipe), data := write_iu_xray(folder / "data", (192, 16, 4)), folder / "model")
    pairs = [[f"CXR{uid}_IM-{uid:04}", report(*CASES[uid % 4])] for uid in range(209, 213)]
    pairs[0][1], pairs[3][1] = AWKWARD, report(False, True)
    write_csv(folder / "pairs.csv", [["id", "prediction"], *pairs])
    scoring = f"score {folder}/pairs.csv --dataset iu_xray --data-dir {data} --no-meteor --no-retrieval"
    assert main([*scoring.split(), "--output-dir", str(folder / "runs/mine")]) == 0
    return folder


@pytest.fixture(scope="module")
def address(folder):
    with serving(
        [sys.executable, "-m", "radscribe", "app", "./model", "--port", "{port}", "--max-upload-mb", "1"], folder
    ) as url:
        yield url


@pytest.fixture
def page(address):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page()
        page.route(lambda url: not url.startswith((address, "blob:", "data:")), lambda route: route.abort())
        expect.set_options(timeout=30_000)
        page.goto(address)
        yield page
        assert page.evaluate("window.ran") is None
        browser.close()


def upload(page, name, content):
    page.locator("#upload input[type=file]").set_input_files({"name": name, "mimeType": "", "buffer": content})


def export(page, label):
    with page.expect_download() as saved:
        page.get_by_role("button", name=label).click()
    return Path(saved.value.path()).read_text()


def test_a_study_is_read_corrected_and_exported(page, folder):
    upload(page, "broken.dcm", dicom(np.asarray(draw(False, False)))[:-100])
    expect(page.locator("#messages")).to_contain_text("broken.dcm: The number of bytes of pixel data is less")

    upload(page, f"{MARKUP}.dcm", dicom(np.asarray(draw(False, False, seed=999)), PatientName="Secret^Name"))
    text = page.locator("#text textarea")
    expect(text).to_have_value(report(False, False))
    expect(page.locator("#bars")).to_contain_text("Pleural Effusion")
    (uploads,) = folder.glob("temporary/radscribe-*")
    assert not any(file.read_bytes() for file in uploads.rglob("*") if file.is_file())

    expect(page.locator("#views .rs-heat")).to_have_count(0)
    page.locator("#sentences").get_by_text("The heart is normal.").click()
    expect(page.locator("#views .rs-heat")).to_be_visible()

    page.locator("#findings").get_by_label("Cardiomegaly").check()
    expect(text).to_have_value(report(True, False))
    text.fill("My own words.")
    assert export(page, "Export as text").startswith("My own words.\n\nFor research only")
    saved = json.loads(export(page, "Export as JSON"))
    assert (saved["text"], saved["generated_text"], saved["overruled"]) == (
        "My own words.",
        report(True, False),
        {"Cardiomegaly": True},
    )
    assert "Secret" not in page.content() and "notice" in saved


def test_a_run_is_browsed_and_exported_as_text(page):
    page.get_by_role("tab", name="Evaluation run").click()
    details = page.locator("#details")
    expect(details).to_contain_text(AWKWARD)
    expect(details).to_contain_text("Missed: Cardiomegaly")
    expect(details.locator("img")).to_have_count(2)
    page.locator("#studies").get_by_text("CXR211_IM-0211").last.click()
    expect(details).to_contain_text(report(True, True))
    rows = list(csv.DictReader(export(page, "Export as CSV").splitlines()))
    assert len(rows) == 4 and rows[0]["prediction"] == f"'{AWKWARD}" and "research" in rows[0]["notice"]

    page.get_by_label("Show").click()
    page.get_by_role("option", name="Invented findings").click()
    expect(details).to_contain_text("Invented: Pleural Effusion")
    assert len(export(page, "Export as CSV").splitlines()) == 2


def ask(address, file):
    return Client(address, verbose=False, analytics_enabled=False).predict([handle_file(file)], api_name="/report")


def test_eight_requests_at_once_each_get_their_own_report(address, tmp_path):
    for number in range(8):
        (tmp_path / str(number)).mkdir()
        draw(*CASES[number % 4], seed=1000 + number % 6).save(tmp_path / f"{number}/scan.png")
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda number: ask(address, tmp_path / f"{number}/scan.png"), range(8)))
    assert [answer["text"] for answer in answers] == [report(*case) for case in CASES * 2]
    (tmp_path / "large.png").write_bytes(bytes(2_000_000))
    with pytest.raises(Exception, match=r"(?i)size"):
        ask(address, tmp_path / "large.png")


def test_a_space_folder_starts_without_radscribe_installed(folder, tmp_path):
    assert main(["export", str(folder / "model"), str(tmp_path / "space"), "--space"]) == 0
    draw(True, True, seed=999).save(tmp_path / "scan.png")
    libraries = os.pathsep.join(path for path in sys.path if path.endswith("site-packages"))
    command = [sys.executable, "-S", "app.py"]  # -S keeps the editable install out
    with serving(command, tmp_path / "space", PYTHONPATH=libraries, GRADIO_SERVER_PORT="{port}") as address:
        assert ask(address, tmp_path / "scan.png")["text"] == report(True, True)
