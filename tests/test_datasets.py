import json

import pytest
from helpers import report, write_iu_xray, write_roco
from PIL import Image

import radscribe
from radscribe.dataset_scripts.finding_labels import read_finding_labels
from radscribe.dataset_scripts.manifest import read_manifest


def sizes(dataset):
    return [len(dataset[split]) for split in ("train", "validation", "test")]


def test_iu_xray_rows(drawn_data):
    dataset = radscribe.load_dataset("iu_xray", drawn_data["adcnet"])
    assert sizes(dataset) == [32, 8, 4]
    row = dataset["train"][0]
    images = row.pop("images")
    assert row == {
        "id": "CXR1_IM-0001",
        "views": ["frontal", "lateral"],
        "text": report(True, False),
        "group": "1",
        "mesh": ["Cardiomegaly/mild"],
        "indication": "Cough, fever",
        "comparison": "None.",
        "findings": report(True, False),
        "impression": "Stable.",
        "labels": {"Cardiomegaly": 1, "Pleural Effusion": None},
    }
    with Image.open(drawn_data["adcnet"] / "images/images_normalized/1_IM-0001-2001.dcm.png") as frontal:
        assert images[0].tobytes() == frontal.tobytes()


def test_a_lateral_view_comes_before_a_second_frontal(tmp_path):
    table = write_iu_xray(tmp_path) / "indiana_projections.csv"
    header, *rows = table.read_text().splitlines()
    table.write_text("\n".join([header, "1,1_IM-0001-2001.dcm.png,Frontal", *rows]))
    assert radscribe.load_dataset("iu_xray", tmp_path)["train"][0]["views"] == ["frontal", "lateral", "frontal"]


def test_iu_xray_without_the_standard_split(tmp_path, caplog):
    (write_iu_xray(tmp_path, (10, 5, 5)) / "annotation.json").unlink()
    dataset = radscribe.load_dataset("iu_xray", tmp_path)
    assert sizes(dataset) == [14, 2, 4] and "not the standard one" in caplog.text
    assert len({study_id for split in dataset.values() for study_id in split["id"]}) == 20
    assert list(radscribe.load_dataset("iu_xray", tmp_path)["test"]["id"]) == list(dataset["test"]["id"])


def test_labels_come_from_a_named_table_under_either_id(tmp_path):
    (write_iu_xray(tmp_path) / "own.csv").write_text("id,edema\n1,-1\nCXR2_IM-0002,0\n")
    labels = radscribe.load_dataset("iu_xray", tmp_path, labels="own.csv")["train"]["labels"]
    assert labels[:3] == [{"Edema": -1}, {"Edema": 0}, None]
    (tmp_path / "own.csv").write_text("id,edema\nother,1\n")
    with pytest.raises(ValueError, match="none of its ids"):
        radscribe.load_dataset("iu_xray", tmp_path, labels="own.csv")


def test_roco_quirks(tmp_path, caplog):
    part = write_roco(tmp_path, (3, 1, 1)) / "data/train/radiology"
    caption = '"Bull\u2019s eye" sign, 2\u00a0cm\u2028wide'
    (part / "captions.txt").write_text(f"ROCO_00001\t {caption}\nROCO_00002\t B\nROCO_00003\t C\n", encoding="utf-8")
    (part / "images/ROCO_00002.jpg").rename(part / "images/PMC1_fig.2.jpg")
    (part / "images/ROCO_00003.jpg").unlink()
    for folder in (tmp_path, tmp_path / "data"):
        train = radscribe.load_dataset("roco", folder)["train"]
        assert list(train["text"]) == [caption, "B"] and list(train["group"]) == ["PMC1", "PMC1"]
    assert "1 with no image file (such as ROCO_00003)" in caplog.text


@pytest.mark.parametrize(
    ("name", "message"),
    [("iu_xray", "indiana_reports.csv: No such"), ("roco", "captions.txt: No such"), ("x", "iu_xray")],
)
def test_a_wrong_folder_or_name_says_what_is_expected(tmp_path, name, message):
    with pytest.raises((OSError, ValueError), match=message):
        radscribe.load_dataset(name, tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        b"id,Edema,No Finding\n007,1.0,\n8,-1.0,0.0\n",
        "\ufeff ID ;edema;no_finding\r\n007;1,0;\r\n;;\r\n8;-1,0;0\r\n".encode(),
        "Labels, caf\u00e9\n\nid\tEdema\tNo Finding\n007\t1\n8\t-1\t0\n".encode("utf-16"),
        'Caf\u00e9\n,id,Reports,Edema,No Finding\n0,007,"a,\nb",1,\n1,8,c,-1,0\n'.encode("cp1252"),
        b"```csv\nid,Remarks,Edema,No Finding\n007,checked,1,\n8,,-1,0\n```\n",
        b'{"id": "007", "Edema": 1}\n{"id": 8, "Edema": -1.0, "No Finding": 0}\n',
    ],
)
def test_label_tables_as_people_save_them(tmp_path, content):
    (tmp_path / "labels").write_bytes(content)
    expected = {"007": {"Edema": 1, "No Finding": None}, "8": {"Edema": -1, "No Finding": 0}}
    assert read_finding_labels(tmp_path / "labels") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("name,Edema\na,1\n", "no header row with the columns id"),
        ("id,Edema\na,0.7\n", "line 2: Edema is '0.7'"),
        ("id,Edema\na,1\na,0\n", "line 3: the id 'a' appears twice"),
        ("id,Edema\na,1,0\n", "line 2: 3 cells under 2 columns"),
        ('id,Edema,text\na,1,"open\nb,0,x\n', "quote marks"),
        ("id,Edema,edema\na,1,0\n", "appears twice"),
    ],
)
def test_a_wrong_label_table_names_the_place(tmp_path, content, message):
    (tmp_path / "labels.csv").write_text(content)
    with pytest.raises(ValueError, match=f"labels.csv.*{message}"):
        read_finding_labels(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"id": "01", "images": ["a/1.png", "2.png"]}),
        "id,images\n01,a\\1.png; 2.png\n",
        'id,images\n01,"[""a/1.png"", ""2.png""]"\n',
    ],
)
def test_manifest_paths_start_from_its_folder(tmp_path, content):
    (tmp_path / "studies").write_text(content)
    assert read_manifest(tmp_path / "studies") == {"01": [tmp_path / "a/1.png", tmp_path / "2.png"]}


def test_real_iu_xray_has_the_standard_split(real_data):
    dataset = radscribe.load_dataset("iu_xray", real_data / "iu_xray")
    assert sizes(dataset) == [2069, 296, 590]
    annotation = json.loads((real_data / "iu_xray/annotation.json").read_text())
    assert list(dataset["test"]["text"]) == [entry["report"] for entry in annotation["test"]]
    assert all(views[0] == "frontal" or "frontal" not in views for views in dataset["train"]["views"])


def test_real_roco_loads(real_data):
    dataset = radscribe.load_dataset("roco", real_data / "roco")
    assert min(sizes(dataset)) > 300
    assert all(group.startswith("PMC") for group in dataset["train"]["group"])
