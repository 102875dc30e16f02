"""The app in a process of its own, and a reviewer's hands on its page."""

import os
import socket
import time
from pathlib import Path

from forked import PROCESSES, free_port
from helpers import encoded
from labelled_data import SIDED_CASES, draw_sided
from playwright.sync_api import expect

from radscribe.cli import main

NORMAL, LARGE_HEART, LEFT = (encoded(draw_sided(*case, seed=999)) for case in SIDED_CASES[:3])
LATERAL = encoded(draw_sided(False, None, 9, lateral=True))
MARKUP = "<img src=x onerror=window.ran=1>"


def write_scans(folder, count):
    folder.mkdir()
    for number in range(count):
        draw_sided(*SIDED_CASES[number % 6], seed=700 + number).save(folder / f"{number:02}.png")


def wait_for(port, is_alive):
    for _ in range(1200):
        assert is_alive()
        with socket.socket() as caller:
            if not caller.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.1)


def _serve(folder, words):
    os.chdir(folder)
    os.environ["TMPDIR"] = str(folder / "temporary")
    main(words)


class Server:
    def __init__(self, folder, *words):
        self.folder, self.port = folder, free_port()
        self.words, self.address = ["app", *map(str, words), f"--port={self.port}"], f"http://127.0.0.1:{self.port}"
        (folder / "temporary").mkdir(exist_ok=True)
        self.start()

    def start(self):
        self.process = PROCESSES.Process(target=_serve, args=(self.folder, self.words))
        self.process.start()
        wait_for(self.port, self.process.is_alive)

    def kill(self):
        self.process.kill()
        self.process.join()


class Reviewer:
    def __init__(self, page, address):
        self.page, self.messages, self.label = page, page.locator("#messages"), page.locator("#label")
        self.text, self.impression = page.locator("textarea").first, page.locator("textarea").last
        self.views, self.states = page.locator("#views figcaption"), page.locator("#worklist .state")
        self.labels, self.dialog = page.locator("#worklist li > :first-child"), page.locator("dialog")
        page.goto(address)
        self.wait()

    def wait(self):
        self.page.wait_for_selector("body[data-ready] #study:not([aria-busy=true])", state="attached")

    def reload(self):
        self.page.reload()
        self.wait()

    def pick(self, files):
        chosen = [{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()]
        self.page.locator("#upload").set_input_files(chosen)

    def upload(self, files, answer=None):
        self.pick(files)
        if answer:
            self.press(answer)
        self.wait()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def key(self, name):
        self.page.keyboard.press(name)
        self.wait()

    def write(self, findings, impression=None):
        self.text.fill(findings)
        if impression is not None:
            self.impression.fill(impression)
        self.wait()

    def open(self, label):
        self.page.locator("#worklist li", has_text=label).click()
        expect(self.label).to_have_value(label)
        self.wait()

    def finding(self, name):
        return self.page.get_by_role("checkbox", name=name, exact=True)

    def side(self, name):
        return self.page.get_by_label(f"Side of {name}")

    def hold(self, call):
        """Hold up the next such call. Gives a function that lets it go on."""
        held = []
        self.page.route(f"**/workbench/{call}", lambda route: held.append(route), times=1)

        def release():
            while not held:
                self.page.wait_for_timeout(20)
            held[0].continue_()

        return release

    def saved(self):
        expect(self.page.locator("#saved")).to_have_text("Saved")

    def export(self, *buttons):
        with self.page.expect_download() as saved:
            for name in buttons:
                self.press(name)
        return saved.value.suggested_filename, Path(saved.value.path()).read_bytes()
