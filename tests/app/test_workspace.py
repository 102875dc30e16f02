"""A day of review in a workspace, in headless Chromium, and what becomes of it."""

import json
import random
import re
from pathlib import Path

import pytest
from helpers import encoded, write_csv
from labelled_data import SIDED_CASES, draw_sided
from playwright.sync_api import expect
from workbench import LATERAL, LEFT, write_scans

import radscribe
from radscribe.app.reviews import Flag, Review
from radscribe.app.workspace import Entry, Listed, Workspace
from radscribe.cli import main
from radscribe.processing import Vocabulary

pytestmark = pytest.mark.slow

# What a page of another origin can try. Each attempt gives what it could read, or null.
ATTEMPTS = """async ([app, key]) => {
  const change = JSON.stringify({ key, changes: { label: "Overwritten" } });
  const json = { "Content-Type": "application/json" };
  const read = (path, options) => fetch(app + path, options).then((answer) => answer.text(), () => null);
  const frame = Object.assign(document.createElement("iframe"), { src: app, name: "app" });
  await new Promise((resolve) => document.body.append(Object.assign(frame, { onload: resolve })));
  return Promise.all([
    read("/workbench/session", { method: "POST", headers: json, body: "{}" }),
    read("/workbench/session", { method: "POST", body: "{}" }),
    read("/config"),
    read("/gradio_api/info"),
    read("/workbench/change", { method: "POST", headers: json, body: change }),
    read("/workbench/change", { method: "POST", mode: "no-cors", body: change }),
  ]);
}"""


def test_another_origin_can_neither_read_nor_write(visit, start, context, other_site, tmp_path):
    write_scans(tmp_path / "scans", 1)
    reviewer = visit(server := start("--studies=scans", "--workspace=work"))
    reviewer.saved()
    (before,) = Workspace(tmp_path / "work").studies()
    page = context.new_page()
    page.goto(other_site.address)
    assert not any(page.evaluate(ATTEMPTS, [server.address, before.entry.key]))
    assert not page.frame("app").url.startswith(server.address)
    assert Workspace(tmp_path / "work").studies() == [before]

    # The same requests from the app's page do both.
    assert before.entry.key in reviewer.page.evaluate(ATTEMPTS, [server.address, before.entry.key])[0]
    assert Workspace(tmp_path / "work").studies()[0].review.label == "Overwritten"


def test_a_review_survives_a_killed_server_and_two_tabs(visit, start, tmp_path):
    write_scans(tmp_path / "scans", 3)
    first = visit(server := start("--studies=scans", "--workspace=work"))
    first.key("a")
    first.upload({"extra.png": LEFT})
    first.saved()
    before = Workspace(tmp_path / "work").studies()
    first.upload({"broken.png": LATERAL[:100]}, answer="Another view")
    expect(first.messages).to_contain_text("Not added: broken.png: ")
    assert Workspace(tmp_path / "work").studies() == before
    first.open("01.png")
    first.write("Before the crash.")
    first.saved()
    server.kill()
    first.text.fill("During the crash.")
    expect(first.page.locator("#saved")).to_contain_text("Not saved yet")
    first.page.close()
    server.words.remove("--studies=scans")
    server.start()

    first = visit(server)
    expect(first.label).to_have_value("01.png")
    expect(first.text).to_have_value("During the crash.")
    expect(first.states).to_have_text(["accepted", "edited", "new", "new"])
    first.saved()

    second = visit(server)
    second.page.route("**/session", lambda route: route.abort())  # so that it does not learn of the other tab's edit
    first.write("From the first tab.")
    first.saved()
    second.text.fill("From the second tab.")
    second.finding("Pneumothorax").check()
    expect(second.messages).to_contain_text("Another tab saved this text meanwhile:From the first tab.")
    assert Workspace(tmp_path / "work").studies()[1].review.text["findings"] == "From the first tab."
    second.press("Keep mine")
    second.wait()
    second.saved()
    first.page.evaluate("localStorage.clear()")
    first.reload()
    expect(first.text).to_have_value("From the second tab.")
    expect(first.finding("Pneumothorax")).to_be_checked()
    first.open("Study 4")
    expect(first.text).to_have_value(re.compile("left pleural effusion"))


def test_from_a_folder_through_corrections_to_a_fine_tuned_model(visit, start, claims_home, tmp_path, monkeypatch):
    """This reviewer calls every drawn heart normal, and sees a pneumothorax in its place."""
    write_scans(tmp_path / "scans", 54)
    reviewer = visit(start("--studies=scans", "--workspace=work"))
    page = reviewer.page
    page.clock.install()  # so that the rest after a decision need not be waited for
    for number in range(54):
        if number == 1:
            reviewer.write("The heart is normal in size. There is a pneumothorax.", "Pneumothorax.")
            expect(reviewer.finding("Pneumothorax")).to_be_checked()
        elif SIDED_CASES[number % 6][0]:
            reviewer.finding("Cardiomegaly").uncheck()
            reviewer.finding("Pneumothorax").check()
        if number == 3:
            page.locator("#skip").click()
        else:
            page.keyboard.press("Control+Enter")
        expect(reviewer.states.nth(number)).to_have_text("skipped" if number == 3 else "accepted")
        page.clock.fast_forward(400)
        reviewer.wait()
    reviewer.press("Summary")
    expect(page.locator("#corrections tbody tr")).to_have_text(
        ["Cardiomegaly18180", "Pneumothorax0018", "Pleural Effusion2700"]
    )
    content = reviewer.export("Export the manifest")[1]
    (tmp_path / "manifest.jsonl").write_bytes(content)
    row = json.loads(content.splitlines()[1])
    assert (row["id"], row["Pneumothorax"], row["Cardiomegaly"], row["removed"]) == ("01.png", 1, 0, ["Cardiomegaly"])
    assert "is enlarged" in row["model_text"] and "is enlarged" not in row["text"] and len(content.splitlines()) == 53

    monkeypatch.chdir(tmp_path)
    model, data = str(claims_home / "model"), "--data_dir=manifest.jsonl"
    short = ["--epochs=1", "--learning_rate=1e-4", "--least_examples=0"]
    assert main(["train", "--start_from", model, data, "--output_dir=tuned", *short]) == 0
    assert main(["calibrate", model, data, "--output_dir=calibrated"]) == 0
    assert main(["evaluate", "tuned", "--dataset=manifest", data, "--no-meteor", "--no-retrieval"]) == 0
    before, after = (radscribe.load_pipeline(each)(draw_sided(True, None, 1))[0] for each in (model, Path("tuned")))
    assert before["findings"]["Pneumothorax"] < 0.1 < 0.5 < after["findings"]["Pneumothorax"]
    assert "There is a pneumothorax" in after["generated_text"]  # on no side, since the head has been shown none


def test_a_manifests_reports_open_with_the_most_doubtful_first_and_no_error_shows_a_path(visit, start, tmp_path):
    write_scans(tmp_path / "scans", 6)
    rows = [
        ["right", "scans/01.png", "The heart is enlarged."],
        ["lost", "not-there/1.png", "The heart is enlarged."],
        ["silent", "scans/01.png", "The trachea is midline."],
        ["wrong twice", "scans/05.png", "The heart is normal in size. No pleural effusion."],
    ]
    write_csv(tmp_path / "list.csv", [["Accession", "image", "report"], *rows])
    reviewer = visit(start("--studies=list.csv", "--columns=id=Accession", "--workspace=work"))
    expect(reviewer.labels).to_have_text(["wrong twice", "silent", "right", "lost"])
    expect(reviewer.text).to_have_value(rows[3][2])
    expect(reviewer.page.locator(".verdict")).to_have_text(["contradicted"] * 2)
    expect(reviewer.states).to_have_text(["new"] * 4)
    reviewer.wait()
    reviewer.key("a")
    reviewer.open("lost")
    expect(reviewer.messages).to_contain_text("1.png: No such file")
    assert tmp_path.name not in reviewer.page.content() and "not-there" not in reviewer.page.content()
    reviewer.press("Summary")
    row = json.loads(reviewer.export("Export the manifest")[1])
    assert (row["text"], row["Cardiomegaly"], row["Pleural Effusion"]) == (rows[3][2], 0, 0)


SHOWN = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)], value = (id) => document.getElementById(id).value;
  const ticked = all(".finding").filter((row) => row.querySelector("input").checked);
  return {
    list: all("#worklist li").map((item) => [item.firstChild.textContent, item.lastChild.textContent]),
    label: value("label"),
    point: value("point"),
    texts: Object.fromEntries(all("textarea").map((area) => [area.name, area.value])),
    views: all("#views figcaption").map((caption) => caption.textContent),
    sides: Object.fromEntries(ticked.map((row) => [row.firstChild.ariaLabel, row.querySelector("select").value])),
  };
}"""
SENTENCES = ["There is cardiomegaly.", "No pleural effusion.", "Left pleural effusion.", "No pneumothorax.", ""]


class RandomHands:
    """Each public method is something that a reviewer, or the machine, may do next."""

    def __init__(self, reviewer, server, seed):
        self.reviewer, self.page, self.server, self.random = reviewer, reviewer.page, server, random.Random(seed)
        self.agreed = set()  # the uploads that were called another view

    def press_a_key(self):
        self.page.locator(self.random.choice(["#worklist", "#order", "#zoom"])).focus()
        self.page.keyboard.press(self.random.choice(["ArrowDown", "ArrowUp", "a", "s", "Control+Enter", "Escape"]))

    def go_through_the_history(self):
        for _ in range(self.random.randint(1, 3)):
            self.page.keyboard.press(self.random.choice(["Control+z", "Control+z", "Control+Shift+z"]))

    def type(self):
        self.random.choice([self.reviewer.text, self.reviewer.impression]).press("Control+a")
        self.page.keyboard.insert_text(" ".join(self.random.sample(SENTENCES, 2)))

    def click(self):
        controls = ".finding input:enabled, .foot button, #messages button, #restore:visible"
        self._click_one(controls if self.random.random() < 0.85 else "#remove")

    def open_a_study(self):
        self._click_one("#worklist li")

    def choose(self):
        self.reviewer.wait()
        if lists := self.page.locator("#study select:enabled:visible").all():
            self.random.choice(lists).select_option(index=self.random.randrange(3))

    def add_an_image(self):
        self.reviewer.wait()
        name, content = (
            f"{self.random.getrandbits(32)}.png",
            encoded(draw_sided(False, None, self.random.randrange(99))),
        )
        self.reviewer.pick({name: content if self.random.random() < 0.8 else content[:100]})
        self.page.wait_for_selector("dialog[open], #study:not([aria-busy=true])")
        if self.reviewer.dialog.is_visible():
            answer = self.random.choice(["Escape", "Enter", "A new study", "Another view", "Another view"])
            if answer == "Another view":
                self.agreed.add(name)
            (self.page.keyboard.press if answer in ("Escape", "Enter") else self.reviewer.press)(answer)
        self.reviewer.wait()

    def reload(self):
        self.reviewer.reload()

    def restart_the_server(self):
        self.server.kill()
        self.type()
        self.server.start()
        self.reviewer.wait()
        expect(self.reviewer.messages).not_to_contain_text("cannot be reached")

    def _click_one(self, selector):
        self.reviewer.wait()
        if controls := self.page.locator(selector).all():
            self.random.choice(controls).click(force=True)


def in_the_browser(reviewer):
    items = {
        name.split("/", 3)[3]: json.loads(text) for name, text in reviewer.page.evaluate("({...localStorage})").items()
    }
    return [
        Listed(entry=Entry(**entry), review=Review(**items[f"review/{entry['key']}"])) for entry in items["entries"]
    ]


@pytest.mark.parametrize(("seed", "words"), [(1, ["--workspace=work"]), (2, [])], ids=["workspace", "browser"])
def test_after_any_actions_what_is_saved_is_what_is_shown_and_each_view_had_a_yes(visit, start, tmp_path, seed, words):
    reviewer = visit(server := start(*words))
    reviewer.upload({"left.png": LEFT, "lateral.png": LATERAL}, answer="Separate studies")
    hands = RandomHands(reviewer, server, seed)
    actions = [hands.press_a_key, hands.go_through_the_history, hands.type, hands.click, hands.add_an_image] * 7
    actions += [hands.click, hands.choose, hands.open_a_study] * 4 + [hands.reload] * 3 + [hands.restart_the_server]
    hands.random.shuffle(actions)
    for number, action in enumerate(actions):
        action()
        if hands.random.random() < 0.3:  # the next one comes before this one has settled
            continue
        reviewer.wait()
        if words:
            reviewer.saved()
            saved = [study.for_the_page() for study in Workspace(tmp_path / "work").studies()]
        else:
            saved = in_the_browser(reviewer)
        shown, step = reviewer.page.evaluate(SHOWN), (number, action.__name__)
        listed = [
            study.review for study in saved if study.review.state != "removed" or study.review.label == shown["label"]
        ]
        assert shown.pop("list") == [[review.label, review.state] for review in listed], step
        (study,) = (study for study in saved if study.review.label == shown["label"])
        assert shown == as_shown(study), step
        assert all(set(each.entry.files[1:]) <= hands.agreed for each in saved), step
    assert any(len(each.entry.files) > 1 for each in saved)


def as_shown(study):
    review = study.review
    given = {name: Flag.of(told) for name, told in (review.typed(Vocabulary()) | review.overruled).items()}
    kept_sides = {name: flag for name, flag in review.flagged.items() if review.overruled.get(name) is True}
    return {
        "label": review.label,
        "point": review.operating_point or "balanced",
        "texts": review.sections,
        "views": [study.entry.files[place] for place in review.places(len(study.entry.files))],
        "sides": {name: flag.side or "" for name, flag in (review.flagged | given | kept_sides).items() if flag},
    }
