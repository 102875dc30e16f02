"""The app in a process of its own, and a reviewer's hands on its page."""

import multiprocessing
import os
import socket
import time
from pathlib import Path

from playwright.sync_api import expect

from radscribe.cli import main

# Each server is forked from one process that has done the slow imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["radscribe.cli.app", "radscribe.registration", "transformers.models.dinov2.modeling_dinov2", "gradio"]
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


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
        self.page, self.text, self.messages = page, page.locator("textarea").first, page.locator("#messages")
        page.goto(address)
        self.wait()

    def wait(self):
        expect(self.page.locator("body[data-ready]")).to_be_attached()
        expect(self.page.locator("#study[aria-busy=true]")).to_have_count(0)

    def reload(self):
        self.page.reload()
        self.wait()

    def upload(self, files, answer=None):
        before = self.page.locator("#views figcaption").all_text_contents()
        self.page.locator("#upload").set_input_files(
            [{"name": n, "mimeType": "", "buffer": own} for n, own in files.items()]
        )
        if answer:
            self.press(answer)
        expect(self.page.locator("#views figcaption")).not_to_have_text(before)
        self.wait()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def open(self, label):
        self.page.locator("#worklist li", has_text=label).click()
        expect(self.page.locator("#label")).to_have_value(label)
        self.wait()

    def finding(self, name):
        return self.page.get_by_role("checkbox", name=name, exact=True)

    def states(self):
        return self.page.locator("#worklist .state")

    def saved(self):
        expect(self.page.locator("#saved")).to_have_text("Saved")

    def export(self, name):
        with self.page.expect_download() as saved:
            self.press(name)
        return saved.value.suggested_filename, Path(saved.value.path()).read_text()
