import csv
import json
import shutil
import tarfile

import pytest
from helpers import draw, report, sizes, write_iu_xray
from PIL import Image

import radscribe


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


def test_real_iu_xray_has_the_standard_split(real_data):
    dataset = radscribe.load_dataset("iu_xray", real_data / "iu_xray")
    assert sizes(dataset) == [2069, 296, 590]
    annotation = json.loads((real_data / "iu_xray/annotation.json").read_text())
    assert list(dataset["test"]["text"]) == [entry["report"] for entry in annotation["test"]]
    assert all(views[0] == "frontal" or "frontal" not in views for views in dataset["train"]["views"])


def as_open_i(kaggle, folder, packed):
    reports, images = folder / "ecgen-radiology", folder / "png"
    reports.mkdir(parents=True)
    images.mkdir()
    for row in csv.DictReader((kaggle / "indiana_reports.csv").read_text().splitlines()):
        parts = [f'<AbstractText Label="{name.upper()}">{row[name]}</AbstractText>' for name in list(row)[4:]]
        parts += ["<MeSH>", *(f"<major>{entry}</major>" for entry in row["MeSH"].split(";")), "</MeSH>"]
        for file in sorted(kaggle.glob(f"images/*/{row['uid']}_*"), reverse=True):
            name = ("CXR1_" if row["uid"] == "1" else "CXR") + file.name.removesuffix(".dcm.png")  # as Open-i has it
            shutil.copy(file, images / f"{name}.png")
            parts.append(f'<parentImage id="{name}"/>')
        (reports / f"{row['uid']}.xml").write_text(f"<eCitation>{''.join(parts)}</eCitation>")
    for source, name, inside in ((reports, "reports", reports.name), (images, "png", ".")) if packed else ():
        with tarfile.open(folder / f"NLMCXR_{name}.tgz", "w:gz") as archive:
            archive.add(source, inside)
        shutil.rmtree(source)
    shutil.copy(kaggle / "annotation.json", folder)
    return folder


def as_r2gen(kaggle, folder):
    annotation = json.loads((kaggle / "annotation.json").read_text())
    for entry in (entry for entries in annotation.values() for entry in entries):
        files = sorted(kaggle.glob(f"images/*/{entry['id'][3:].partition('_')[0]}_*"), reverse=True)[:2]
        entry["image_path"] = [f"{entry['id']}/{number}.png" for number in range(len(files))]
        (folder / "images" / entry["id"]).mkdir(parents=True)
        for file, path in zip(files, entry["image_path"], strict=True):
            (folder / "images" / path).symlink_to(file)
    (folder / "annotation.json").write_text(json.dumps(annotation))
    return folder


def contents(folder, **options):
    return [
        (split, row["id"], row["text"], row["group"], [image.tobytes() for image in row["images"]])
        for split, rows in radscribe.load_dataset("iu_xray", folder, **options).items()
        for row in rows
    ]


@pytest.mark.parametrize("layout", ["archives", "unpacked", "r2gen", "streamed"])
def test_every_layout_gives_the_same_rows(drawn_data, tmp_path, layout):
    kaggle, folder = drawn_data["adcnet"], tmp_path / "download" / "iu"
    as_r2gen(kaggle, folder) if layout == "r2gen" else as_open_i(kaggle, folder, packed=layout != "unpacked")
    assert contents(tmp_path, streaming=layout == "streamed", strict=True) == contents(kaggle)


def test_the_seeded_split_is_the_same_in_every_layout(tmp_path):
    kaggle = write_iu_xray(tmp_path / "kaggle")
    for folder in (as_open_i(kaggle, tmp_path / "xml", packed=False), kaggle):
        (folder / "annotation.json").unlink()
    assert contents(tmp_path / "xml") == contents(kaggle) != contents(kaggle, split_seed=1)


def test_an_edited_archive_is_unpacked_again_and_a_cut_one_is_named(drawn_data, tmp_path):
    archive = as_open_i(drawn_data["adcnet"], tmp_path / "iu", packed=True) / "NLMCXR_png.tgz"
    before = contents(archive.parent)[0]
    (new := draw(True, True, seed=77)).save(tmp_path / "new.png")
    with tarfile.open(archive, "w:gz") as members:
        members.add(tmp_path / "new.png", "../../CXR1_1_IM-0001-2001.png")
    assert contents(archive.parent) == [(*before[:4], [new.tobytes()])]
    archive.write_bytes(archive.read_bytes()[:600])
    with pytest.raises(ValueError, match=r"NLMCXR_png\.tgz: damaged or incomplete"):
        contents(archive.parent)


def test_the_target_is_findings_impression_or_both(drawn_data, tmp_path):
    texts = [contents(drawn_data["adcnet"], target=target)[0][2] for target in ("findings", "impression", "both")]
    assert texts == [report(True, False), "Stable.", f"{report(True, False)} Stable."]
    with pytest.raises(ValueError, match="holds no impressions"):
        contents(as_r2gen(drawn_data["adcnet"], tmp_path), target="both")


def test_real_texts_are_the_same_in_all_three_layouts(real_data, tmp_path):
    source = real_data / "iu_xray"
    (xml := tmp_path / "xml").mkdir()
    for name in ("NLMCXR_reports.tgz", "annotation.json", "images"):
        (xml / name).symlink_to(source / name)
    kaggle, *others = (
        radscribe.load_dataset("iu_xray", folder) for folder in (source, xml, as_r2gen(source, tmp_path / "r2gen"))
    )
    for other in others:
        assert sizes(other) == [2069, 296, 590]
        assert all(list(other[split][name]) == list(kaggle[split][name]) for split in kaggle for name in ("id", "text"))
