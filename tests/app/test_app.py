"""The workbench without a workspace, as on a public Space: in headless Chromium, and through its API."""

import csv
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from gradio_client import Client, handle_file
from helpers import dicom, encoded, write_csv
from labelled_data import SIDED_CASES, draw_sided
from playwright.sync_api import expect
from workbench import Server, free_port, wait_for

from radscribe.cli import main
from radscribe.processing import read_report

MARKUP = "<img src=x onerror=window.ran=1>"
AWKWARD = f"=1+1 {MARKUP} The heart is normal."
NORMAL, LARGE_HEART, LEFT = (encoded(draw_sided(*case, seed=999)) for case in SIDED_CASES[:3])
MINE = "My own words."


@pytest.fixture(scope="module")
def server(claims_home, tmp_path_factory):
    """It has a scored run of 117 studies, of which 30 miss a large heart."""
    folder = tmp_path_factory.mktemp("app")
    rows = [
        [f"s{n}", "No effusion." + " Clear." * (n % 7), "Cardiomegaly." if n < 30 else "No effusion."]
        for n in range(117)
    ]
    rows[0][1] = AWKWARD
    write_csv(folder / "pairs.csv", [["id", "prediction", "reference"], *rows])
    assert main(["score", str(folder / "pairs.csv"), "--no-meteor", "--output-dir", str(folder / "runs/mine")]) == 0
    yield (own := Server(folder, claims_home / "model", "--max-upload-mb=1"))
    own.kill()


@pytest.fixture
def reviewer(visit, server):
    return visit(server)


def test_an_edit_survives_everything_that_a_reviewer_does_next(reviewer, server):
    page = reviewer.page
    reviewer.upload({f"{MARKUP}.png": NORMAL})
    reviewer.text.fill(MINE)
    reviewer.reload()
    expect(reviewer.text).to_have_value(MINE)
    expect(page.locator("#views img.picture")).to_have_count(1)

    reviewer.upload({"next.png": LARGE_HEART}, answer="A new study")
    expect(reviewer.text).to_have_value(re.compile("There is cardiomegaly"))
    reviewer.press("Example: Chest radiograph")
    expect(page.locator("#label")).to_have_value("Chest radiograph")
    reviewer.open("Study 1")
    dropped = page.evaluate_handle(
        "() => { const own = new DataTransfer(); own.items.add(new File(['hi'], 'a.txt')); return own; }"
    )
    reviewer.text.dispatch_event("drop", {"dataTransfer": dropped})
    expect(reviewer.messages).to_contain_text("Passed over a.txt: not an image")
    expect(reviewer.text).to_have_value(MINE)

    page.context.set_offline(True)
    reviewer.text.fill(f"{MINE} More.")
    reviewer.finding("Pneumothorax").check()
    expect(reviewer.messages).to_contain_text("The server cannot be reached. Your edits are kept.")
    page.context.set_offline(False)
    reviewer.reload()
    expect(reviewer.text).to_have_value(f"{MINE} More.")
    expect(reviewer.finding("Pneumothorax")).to_be_checked()
    assert not [file for file in (server.folder / "temporary").rglob("*") if file.is_file()]

    reviewer.press("Summary")
    reviewer.press("Clear this browser's studies")
    with page.expect_navigation():
        reviewer.press("Delete them")
    reviewer.wait()
    expect(reviewer.states()).to_have_count(0)


def test_a_tick_after_an_edit_gives_a_choice_that_can_be_undone(reviewer):
    reviewer.upload({"a.png": NORMAL})
    reviewer.text.fill(MINE)
    reviewer.finding("Cardiomegaly").check()
    expect(reviewer.messages).to_contain_text("The model now writes:There is cardiomegaly")
    expect(reviewer.text).to_have_value(MINE)
    reviewer.press("Use the new text")
    expect(reviewer.text).to_have_value(re.compile("^There is cardiomegaly"))
    reviewer.press("Undo")
    expect(reviewer.text).to_have_value(MINE)


def test_a_second_view_joins_its_study_by_its_tag_or_by_a_question(reviewer):
    views = [np.asarray(draw_sided(False, "left", 999, lateral)) for lateral in (False, True)]
    for number, view in enumerate(views):
        reviewer.upload({f"{number}.dcm": dicom(view, StudyInstanceUID="1.2.3", PatientName="Secret^Name")})
    expect(reviewer.page.locator("#views figcaption")).to_have_text(["0.dcm", "1.dcm"])
    reviewer.upload({"frontal.png": LEFT})
    reviewer.upload({"lateral.png": encoded(draw_sided(False, None, 9, True))}, answer="Another view")
    expect(reviewer.page.locator("#views figcaption")).to_have_text(["frontal.png", "lateral.png"])
    reviewer.upload({"a.png": NORMAL, "b.png": LEFT}, answer="Separate studies")
    expect(reviewer.states()).to_have_count(4)
    assert "Secret" not in reviewer.page.content()

    reviewer.page.locator("#upload").set_input_files(
        {"name": "broken.dcm", "mimeType": "", "buffer": dicom(views[0], StudyInstanceUID="1.9")[:-100]}
    )
    expect(reviewer.messages).to_contain_text("broken.dcm: The number of bytes of pixel data is less")


def test_two_quick_ticks_both_hold_though_the_first_answer_comes_last(reviewer):
    reviewer.upload({"a.png": NORMAL})
    held = []
    reviewer.page.route("**/read", lambda route: held.append(route), times=1)
    reviewer.finding("Cardiomegaly").check()
    reviewer.finding("Pleural Effusion").check()
    reviewer.page.get_by_label("Side of Pleural Effusion").select_option("right")
    both = re.compile("cardiomegaly.*right pleural effusion")
    expect(reviewer.text).to_have_value(both)
    with reviewer.page.expect_response("**/read"):
        held[0].continue_()
    record = json.loads(reviewer.export("Export as JSON")[1])
    assert record["overruled"] == {"Cardiomegaly": True, "Pleural Effusion": "right"} and both.search(record["text"])
    expect(reviewer.finding("Pleural Effusion")).to_be_checked()


def test_an_export_names_its_study_and_judges_the_text_as_it_stands(reviewer):
    reviewer.upload({"a.png": NORMAL})
    reviewer.page.locator("#label").fill("Ward 3/bed 7")
    reviewer.finding("Cardiomegaly").check()
    reviewer.finding("Cardiomegaly").uncheck()
    reviewer.wait()
    name, content = reviewer.export("Export as JSON")
    assert (name, json.loads(content)["label"], json.loads(content)["overruled"]) == (
        "Ward 3_bed 7.json",
        "Ward 3/bed 7",
        {},
    )
    expect(reviewer.states()).to_have_text(["new"])

    reviewer.text.fill(MINE)
    reviewer.finding("Pneumothorax").check()
    reviewer.wait()
    assert "Flagged, but not in the text: Pneumothorax" in reviewer.export("Export as text")[1]
    reviewer.text.fill("There is a small pneumothorax.")
    content = reviewer.export("Export as text")[1]
    assert content.startswith("Ward 3/bed 7\n\nFindings: There is a small") and "disagree" not in content
    expect(reviewer.messages).not_to_contain_text("disagree")


def test_export_gives_a_message_without_the_server_and_a_file_once_it_is_back(visit, start):
    reviewer = visit(server := start())
    reviewer.upload({"a.png": NORMAL})
    reviewer.text.fill(MINE)
    server.kill()
    reviewer.press("Export as text")
    expect(reviewer.messages).to_contain_text("Nothing was exported. The server cannot be reached.")
    server.start()
    assert MINE in reviewer.export("Export as text")[1]


@pytest.mark.parametrize("size", [(1280, 800), (390, 750)])
def test_a_map_means_something_or_says_why_not_and_stays_in_sight_with_the_warning(reviewer, size):
    page = reviewer.page
    page.set_viewport_size({"width": size[0], "height": size[1]})
    reviewer.upload({"a.png": LEFT})
    expect(page.locator(".finding", has_text="Pleural Effusion")).to_contain_text("likely")
    expect(page.get_by_label("Side of Pleural Effusion")).to_have_value("left")
    page.locator("#sentences").get_by_text("Left pleural effusion.", exact=True).click()
    expect(page.locator("#views .heat")).to_be_in_viewport(ratio=0.95)
    expect(page.locator("#caveat")).to_contain_text("the most sign of: Pleural Effusion")
    page.keyboard.press("m")
    expect(page.locator("#views .heat")).to_be_hidden()
    page.locator("#sentences").get_by_text("No pneumothorax.").click()
    expect(page.locator("#views .heat")).to_have_count(0)
    expect(page.locator("#caveat")).to_contain_text("No map")

    reviewer.text.fill("There is a left pleural effusion.")
    reviewer.finding("Pneumothorax").check()
    expect(reviewer.messages.get_by_text("Flagged, but not in the text")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]

    picture = page.locator("#views .picture")
    width = picture.bounding_box()["width"]
    for name, value in (("zoom", "2"), ("brightness", "1.5"), ("contrast", "2")):
        page.locator(f"#{name}").fill(value)
    expect(picture).to_have_css("filter", "brightness(1.5) contrast(2)")
    assert picture.bounding_box()["width"] == pytest.approx(2 * width, rel=0.01)


def test_a_runs_table_its_count_its_details_and_its_export_agree(reviewer):
    page, details = reviewer.page, reviewer.page.locator("#details")
    reviewer.press("Evaluation run")
    expect(page.locator("#run-count")).to_have_text("117 of 117 studies")
    page.locator("#run-only").select_option("missed")
    reviewer.press("id")
    expect(details).to_contain_text(AWKWARD)
    page.locator("#studies th button").first.click()
    expect(page.locator("#run-count")).to_have_text("30 of 117 studies")
    rows = list(csv.DictReader(reviewer.export("Export as CSV")[1].splitlines()))
    assert (
        [row["id"] for row in rows]
        == page.locator("#studies td:first-child").all_text_contents()
        == [f"s{n}" for n in range(29, -1, -1)]
    )
    assert rows[-1]["prediction"] == f"'{AWKWARD}" and "research" in rows[0]["notice"]

    page.locator("#studies").get_by_role("cell", name="s20").click()
    for key, study in (("ArrowDown", "s19"), ("ArrowDown", "s18"), ("ArrowUp", "s19")):
        page.keyboard.press(key)
        expect(details).to_contain_text(f"Study: {study}")
    expect(details).to_contain_text("Missed: Cardiomegaly")


def test_a_call_names_no_path_and_comes_from_the_apps_own_page(server, claims_home):
    def call(name, keywords, **headers):
        return httpx.post(f"{server.address}/workbench/{name}", json=keywords, headers=headers, trust_env=False)

    assert call("read", {"source": {"key": str(claims_home / "own/0-pa.png")}, "review": {}}).status_code == 400
    assert (
        call("run", {"name": str(claims_home)}).status_code
        == call("change", {"key": "a", "changes": {}}).status_code
        == 400
    )
    assert call("_views", {}).status_code == 404
    assert (
        call("session", {}, host="elsewhere.test").status_code
        == call("session", {}, **{"content-type": "text/plain"}).status_code
        == 403
    )


def ask(address, file):
    return Client(address, verbose=False, analytics_enabled=False).predict([handle_file(file)], api_name="/report")


def test_six_requests_at_once_each_get_their_own_report(server, tmp_path):
    for number, case in enumerate(SIDED_CASES):
        (tmp_path / str(number)).mkdir()
        draw_sided(*case, seed=1000).save(tmp_path / f"{number}/scan.png")
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda number: ask(server.address, tmp_path / f"{number}/scan.png"), range(6)))
    claims = [read_report(answer["text"]) for answer in answers]
    assert [("Cardiomegaly" in own.stated, own.side) for own in claims] == SIDED_CASES
    assert answers[0].keys() >= {
        "generated_text",
        "edited",
        "findings",
        "overruled",
        "warnings",
        "removed",
        "model",
        "notice",
    }
    assert not [file for file in (server.folder / "temporary").rglob("*") if file.is_file()]
    (tmp_path / "large.png").write_bytes(bytes(2_000_000))
    with pytest.raises(Exception, match=r"(?i)size"):
        ask(server.address, tmp_path / "large.png")


def test_a_space_folder_starts_without_radscribe_installed(claims_home, tmp_path):
    assert main(["export", str(claims_home / "model"), str(tmp_path / "space"), "--space"]) == 0
    (tmp_path / "scan.png").write_bytes(LARGE_HEART)
    libraries, port = os.pathsep.join(path for path in sys.path if path.endswith("site-packages")), free_port()
    variables = os.environ | {"PYTHONPATH": libraries, "GRADIO_SERVER_PORT": str(port), "TMPDIR": str(tmp_path)}
    space = subprocess.Popen(
        [sys.executable, "-S", "app.py"], cwd=tmp_path / "space", env=variables
    )  # no editable install
    try:
        wait_for(port, lambda: space.poll() is None)
        assert "There is cardiomegaly" in ask(f"http://127.0.0.1:{port}", tmp_path / "scan.png")["text"]
        assert httpx.get(f"http://127.0.0.1:{port}/page/main.js", trust_env=False).status_code == 200
    finally:
        space.kill()


def test_a_draft_outlasts_a_change_of_window_and_follows_a_tick_that_was_cut_off(reviewer):
    reviewer.upload({"a.png": NORMAL})
    reviewer.page.evaluate("dispatchEvent(new Event('focus'))")
    expect(reviewer.text).to_have_value(re.compile("heart is normal"))
    reviewer.page.route("**/read", lambda route: route.abort(), times=1)
    reviewer.finding("Cardiomegaly").check()
    expect(reviewer.messages).to_contain_text("The server cannot be reached.")
    reviewer.press("Summary")
    reviewer.press("Export the manifest")
    expect(reviewer.page.locator("#summary-messages")).to_contain_text("Study 1: its text is not up to date")
    reviewer.reload()
    expect(reviewer.text).to_have_value(re.compile("There is cardiomegaly"))
    reviewer.text.fill("There is cardiomegaly. I think.")
    reviewer.finding("Cardiomegaly").uncheck()
    reviewer.wait()
    reviewer.press("Summary")
    assert json.loads(reviewer.export("Export the manifest")[1])["Cardiomegaly"] == 0


def test_a_side_can_be_removed_and_a_new_view_takes_back_an_acceptance(reviewer):
    views = [dicom(np.asarray(draw_sided(False, "left", 999, own)), StudyInstanceUID="1.2.3") for own in (True, False)]
    reviewer.upload({"lateral.dcm": views[0]})
    reviewer.press("Accept")
    expect(reviewer.states()).to_have_text(["accepted"])
    reviewer.upload({"again.dcm": views[0], "frontal.dcm": views[1]})
    expect(reviewer.page.locator("#views figcaption")).to_have_text(["lateral.dcm", "frontal.dcm"])
    expect(reviewer.states()).to_have_text(["new"])
    expect(reviewer.text).to_have_value(re.compile("a left pleural effusion"))
    reviewer.page.get_by_label("Side of Pleural Effusion").select_option("")
    expect(reviewer.text).to_have_value(re.compile("There is a pleural effusion"))
