"""A real server on loopback."""

import base64
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

import numpy as np
import pytest
from helpers import CASES, dicom, draw, encoded, report
from labelled_data import draw_sided
from PIL import Image

import radscribe
from radscribe.cli import main
from radscribe.hub.handler import EndpointHandler
from radscribe.network import listen
from radscribe.serve import Limits, create_server

pytestmark = pytest.mark.slow

PNG = encoded(draw(True, False))
TEXT = base64.b64encode(PNG).decode()


@contextmanager
def serving(pipeline, **limits):
    """Gives a function that makes one request, and returns the status and the answer."""
    with listen("127.0.0.1", 0) as listener:
        server, address = create_server(pipeline, Limits(**limits)), listener.getsockname()
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()

        def ask(body=None, kind="application/json", path="/", **headers):
            connection = HTTPConnection(*address, timeout=60)
            body = json.dumps(body) if isinstance(body, dict | list) else body
            connection.request("GET" if body is None else "POST", path, body, {"Content-Type": kind} | headers)
            with connection.getresponse() as response:
                return response.status, json.load(response)

        try:
            yield ask
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def pipeline(trained):
    return radscribe.load_pipeline(trained["adcnet"])


@pytest.fixture(scope="module")
def ask(pipeline):
    with serving(pipeline, max_upload_mb=1, upload_seconds=2) as ask:
        yield ask


class Gated:
    """The pipeline, which waits until the test lets it go, and notes the size of each batch."""

    def __init__(self, pipeline):
        self.pipeline, self.gate, self.batches = pipeline, threading.Event(), []
        self.read_study, self.requested_options = pipeline.read_study, pipeline.requested_options

    def write(self, studies, options):
        assert self.gate.wait(60)
        self.batches.append(len(studies))
        return self.pipeline.write(studies, options)


def wait_for_queue(ask, length):
    deadline = time.monotonic() + 60
    while ask(path="/health") != (200, {"status": "ok", "queue": length}):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (PNG, "image/png"),
        (encoded(Image.fromarray(np.asarray(draw(True, False)).astype(np.uint16) * 257)), "image/png"),
        (dicom(np.asarray(draw(True, False))), "application/dicom"),
        (PNG, "application/octet-stream"),
        ({"inputs": TEXT}, "application/json; charset=utf-8"),
        ({"inputs": [f"data:image/png;base64,{TEXT}"], "parameters": {"num_beams": 2}}, "application/json"),
    ],
    ids=["PNG", "16-bit PNG", "DICOM", "bytes", "base64", "a list and parameters"],
)
def test_each_request_form_gets_the_pipelines_answer(ask, pipeline, body, kind):
    (status, (answer,)), (expected,) = ask(body, kind), pipeline(PNG)
    assert answer["findings"] == pytest.approx(expected["findings"], abs=1e-4)
    assert (status, answer.keys(), answer["warnings"]) == (200, expected.keys(), expected["warnings"])
    assert answer["generated_text"] == report(True, False)


def test_a_file_takes_its_parameters_from_the_query(ask):
    assert ask(PNG, "image/png", "/predict?max_new_tokens=2")[1][0]["generated_text"].startswith("The heart")
    assert "enlarged" not in ask(PNG, "image/png", "/predict?max_new_tokens=2")[1][0]["generated_text"]


def test_the_querys_parameters_and_the_jsons_hold_together(ask):
    body = {"inputs": TEXT, "parameters": {"return_confidence": True, "num_beams": 1}}
    _, (answer,) = ask(body, path="/?max_new_tokens=2&num_beams=1")
    assert "enlarged" not in answer["generated_text"] and "confidence" in answer["sentences"][0]
    for query in ("num_beams=2", "max_new_tokens=2&max_new_tokens=3"):
        status, answer = ask(body, path=f"/?{query}")
        assert status == 400 and "is given twice, with different values" in answer["error"]


def test_the_server_and_the_handler_agree_with_the_pipeline_on_an_unspecified_side(claims_home):
    pipeline, image = radscribe.load_pipeline(claims_home / "model"), encoded(draw_sided(False, "left", 999))
    parameters = {"findings": {"Pleural Effusion": "unspecified"}}
    request = {"inputs": base64.b64encode(image).decode(), "parameters": parameters}
    handler = EndpointHandler.__new__(EndpointHandler)
    handler.pipeline = pipeline
    with serving(pipeline) as ask:
        texts = [answer["generated_text"] for (answer,) in (ask(request)[1], handler(request))]
    assert texts == [pipeline(image, **parameters)[0]["generated_text"]] * 2
    assert "effusion" in texts[0].lower() and "left" not in texts[0].lower()


@pytest.mark.parametrize("headers", [{"Origin": "http://127.0.0.1:1"}, {"Host": "elsewhere.test"}])
def test_another_site_gets_no_answer(ask, headers):
    assert ask(PNG, "image/png", **headers)[0] == ask(path="/health", **headers)[0] == 403


@pytest.mark.parametrize(
    ("body", "kind", "status", "cause"),
    [
        (b"", "image/png", 400, "the file is empty"),
        (b"not an image", "image/png", 400, "not a DICOM"),
        (PNG, "text/plain", 415, "not text/plain"),
        (b"{", "application/json", 400, "not valid JSON"),
        (b"[" * 100_000, "application/json", 400, "not valid JSON"),
        ([TEXT], "application/json", 400, "a JSON object"),
        ({"inputs": __file__}, "application/json", 400, "Paths and URLs are refused"),
        ({"inputs": []}, "application/json", 400, "at least one image"),
        ({"inputs": [TEXT] * 9}, "application/json", 400, "up to 8 views"),
        ({"inputs": TEXT, "parameters": [1]}, "application/json", 400, "parameters must map"),
        ({"inputs": TEXT, "parameters": {"num_beams": True}}, "application/json", 400, "a whole number"),
        ({"inputs": TEXT, "parameters": {"safety": False}}, "application/json", 400, "no parameter 'safety'"),
        ({"inputs": TEXT, "parameters": {"findings": {"Gout": True}}}, "application/json", 400, "unknown finding"),
        ({"inputs": TEXT, "parameters": {"findings": {"Cardiomegaly": [1]}}}, "application/json", 400, "true or false"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_cause_and_frees_its_place(ask, body, kind, status, cause):
    found, answer = ask(body, kind)
    assert found == status and cause in answer["error"]
    assert ask(path="/health")[1]["queue"] == 0


def test_an_upload_is_limited_in_size_and_time(ask):
    assert ask(b"", "image/png", **{"Content-Length": str(10**9)})[0] == 413  # before any of it is sent
    assert ask(iter([bytes(500_000), bytes(500_001)]), "image/png")[0] == 413  # in chunks, with no stated length
    assert ask(b"half", "image/png", **{"Content-Length": "8"})[0] == 408


def test_twenty_clients_share_batches_and_get_their_own_answers(pipeline):
    images = [encoded(draw(*CASES[number % 4], seed=2000 + number)) for number in range(20)]
    wrong = {"inputs": TEXT, "parameters": {"findings": {"Gout": True}}}
    with serving(gated := Gated(pipeline), max_queue=21) as ask, ThreadPoolExecutor(21) as clients:
        mistake, answers = clients.submit(ask, wrong), clients.map(lambda image: ask(image, "image/png"), images)
        wait_for_queue(ask, 21)
        assert ask(PNG, "image/png") == (503, {"error": "the queue of 21 is full"})
        gated.gate.set()
        for number, (image, (status, (answer,))) in enumerate(zip(images, answers, strict=True)):
            assert (status, answer["generated_text"]) == (200, report(*CASES[number % 4]))
            assert answer["findings"] == pytest.approx(pipeline(image)[0]["findings"], abs=1e-4)
        assert mistake.result()[0] == 400 and 1 < max(gated.batches) <= 8


def test_the_command_listens_on_loopback_and_names_a_port_in_use(trained, monkeypatch, capsys):
    hosts = []
    monkeypatch.setattr("uvicorn.Server.run", lambda self, sockets: hosts.append(sockets[0].getsockname()[0]))
    assert main(["serve", str(trained["adcnet"]), "--port", "0"]) == 0 and hosts == ["127.0.0.1"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", str(trained["adcnet"]), "--port", str(port := taken.getsockname()[1])]) == 1
    assert f"127.0.0.1:{port}: cannot listen there" in capsys.readouterr().err
