"""No result mixes two patients, and none is lost or doubled."""

import csv
import json
import os
import random
import shutil
import tarfile
import time
from pathlib import Path

import numpy as np
import pydicom
import pytest
from helpers import CASES, dicom, draw, tiny_model, tiny_processor, write_csv
from pydicom import uid

import radscribe
from radscribe.cli import main
from radscribe.folders import locked_file
from radscribe.inference import outputs
from radscribe.inference.engines import Engine
from radscribe.processing import read_image
from radscribe.processing.results import REFUSAL

FIRST = {"PatientID": "P1", "PatientName": "Test^One", "PatientBirthDate": "19600304", "AccessionNumber": "A1"}
FIRST |= {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3.1", "StudyDate": "20200102"}
SECOND = {"PatientID": "P2", "PatientName": "Test^Two", "PatientBirthDate": "19750809", "AccessionNumber": "A2"}
NOBODY = dict.fromkeys(SECOND, "")
FORMATS = ["json", "csv", "fhir", "dicom-sr"]


def scan(path, seed, **tags):
    """A frontal view of the first patient, unless the tags say otherwise."""
    usual = {"SOPClassUID": uid.DigitalXRayImageStorageForPresentation, "SOPInstanceUID": f"1.2.3.1.{seed}"}
    usual |= {"Modality": "DX", "ViewPosition": "PA"}
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(dicom(np.asarray(draw(*CASES[seed % 4], seed=seed)), **usual | FIRST | tags))
    return str(path)


def save_model(folder, **changes):
    model = tiny_model("adcnet", refuse_unfamiliar=True, **changes)
    model.generation_config.update(max_length=4, suppress_tokens=[0, 1, 2, 3])
    model.save_pretrained(folder)
    tiny_processor("adcnet").save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    folder = save_model(tmp_path_factory.mktemp("model"))
    return folder, radscribe.load_pipeline(folder, device="cpu")


@pytest.fixture
def generate(loaded, tmp_path, monkeypatch):
    """Runs the command with the model in `model`, which is loaded only once."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(loaded[0], "model")
    monkeypatch.setattr(Engine, "pipeline", lambda *_: loaded[1])
    return lambda *words, model="model": main(["generate", model, *map(str, words)])


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def stored(kind, path="out"):
    """The keys of the studies that have a report."""
    if kind == "dicom-sr":
        return [file.stem[-32:] for file in Path(path).glob("*")]
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    records = csv.DictReader(lines) if kind == "csv" else map(json.loads, lines)
    return [record["id" if kind == "fhir" else "key"] for record in records if not record.get("error")]


@pytest.mark.parametrize(
    "tags",
    [
        *({keyword: value} for keyword, value in SECOND.items()),
        {"StudyDate": "20210102"},
        SECOND | {"SOPInstanceUID": "1.2.3.1.0"},
        {"SOPInstanceUID": "1.2.3.1.0"},
    ],
    ids="+".join,
)
def test_files_that_share_only_a_uid_stay_apart(generate, loaded, capsys, tags):
    files = [scan("export/0", 0), scan("export/1", 1, **tags)]
    assert generate("export", "--json") == 0
    assert [record["files"] for record in printed(capsys)] == [[file] for file in files]
    assert [result[0]["files"] for result in loaded[1]("export")] == [[file] for file in files]


def test_blanks_and_spellings_part_no_study_and_a_file_that_fits_two_patients_joins_neither(generate, capsys):
    scan("export/0", 0)
    scan("export/1", 1, ViewPosition="LL", AccessionNumber="", PatientName="TEST^ONE^^", PatientBirthDate="")
    assert generate("export", "--json") == 0
    assert [record["files"] for record in printed(capsys)] == [["export/0", "export/1"]]
    scan("export/1", 1, **SECOND)
    scan("export/2", 2, ViewPosition="LL", **NOBODY)
    assert generate("export", "--json") == 0
    assert [record["files"] for record in printed(capsys)] == [["export/0"], ["export/1"], ["export/2"]]


def test_anonymised_studies_with_the_same_uids_go_by_their_folders(generate, capsys):
    for seed, name in enumerate(["a/PA", "a/LL", "b/PA", "b/LL"]):
        scan(f"export/{name}", seed, **NOBODY, SOPInstanceUID="1.2.3.1.1", ViewPosition=name[2:])
    assert generate("export", "--json") == 0
    assert [record["files"] for record in printed(capsys)] == [[f"export/{n}/PA", f"export/{n}/LL"] for n in "ab"]


@pytest.mark.parametrize(("tags", "kind"), [(SECOND, "patients"), ({"StudyInstanceUID": "1.2.4"}, "studies")])
def test_no_way_of_naming_views_blends_two_patients_or_visits(generate, loaded, capsys, tags, kind):
    files = [scan("0.dcm", 0), scan("1.dcm", 1, **tags)]
    write_csv(Path("list.csv"), [["id", "images"], ["7", ";".join(files)]])
    for words in ([*files, "--study"], ["--manifest", "list.csv"]):
        assert generate(*words) == 1
        said = capsys.readouterr()
        assert not said.out and f"belong to different {kind}" in said.err and "Test" not in said.err
    for views in (files, [Path(file).read_bytes() for file in files], list(map(read_image, files))):
        with pytest.raises(ValueError, match=f"belong to different {kind}"):
            loaded[1]([views])


def test_a_study_in_two_folders_gets_one_report(generate, capsys):
    scan("a/frontal", 0)
    scan("b/lateral", 1, ViewPosition="LL")
    copy = pydicom.dcmread("a/frontal")
    copy.compress(uid.RLELossless, generate_instance_uid=False)
    copy.save_as("b/copy")
    for folder in "ab":
        draw(True, True).save(f"{folder}/picture.png")
    assert generate("a", "b", Path("a").absolute(), Path("a/picture.png").absolute(), "--json") == 0
    assert [record["files"] for record in printed(capsys)] == [["a/frontal", "b/lateral"], ["a/picture.png"]]


def test_rows_with_their_own_ids_may_share_an_image(generate):
    write_csv(Path("list.csv"), [["id", "image"], ["1", scan("0.dcm", 0)], ["2", "0.dcm"]])
    assert generate("--manifest", "list.csv", "--output=out") == 0 and len(set(stored("json"))) == 2


@pytest.mark.parametrize("kind", FORMATS[:3])
def test_two_patients_never_get_one_id(generate, capsys, kind):
    scan("disc/0", 0)
    scan("other/0", 1, **SECOND | {"AccessionNumber": "A1", "StudyInstanceUID": "1.2.4"})
    words = ["--id-from=accession", f"--format={kind}"]
    assert generate("disc", "other", *words, "--output=both") == 1 and not stored(kind, "both")
    assert generate("disc", *words, "--output=out") == 0
    assert generate("other", *words, "--output=out", "--resume") == 1 and len(stored(kind)) == 1
    assert capsys.readouterr().err.count("another patient has the same value for --id-from accession") == 3


@pytest.mark.parametrize("kind", FORMATS)
def test_resuming_knows_a_study_by_its_content_and_not_by_its_path(generate, kind):
    words = [f"--format={kind}", "--output=out", "--resume"]
    scan("cd/IM1", 0)
    assert generate("cd", *words) == generate(Path("cd").absolute(), *words, model=str(Path("model").absolute())) == 0
    assert len(stored(kind)) == 1
    scan("cd/IM1", 1, **SECOND)
    assert generate("cd", *words) == generate(Path("cd").rename("moved"), *words) == 0
    assert len(stored(kind)) == len(set(stored(kind))) == 2


@pytest.mark.parametrize("kind", FORMATS)
def test_results_of_other_options_or_weights_do_not_share_an_output(generate, capsys, kind):
    words = [f"--format={kind}", "--output=out", "--resume"]
    assert generate(scan("0.dcm", 0), *words) == 0
    assert generate(scan("1.dcm", 1), *words, "--no-safety") == 1 and "other options" in capsys.readouterr().err
    save_model("model", dropout=0.5)
    assert generate("1.dcm", *words) == 1 and "another model" in capsys.readouterr().err
    assert len(stored(kind)) == 1


def test_two_jobs_cannot_write_one_file(generate, capsys):
    with locked_file(Path("out").absolute()):
        assert generate(scan("0.dcm", 0), "--output=out", "--resume") == 1
    assert "another command is writing" in capsys.readouterr().err and not Path("out").exists()
    assert generate("0.dcm", "--output=out") == 0
    assert {file.name for file in Path().iterdir()} == {"model", "0.dcm", "out"}


@pytest.mark.parametrize(
    "content",
    [
        '{"id": "7", "image": "0.dcm"}',
        '{"id": "7", "image": "0.dcm"}\n',
        '{"id": "7", "note": "no end',
        '{"resourceType": "Patient"}',
        '{"id": "1", "files": [], "text": "", "model": "another"}\n',
        "id,image\n7,0.dcm\n",
        "mine",
        "[]\n",
    ],
)
def test_resuming_leaves_any_other_file_alone(generate, capsys, content):
    scan("0.dcm", 0)
    Path("mine").write_text(content)
    for kind in FORMATS[:3]:
        assert generate("0.dcm", f"--format={kind}", "--output=mine", "--resume") == 1
        assert Path("mine").read_text() == content and "left as it is" in capsys.readouterr().err


def test_a_failure_stays_until_its_study_is_tried_again(generate):
    Path("0.dcm").write_text("damaged")
    assert generate("0.dcm", "--output=out") == 1
    assert generate(scan("1.dcm", 1), "--output=out", "--resume") == 0 and "error" in Path("out").read_text()
    assert generate(scan("0.dcm", 0), "--output=out", "--resume") == 0 and "error" not in Path("out").read_text()
    assert len(stored("json")) == 2


@pytest.mark.parametrize("kind", FORMATS)
def test_a_refused_study_shows_in_the_status_and_the_messages_of_every_run(generate, capsys, kind):
    files = [scan("0.dcm", 0), scan("ct.dcm", 1, Modality="CT")]
    for _ in range(2):
        assert generate(*files, f"--format={kind}", "--output=out", "--resume") == 1
        assert "error: ct.dcm: the model refused it" in capsys.readouterr().err
    is_clinical = kind in ("fhir", "dicom-sr")
    assert len(stored(kind)) == (1 if is_clinical else 2)
    assert is_clinical or Path("out").read_text().count(REFUSAL) == 1


def test_a_refused_study_is_no_rexrank_prediction(generate):
    files = {"chest": scan("0.dcm", 0), "ct": scan("ct.dcm", 1, Modality="CT")}
    Path("task.json").write_text(json.dumps({name: {"image_path": [file]} for name, file in files.items()}))
    assert generate("--rexrank", "task.json", "out.json", ".") == 1
    assert list(json.loads(Path("out.json").read_text())) == ["chest"]


def test_a_csv_files_cells_stay_text(generate, capsys):
    ids = ["007", "=1+1", "@x", 'a,"b"', "J\u00fcrgen"]
    write_csv(Path("list.csv"), [["id", "image"], *([name, scan(f"{n}.dcm", n)] for n, name in enumerate(ids))])
    assert generate("--manifest", "list.csv", "--json") == generate("--manifest", "list.csv", "--output=out.csv") == 0
    rows, records = list(csv.DictReader(Path("out.csv").read_text("utf-8").splitlines())), printed(capsys)
    assert [row["id"] for row in rows] == ["007", "'=1+1", "'@x", 'a,"b"', "J\u00fcrgen"]
    for row, record in zip(rows, records, strict=True):
        assert row["text"] == record["text"]
        assert float(row["probability of Cardiomegaly"]) == pytest.approx(record["findings"]["Cardiomegaly"], abs=1e-4)


def test_a_structured_reports_name_holds_no_folder(generate):
    scan("Secret_Name/0", 0)
    assert generate("Secret_Name", "--format=dicom-sr", "--output=out") == 0
    assert "Secret" not in next(Path("out").iterdir()).name


@pytest.mark.parametrize("kind", ["json", "fhir", "dicom-sr"])
def test_results_of_format_1_are_neither_lost_nor_doubled(generate, capsys, kind):
    """They are of the first two studies, and were made in the folder that holds `export`."""
    for seed in range(3):
        scan(f"export/{seed}", seed, StudyInstanceUID=f"1.2.{seed + 3}")
    with tarfile.open(Path(__file__).with_name("results-v1.tar.xz")) as archive:
        archive.extractall(filter="data")
    os.utime(kind)

    def contents():
        files = Path(kind).glob("*")
        return [file.read_bytes() for file in files] or Path(kind).read_bytes().splitlines()

    before, words = contents(), [f"--format={kind}", f"--output={kind}", "--resume"]
    assert generate(Path("export").absolute(), *words) == generate("export", *words) == 0
    assert len(before) == 2 and len(contents()) == 3 and set(before) < set(contents())

    os.utime(scan("export/0", 7, **SECOND), (later := time.time() + 5, later))
    status = generate("export", *words)
    if kind == "dicom-sr":
        assert status == 0 and len(contents()) == 4
    else:
        assert status == 1 and "which have changed since" in capsys.readouterr().err and len(contents()) == 3


def clashing_discs(rng):
    """For each of three discs, its files' names, pictures and tags. Also each patient's pictures, the frontal first."""
    discs, views = [{}, {}, {}], {}
    for patient in range(6):
        personal = {"PatientID": f"Q{patient}", "PatientName": f"Test^N{patient}", "AccessionNumber": f"B{patient}"}
        personal["PatientBirthDate"] = f"198{patient}0101"
        tags = dict(rng.sample(list(personal.items()), rng.randint(1, 2)))
        tags["StudyInstanceUID"] = rng.choice(["1.2.3", "1.2.4"])
        views[patient] = [10 * patient + view for view in range(rng.randint(1, 2))]
        for disc in rng.sample(discs, rng.randint(1, 2)):
            for seed in views[patient] * rng.randint(1, 2):
                position = "LL" if seed % 10 else "PA"
                name = f"{rng.choice('ab')}/IM{len(disc)}"
                disc[name] = seed, tags | {"ViewPosition": position, "SOPInstanceUID": f"1.2.3.1.{seed % 10}"}
    return [disc for disc in discs if disc], views


@pytest.mark.parametrize("seed", range(8))
def test_interrupted_jobs_on_clashing_exports_give_each_patient_one_result(generate, loaded, monkeypatch, seed):
    rng, kind = random.Random(seed), FORMATS[seed % 4]
    discs, views = clashing_discs(rng)
    writer = outputs._Reports if kind == "dicom-sr" else outputs._Lines
    write, studies, allowed = writer.write, [], 0

    def interrupted(output, study):
        nonlocal allowed
        allowed -= 1
        if allowed >= 0:
            write(output, study)
            studies.append((study.result.findings, [read_image(file).tobytes() for file in study.images]))
            return
        if kind != "dicom-sr" and stored(kind):  # killed while it writes
            line = output.line_of(study)
            Path("out").write_text(Path("out").read_text() + line[: rng.randrange(1, len(line) - 1)])
        raise KeyboardInterrupt

    monkeypatch.setattr(writer, "write", interrupted)
    for disc in discs:
        shutil.rmtree("cd", ignore_errors=True)
        for name, (picture, tags) in disc.items():
            scan(f"cd/{name}", picture, **tags)
        status = 130
        while status == 130:
            allowed = rng.randint(0, 2)
            paths = rng.choice([["cd"], [Path("cd").absolute()], sorted(Path("cd").iterdir(), reverse=True)])
            status = generate(
                *paths, f"--format={kind}", "--output=out", "--resume", f"--batch-size={rng.randint(1, 3)}"
            )
        assert status == 0

    expected = {}
    for seeds in views.values():
        images = [draw(*CASES[picture % 4], seed=picture) for picture in seeds]
        expected[tuple(image.tobytes() for image in images)] = loaded[1]([images])[0][0]["findings"]
    assert sorted(tuple(pictures) for _, pictures in studies) == sorted(expected)
    assert all(findings == pytest.approx(expected[tuple(pictures)], abs=1e-4) for findings, pictures in studies)
    assert len(stored(kind)) == len(set(stored(kind))) == len(views)
