"""Trees in MIMIC-CXR's layouts. Every id, report and image in them is invented."""

import csv
import gzip
import json
import zipfile

import numpy as np
from helpers import CASES, dicom, draw, report

from radscribe.modeling.configuration_adcnet import CHEXPERT_FINDINGS


def studies(count=12):
    """Two studies a patient. The last four studies are for validation and test."""
    for number in range(count):
        subject, study = str(10_000_001 + number // 2 * 1_000_003 % 9_000_000), str(50_000_100 + number)
        split = "train" if number < count - 4 else "validate" if number < count - 2 else "test"
        positions = [["LL", "AP", "PA"], ["LATERAL", "PA"], ["AP"], [""]][number % 4]
        images = {f"{number:08x}-{view:08x}-0a0a0a0a-0b0b0b0b-0c0c0c0c": name for view, name in enumerate(positions)}
        yield subject, study, split, images, CASES[number // 2 % 4]


def report_file(case):
    wrapped = report(*case).replace(". ", ".\n ")
    return (
        f"{' ' * 33}FINAL REPORT\n EXAMINATION:  CHEST (PA AND LAT)\n \n INDICATION:  ___ with cough\n \n"
        f" FINDINGS: \n \n {wrapped}\n \n IMPRESSION:  Invented.\n"
    )


def write_table(path, rows):
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
        csv.writer(file).writerows(rows)


def write_reports(target, count=12):
    files = {f"files/p{s[:2]}/p{s}/s{study}.txt": report_file(case) for s, study, _, _, case in studies(count)}
    if target.suffix == ".zip":
        with zipfile.ZipFile(target, "w") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
        return target
    for name, text in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_text(text)
    return target


def write_images(root, ending, count=12):
    for subject, study, _, images, case in studies(count):
        (folder := root / f"p{subject[:2]}/p{subject}/s{study}").mkdir(parents=True, exist_ok=True)
        for seed, (name, position) in enumerate(images.items(), start=int(study)):
            if ending == "dcm":
                (folder / f"{name}.dcm").write_bytes(dicom(np.asarray(draw(*case, seed)), ViewPosition=position))
            else:
                draw(*case, seed).save(folder / f"{name}.{ending}")


def write_jpg_release(root, ending=".csv.gz", count=12):
    write_images(root / "files", "jpg", count)
    split = [["dicom_id", "study_id", "subject_id", "split"]]
    metadata = [["dicom_id", "subject_id", "study_id", "PerformedProcedureStepDescription", "ViewPosition"]]
    labels = [["subject_id", "study_id", *CHEXPERT_FINDINGS]]
    for subject, study, part, images, (heart, fluid) in studies(count):
        split += [[name, study, subject, part] for name in images]
        metadata += [[name, subject, study, "CHEST, TWO VIEWS", position] for name, position in images.items()]
        found = {"Cardiomegaly": f"{heart:.1f}", "Pleural Effusion": f"{fluid:.1f}"}
        labels.append([subject, study, *(found.get(name, "") for name in CHEXPERT_FINDINGS)])
    del labels[2]  # the real table lacks some studies too
    for name, rows in (("split", split), ("metadata", metadata), ("chexpert", labels)):
        write_table(root / f"mimic-cxr-2.0.0-{name}{ending}", rows)
    return root


def write_dicom_release(root):
    write_images(write_reports(root) / "files", "dcm")
    rows = [[subject, study, name, "files/"] for subject, study, _, images, _ in studies() for name in images]
    write_table(root / "cxr-record-list.csv.gz", [["subject_id", "study_id", "dicom_id", "path"], *rows])
    return root


def write_r2gen(root):
    write_images(root / "images", "jpg")
    annotation = {"train": [], "val": [], "test": []}
    for subject, study, split, images, case in studies():
        for name in images:
            path = f"p{subject[:2]}/p{subject}/s{study}/{name}.jpg"
            entry = {"id": name, "report": report(*case).replace(". ", ".\n "), "image_path": [path]}
            annotation[split.removesuffix("idate")].append(entry)
    (root / "annotation.json").write_text(json.dumps(annotation))
    return root
