"""The workbench without a workspace, as on a public Space, in headless Chromium.

The server lists 00.png to 05.png: a normal chest, a large heart, a left effusion, a normal chest, and so on.
"""

import csv
import io
import json
import re
import zipfile

import numpy as np
import pytest
from helpers import dicom, encoded
from labelled_data import draw_sided
from playwright.sync_api import expect
from workbench import LARGE_HEART, LATERAL, LEFT, MARKUP, NORMAL, Reviewer

import radscribe
from radscribe.cli import main

pytestmark = pytest.mark.slow

MINE = "The chest is as I say."
NORMAL_REPORT = "The heart is normal in size. No pleural effusion. No pneumothorax.", "No acute disease."
LISTED = 6


def has(*words):
    return re.compile("".join(f"(?=.*{word})" for word in words), re.IGNORECASE | re.DOTALL)


def tagged(lateral=False, **tags):
    return dicom(np.asarray(draw_sided(False, "left", 999, lateral)), **{"StudyInstanceUID": "1.2.3"} | tags)


def stored(reviewer):
    return reviewer.page.evaluate("({...localStorage})")


def rows_of(archive):
    return [json.loads(line) for line in zipfile.ZipFile(io.BytesIO(archive)).read("manifest.jsonl").splitlines()]


# Dialogs and the keyboard.


def test_every_dialog_is_harmless_under_escape_enter_and_the_space_bar(reviewer, tmp_path):
    for name in ("a/1.png", "a/2.png", "b/1.png", "b/2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(NORMAL)
    reviewer.key("a")
    reviewer.write("", "")
    reviewer.upload({"tagged.dcm": tagged()})
    reviewer.upload({"first.png": NORMAL})
    downloads, before = [], stored(reviewer)
    reviewer.page.on("download", lambda download: downloads.append(download))
    dialogs = [
        ("another view of Study 8", "Review", lambda: reviewer.pick({"other.png": LEFT})),
        ("the views of one study", "Review", lambda: reviewer.pick({"one.png": LEFT, "two.png": LARGE_HEART})),
        ("belongs to Study 7", "Review", lambda: reviewer.pick({"lateral.dcm": tagged(lateral=True)})),
        ("Is each of them", "Review", lambda: reviewer.page.locator("#upload-folder").set_input_files(tmp_path)),
        ("cannot be exported yet", "Summary", lambda: reviewer.press("Export the archive")),
        ("Delete every image", "Summary", lambda: reviewer.press("Clear this browser's studies")),
    ]
    for question, screen, bring_up in dialogs:
        reviewer.press(screen)
        for key in ("Escape", "Enter", "Space"):
            bring_up()
            expect(reviewer.dialog).to_be_visible()
            expect(reviewer.dialog).to_contain_text(question)
            for pressed in ("a", "s", "ArrowUp", "Control+z", key):
                reviewer.page.keyboard.press(pressed)
            expect(reviewer.dialog).to_be_hidden()
            reviewer.wait()
            assert stored(reviewer) == before, (question, key)
    assert not downloads


# Each shortcut's effect, and the value of every control, as the page and the browser's storage have them.
SNAPSHOT = """() => ({
  study: document.querySelector("#label").value,
  states: [...document.querySelectorAll("#worklist .state")].map((state) => state.textContent).join(),
  map: document.querySelector("#show-map").checked,
  settings: [...document.querySelectorAll("#order, #only, #point, [type=range]")].map((field) => field.value).join(),
  steered: Object.entries(localStorage).filter(([name]) => name.includes("/review/"))
    .map(([, json]) => JSON.parse(json))
    .filter((review) => review.operating_point || Object.keys(review.overruled).length || review.text).length,
})"""
CONTROLS = [
    "#order",
    "#only",
    "#point",
    "[aria-label='Side of Pleural Effusion']",
    "[aria-label=Pneumothorax]",
    "#zoom",
]
CONTROLS += ["#brightness", "#contrast", "#show-map", "#reset-view", "#upload", "#upload-folder", "#examples button"]
CONTROLS += ["#worklist", "#accept", "#skip", "#undo", "#redo", "#remove", "#export-text", "#export-json"]
CONTROLS += ["#sentences button", ".finding button", "[data-screen=review]"]


def test_every_shortcut_works_after_every_control_and_changes_none(reviewer):
    page = reviewer.page
    page.clock.install()  # so that the rest after a decision need not be waited for
    reviewer.open("05.png")  # the last, so that a decision leaves it open
    before = page.evaluate(SNAPSHOT)
    accepted, skipped = ({"states": "new," * 5 + state} for state in ("accepted", "skipped"))
    effects = [("ArrowUp", {"study": "04.png"}), ("ArrowDown", {}), ("m", {"map": False}), ("m", {})]
    effects += [("a", accepted), ("s", skipped), ("Control+z", accepted), ("Control+Shift+z", skipped)]
    effects += [("Control+Enter", accepted)]
    for control in CONTROLS:
        for key, effect in effects:
            page.locator(control).first.press(key)
            page.clock.fast_forward(400)
            reviewer.wait()
            assert page.evaluate(SNAPSHOT) == before | effect, (control, key)
        for _ in range(3):
            page.keyboard.press("Control+z")

    reviewer.wait()
    for control in CONTROLS[:4]:  # a closed list takes no other key as a choice either
        page.locator(control).focus()
        for key in ("r", "b", "e", "ArrowRight", "ArrowLeft", "End", "PageDown"):
            page.keyboard.press(key)
        assert page.evaluate(SNAPSHOT) == before
    for field in (reviewer.label, reviewer.text, reviewer.impression):
        field.press("Control+End")
        page.keyboard.type("asm")
        for key in ("ArrowDown", "ArrowUp"):
            page.keyboard.press(key)
        expect(field).to_have_value(re.compile("asm$"))
        reviewer.key("Control+z")
        assert page.evaluate(SNAPSHOT) == before
    reviewer.key("Escape")
    reviewer.key("ArrowUp")
    expect(reviewer.label).to_have_value("04.png")


def test_a_chosen_side_stays_under_the_next_keys(reviewer):
    reviewer.finding("Pneumothorax").check()
    reviewer.side("Pneumothorax").focus()
    reviewer.side("Pneumothorax").select_option("left")
    reviewer.key("ArrowDown")
    expect(reviewer.label).to_have_value("01.png")
    reviewer.key("ArrowUp")
    expect(reviewer.side("Pneumothorax")).to_have_value("left")
    expect(reviewer.text).to_have_value(has("left pneumothorax"))


def test_what_is_typed_after_accepting_goes_into_the_next_text(reviewer):
    release = reviewer.hold("check")
    reviewer.text.fill(NORMAL_REPORT[0])
    reviewer.page.keyboard.press("Control+Enter")
    reviewer.page.keyboard.type("Small ")  # while the acceptance waits
    release()
    expect(reviewer.label).to_have_value("01.png")
    reviewer.page.keyboard.type("mass, as seen.")  # while the next study is read, and after
    reviewer.wait()
    expect(reviewer.text).to_have_value("Small mass, as seen.")
    expect(reviewer.states).to_have_text(["accepted", "edited", "new", "new", "new", "new"])
    reviewer.open("00.png")
    expect(reviewer.text).to_have_value(NORMAL_REPORT[0])


def test_a_double_click_or_a_held_key_decides_one_study(reviewer):
    reviewer.page.locator("#skip").dblclick(delay=60)
    reviewer.wait()
    for _ in range(3):
        reviewer.page.keyboard.down("a")
        reviewer.wait()
    reviewer.page.keyboard.up("a")
    release = reviewer.hold("read")
    for key in ("ArrowDown", "s", "a"):  # its images are not on the screen yet
        reviewer.page.keyboard.press(key)
    release()
    reviewer.wait()
    expect(reviewer.states).to_have_text(["skipped", "accepted", "new", "new", "new", "new"])


# The model's work, and what stands in the way of accepting.


def test_an_acceptance_or_an_export_right_after_a_tick_waits_for_the_text(reviewer):
    page, activity = reviewer.page, reviewer.page.locator("#activity")
    release = reviewer.hold("read")
    reviewer.finding("Cardiomegaly").check()
    expect(activity).to_have_text("The model is writing.")
    reviewer.finding("Pleural Effusion").check()
    reviewer.side("Pleural Effusion").select_option("right")
    with page.expect_download() as saved:
        reviewer.press("Export as JSON")
        reviewer.press("Accept")
        expect(activity).to_contain_text("It will be accepted when the text is ready.")
        expect(reviewer.states.first).to_have_text("edited")
        release()
    record = json.loads(saved.value.path().read_text())
    assert record["overruled"] == {"Cardiomegaly": True, "Pleural Effusion": "right"}
    assert has("cardiomegaly", "right pleural effusion").match(record["text"])
    expect(reviewer.label).to_have_value("01.png")
    expect(reviewer.states.first).to_have_text("accepted")

    reviewer.wait()
    for then, state in (("Escape", "edited"), ("ArrowDown", "accepted")):
        release = reviewer.hold("read")
        reviewer.finding("Pneumothorax").click()
        reviewer.finding("Pleural Effusion").check()
        page.keyboard.press("a")
        page.keyboard.press(then)
        release()
        reviewer.wait()
        expect(reviewer.states.nth(1)).to_have_text(state)
    expect(reviewer.label).to_have_value("02.png")


def test_a_look_at_another_operating_point_leaves_a_study_accepted(reviewer):
    reviewer.key("a")
    reviewer.key("ArrowUp")
    reviewer.page.locator("#point").select_option("sensitive")
    expect(reviewer.states.first).to_have_text("edited")
    reviewer.reload()
    reviewer.page.locator("#point").select_option("balanced")
    expect(reviewer.states.first).to_have_text("accepted")
    reviewer.press("Summary")
    assert [(row["id"], row["state"]) for row in rows_of(reviewer.export("Export the archive")[1])] == [
        ("00.png", "accepted")
    ]


def test_the_new_text_keeps_a_typed_finding_and_the_choice_can_be_undone(reviewer):
    reviewer.text.fill("There is a right pleural effusion.")
    reviewer.finding("Cardiomegaly").check()
    expect(reviewer.messages).to_contain_text(has("The model now writes", "is enlarged", "right pleural effusion"))
    expect(reviewer.text).to_have_value("There is a right pleural effusion.")
    reviewer.press("Use the new text")
    expect(reviewer.text).to_have_value(has("is enlarged", "right pleural effusion"))
    reviewer.press("Undo")
    expect(reviewer.text).to_have_value("There is a right pleural effusion.")


def test_a_possible_finding_stays_possible_without_its_side(reviewer):
    def hedged(route):
        reading = route.fetch().json()
        reading["model"]["flagged"]["Pleural Effusion"]["certainty"] = "possible"
        route.fulfill(json=reading)

    reviewer.page.route("**/read", hedged, times=1)
    reviewer.open("02.png")
    reviewer.side("Pleural Effusion").select_option("")
    expect(reviewer.text).to_have_value(has("Possible effusion"))
    reviewer.key("a")
    reviewer.open("04.png")
    reviewer.side("Pleural Effusion").select_option("")
    expect(reviewer.text).to_have_value(has(r"\. Effusion"))
    reviewer.press("Summary")
    assert [row["Pleural Effusion"] for row in rows_of(reviewer.export("Export the archive")[1])] == [-1, 1]


def test_a_contradiction_an_empty_text_and_a_refused_image_cannot_be_accepted_or_exported(reviewer):
    def is_refused(cause):
        reviewer.wait()
        reviewer.press("Accept")
        expect(reviewer.messages).to_contain_text(has("is not accepted", cause))
        assert "accepted" not in reviewer.states.all_text_contents()

    reviewer.open("01.png")
    reviewer.write(NORMAL_REPORT[0])
    is_refused("The text states Cardiomegaly, and also says: The heart is normal")
    reviewer.write(*NORMAL_REPORT)
    reviewer.finding("Pneumothorax").check()
    is_refused("Pneumothorax is ticked, but the text denies it")
    reviewer.press("Summary")
    reviewer.press("Export the archive")
    expect(reviewer.page.locator("#summary-messages")).to_contain_text("Nothing was exported.01.png: Pneumothorax is")
    reviewer.press("Review")
    reviewer.write(" ", "")
    is_refused("The text is empty")
    reviewer.upload({"noise.png": encoded(draw_sided(False, None).point(lambda level: 255 * (level % 2)))})
    reviewer.write(MINE)
    is_refused("The model refused these images")

    reviewer.open("01.png")
    reviewer.write("There is a pneumothorax.", "Pneumothorax.")
    reviewer.press("Accept")
    expect(reviewer.states.nth(1)).to_have_text("accepted")
    reviewer.press("Summary")
    (row,) = rows_of(reviewer.export("Export the archive", "Export the other 1")[1])
    assert (row["Pneumothorax"], row["Cardiomegaly"], row["removed"]) == (1, 0, ["Cardiomegaly"])


def test_each_sentence_has_its_verdict_while_the_reviewer_types(reviewer):
    reviewer.open("01.png")
    assert set(reviewer.page.locator(".verdict").all_text_contents()) == {"supported"}
    expect(reviewer.page.locator("#not-ruled-out")).to_contain_text("Pneumothorax")  # it has never seen one
    reviewer.write("The heart is normal in size. The trachea is midline.", "")
    expect(reviewer.page.locator(".verdict")).to_have_text(["contradicted", "not assessed"])
    expect(reviewer.page.locator("#omitted")).to_contain_text("Cardiomegaly")
    reviewer.write("The heart is enlarged.")
    expect(reviewer.page.locator(".verdict")).to_have_text(["supported"])
    expect(reviewer.page.locator("#omitted")).to_be_hidden()

    reviewer.label.fill("Ward 3/bed 7")
    name, content = reviewer.export("Export as text")
    assert name == "Ward 3_bed 7.txt" and content.startswith(b"Ward 3/bed 7\n\nFindings: The heart is enlarged.")
    assert b"Not ruled out by the model: " in content and b"For research only" in content


# Adding, removing and undoing.


def test_a_view_joins_a_study_only_on_a_yes_and_never_when_it_is_damaged(reviewer):
    reviewer.upload({"frontal.dcm": tagged(PatientName="Secret^Name")})
    reviewer.press("Accept")
    expect(reviewer.states.last).to_have_text("accepted")
    lateral, before = tagged(lateral=True, PatientName="Secret^Name"), stored(reviewer)
    reviewer.upload({"broken.dcm": lateral[:-100]}, answer="Another view")
    expect(reviewer.messages).to_contain_text("Not added: broken.dcm: ")
    assert stored(reviewer) == before

    reviewer.upload({"lateral.dcm": lateral}, answer="Another view")
    expect(reviewer.views).to_have_text(["frontal.dcm", "lateral.dcm"])
    expect(reviewer.states.last).to_have_text("new")
    reviewer.press("Remove the view lateral.dcm")
    expect(reviewer.views).to_have_text(["frontal.dcm"])
    expect(reviewer.states.last).to_have_text("accepted")

    reviewer.upload({"other patient.dcm": tagged(PatientName="Other^Name")})  # with the same UID
    reviewer.upload({"a.png": NORMAL, "b.png": LEFT}, answer="Separate studies")
    reviewer.upload({f"{MARKUP}.png": LATERAL}, answer="Another view")
    expect(reviewer.views).to_have_text(["a.png", f"{MARKUP}.png"])
    expect(reviewer.states).to_have_count(LISTED + 4)
    assert "Secret" not in reviewer.page.content() + json.dumps(stored(reviewer))


def test_every_change_can_be_undone_and_redone_after_stepping_away_and_reloading(reviewer):
    def shown():
        reviewer.wait()
        fields = reviewer.page.locator("#study :is(input, textarea, select)")
        values = fields.evaluate_all("(all) => all.map((field) => [field.ariaLabel, field.value, field.checked])")
        return sorted(map(str, values)), reviewer.views.all_text_contents(), reviewer.states.last.text_content()

    reviewer.upload({"a.png": LEFT})
    changes = [
        lambda: reviewer.label.fill("Bed 7"),
        lambda: reviewer.finding("Cardiomegaly").check(),
        lambda: reviewer.side("Pleural Effusion").select_option("right"),
        lambda: reviewer.upload({"lateral.png": LATERAL}, answer="Another view"),
        lambda: reviewer.page.locator("#point").select_option("specific"),
        lambda: reviewer.press("Accept"),
        lambda: reviewer.text.fill(MINE),
        lambda: reviewer.press("Use the model's text"),
        lambda: reviewer.press("Remove the view a.png"),
        lambda: reviewer.press("Remove the study"),
    ]
    history = [shown()]
    for change in changes:
        change()
        history.append(shown())
    reviewer.open("00.png")
    expect(reviewer.states).to_have_count(LISTED)
    reviewer.reload()
    reviewer.page.locator("#only").select_option("removed")
    reviewer.open("Bed 7")
    for button, screens in (("Undo", history[-2::-1]), ("Redo", history[1:])):
        for screen in screens:
            reviewer.press(button)
            assert shown() == screen
    reviewer.press("Bring it back")
    assert shown() == history[-2]


def test_a_folder_with_a_subfolder_for_each_study_gives_studies_with_their_views_and_names(reviewer, tmp_path):
    files = {"case 10/pa.png": LEFT, "case 10/lat.png": LATERAL, "case 2/pa.png": NORMAL, "case 2/side.png": LATERAL}
    files |= {"lone/IM1.png": NORMAL, "disc/IM1": tagged(), "disc/IM2": tagged(lateral=True), "disc/notes.txt": b"hi"}
    for name, content in files.items():
        (tmp_path / "ward" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "ward" / name).write_bytes(content)
    reviewer.page.locator("#upload-folder").set_input_files(tmp_path / "ward")
    reviewer.press("One study for each folder")
    expect(reviewer.messages).to_contain_text("Not added: ward/disc/notes.txt: not an image")
    assert reviewer.labels.all_text_contents()[LISTED:] == ["case 2", "case 10", "disc", "lone"]
    for label, views in {"case 2": ["pa.png", "side.png"], "disc": ["IM1", "IM2"], "lone": ["IM1.png"]}.items():
        reviewer.open(label)
        expect(reviewer.views).to_have_text(views)


def test_the_archive_gives_each_study_its_images_and_trains_as_it_is(reviewer, claims_home, tmp_path):
    for _ in range(LISTED):
        reviewer.key("a")
    reviewer.upload({"IM0001.png": NORMAL})
    reviewer.key("a")
    reviewer.upload({"IM0001.png": LARGE_HEART}, answer="A new study")
    reviewer.key("a")
    reviewer.press("Summary")
    name, content = reviewer.export("Export the archive")
    archive, rows = zipfile.ZipFile(io.BytesIO(content)), rows_of(content)
    assert archive.testzip() is None and len(archive.namelist()) == len(rows) + 1 == LISTED + 3
    assert [archive.read(row["images"][0]) for row in rows[LISTED:]] == [NORMAL, LARGE_HEART]
    (tmp_path / name).write_bytes(content)
    words = ["--start_from", claims_home / "model", "--data_dir", tmp_path / name, "--output_dir", tmp_path / "tuned"]
    assert main(["train", *map(str, words), "--epochs=1", "--least_examples=0"]) == 0


def test_a_captioners_example_is_exported_with_its_image(visit, start, facets_home):
    reviewer = visit(start(model=facets_home / "model"))
    reviewer.press("Example: CT")
    reviewer.wait()
    expect(reviewer.impression).to_be_hidden()
    reviewer.write("Axial CT of the chest.")
    expect(reviewer.page.locator("#sentences .verdict")).to_have_count(1)
    reviewer.page.route("**/manifest", lambda route: route.continue_(post_data=unrefused(route.request.post_data)))
    reviewer.press("Summary")
    content = reviewer.export("Export the archive")[1]
    ((path,),) = (row["images"] for row in rows_of(content))
    assert radscribe.processing.read_image(zipfile.ZipFile(io.BytesIO(content)).read(path)).size == (128, 128)


def unrefused(request):
    """The tiny captioner has seen only drawings."""
    return request.replace('"refused":true', '"refused":false')


# What the browser keeps.


def test_an_edit_survives_a_reload_a_dropped_file_and_a_lost_server(reviewer, server):
    page = reviewer.page
    reviewer.upload({"a.png": NORMAL})
    reviewer.write(MINE)
    dropped = page.evaluate_handle(
        "() => { const data = new DataTransfer(); data.items.add(new File(['hi'], 'a.txt')); return data; }"
    )
    reviewer.text.dispatch_event("drop", {"dataTransfer": dropped})
    expect(reviewer.messages).to_contain_text("Not added: a.txt: not an image")
    page.context.set_offline(True)
    reviewer.text.fill(f"{MINE} More.")
    reviewer.finding("Pneumothorax").check()
    reviewer.press("Export as text")
    expect(reviewer.messages).to_contain_text("Nothing was exported. The server cannot be reached.")
    page.context.set_offline(False)
    expect(reviewer.messages).to_contain_text("The model now writes")
    reviewer.reload()
    expect(reviewer.text).to_have_value(f"{MINE} More.")
    expect(reviewer.finding("Pneumothorax")).to_be_checked()
    expect(page.locator("#views img.picture")).to_have_count(1)
    assert not [file for file in (server.folder / "temporary").rglob("*") if file.is_file()]


def test_taking_back_a_change_that_failed_takes_its_error_away(reviewer):
    reviewer.page.route("**/read", lambda route: route.fulfill(status=400, json={"error": "It failed."}))
    reviewer.finding("Cardiomegaly").check()
    expect(reviewer.messages).to_contain_text("It failed.")
    reviewer.key("Control+z")
    expect(reviewer.messages).to_be_empty()
    reviewer.key("a")
    expect(reviewer.states.first).to_have_text("accepted")


def test_clearing_leaves_nothing_of_any_model_and_no_other_tab_saves_it_again(reviewer, context, server):
    def as_another_model(route):
        route.fulfill(json=route.fetch().json() | {"store": "another"})

    reviewer.upload({"a.png": NORMAL})
    second = Reviewer(context.new_page(), server.address)
    second.write(MINE)
    (page := context.new_page()).route("**/session", as_another_model)
    third = Reviewer(page, server.address)
    third.upload({"b.png": LEFT})
    reviewer.press("Summary")
    reviewer.press("Clear this browser's studies")
    with reviewer.page.expect_navigation(), second.page.expect_navigation(), third.page.expect_navigation():
        reviewer.press("Delete them")
    for tab in (reviewer, second, third):
        tab.wait()
        expect(tab.states).to_have_text(["new"] * LISTED)
    assert stored(reviewer) == {} and reviewer.page.evaluate("indexedDB.databases()") == []


def test_a_reload_keeps_the_screen_the_sort_the_run_and_the_search(reviewer):
    page = reviewer.page
    page.locator("#order").select_option("abnormal")
    expect(reviewer.labels.first).to_have_text("05.png")
    page.locator("#only").select_option("new")
    reviewer.open("03.png")
    reviewer.press("Evaluation run")
    page.locator("#run").select_option("runs/other")
    expect(page.locator("#runs")).to_have_attribute("aria-busy", "false")
    page.locator("#run-only").select_option("missed")
    reviewer.press("id")
    page.locator("#run-search").fill("s2")
    page.keyboard.press("ArrowDown")
    reviewer.reload()
    expect(page.locator("#run-count")).to_have_text("11 of 117 studies")
    expect(page.locator("#details")).to_contain_text("Study: s20")
    values = [page.locator(f"#{name}").input_value() for name in ("run", "run-search", "order", "only", "label")]
    assert values == ["runs/other", "s2", "abnormal", "new", "03.png"]
    expect(reviewer.labels.first).to_have_text("05.png")


# The other screens.


def test_a_runs_table_its_count_its_details_and_its_export_agree(reviewer):
    page, details = reviewer.page, reviewer.page.locator("#details")
    reviewer.press("Evaluation run")
    expect(page.locator("#run-count")).to_have_text("117 of 117 studies")
    page.locator("#run-only").select_option("missed")
    reviewer.press("id")
    expect(details).to_contain_text(MARKUP)
    page.locator("#studies th button").first.click()
    expect(page.locator("#run-count")).to_have_text("30 of 117 studies")
    rows = list(csv.DictReader(reviewer.export("Export as CSV")[1].decode().splitlines()))
    shown = page.locator("#studies td:first-child").all_text_contents()
    assert [row["id"] for row in rows] == shown == [f"s{n}" for n in range(29, -1, -1)]
    assert rows[-1]["prediction"].startswith("'=1+1") and "research" in rows[0]["notice"]

    page.locator("#studies").get_by_role("cell", name="s20").click()
    page.locator("#run-only").focus()
    for key, study in (("ArrowDown", "s19"), ("ArrowDown", "s18"), ("ArrowUp", "s19")):
        page.keyboard.press(key)
        expect(details).to_contain_text(f"Study: {study}")
    expect(details).to_contain_text("Missed: Cardiomegaly")


@pytest.mark.parametrize("size", [(1280, 800), (390, 750)])
def test_a_map_means_something_or_says_why_not_and_stays_in_sight_with_the_warning(reviewer, size):
    page = reviewer.page
    page.set_viewport_size({"width": size[0], "height": size[1]})
    reviewer.open("02.png")
    expect(reviewer.side("Pleural Effusion")).to_have_value("left")
    reviewer.write("Left pleural effusion. No pneumothorax.", "")
    page.locator("#sentences").get_by_text("Left pleural effusion.", exact=True).click()
    expect(page.locator("#views .heat")).to_be_in_viewport(ratio=0.95)
    expect(page.locator("#caveat")).to_contain_text("the most sign of: Pleural Effusion")
    page.keyboard.press("m")
    expect(page.locator("#views .heat")).to_be_hidden()
    page.locator("#sentences").get_by_text("No pneumothorax.").click()
    expect(page.locator("#views .heat")).to_have_count(0)
    expect(page.locator("#caveat")).to_contain_text("No map")

    reviewer.finding("Cardiomegaly").check()
    expect(reviewer.messages.get_by_text("Flagged, but not in the text")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]

    picture = page.locator("#views .picture")
    width = picture.bounding_box()["width"]
    for name, value in (("zoom", "2"), ("brightness", "1.5"), ("contrast", "2")):
        page.locator(f"#{name}").fill(value)
    expect(picture).to_have_css("filter", "brightness(1.5) contrast(2)")
    assert picture.bounding_box()["width"] == pytest.approx(2 * width, rel=0.01)


def test_on_a_phone_the_explain_page_keeps_a_findings_map_in_view(context, claims_home, tmp_path):
    for name, content in {"a.png": LEFT, "b.png": LATERAL}.items():
        (tmp_path / name).write_bytes(content)
    words = [claims_home / "model", tmp_path / "a.png", tmp_path / "b.png", "--study", "--output", tmp_path / "p.html"]
    assert main(["explain", *map(str, words)]) == 0
    page = context.new_page()
    page.set_viewport_size({"width": 390, "height": 420})
    page.goto((tmp_path / "p.html").as_uri())
    page.locator(".bars button").last.click()
    assert page.evaluate("scrollY") > 0 and "%" not in page.locator("ul").inner_text()
    for layer in page.locator(".heat").all():
        expect(layer).to_be_in_viewport(ratio=0.99)
