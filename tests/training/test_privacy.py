"""No person's name, number or date, and no local path, enters a model or what is published with it."""

import json
import re
from pathlib import Path

import pytest
from helpers import CASES, DINO, draw, epochs_of, report, tiny_recipe, write_csv
from transformers import AutoConfig, AutoModel

import radscribe
from radscribe.cli import main
from radscribe.dataset_scripts import Study
from radscribe.training.assembly import assemble
from radscribe.training.plan import resolve
from radscribe.training.recipe import Recipe
from radscribe.training.recipe_files import load_recipe
from radscribe.training.targets.privacy import names_in, without_identifiers

CLEAR = "The lungs are clear."


@pytest.mark.parametrize(
    "added",
    [
        "Signed by Dr. Okonkwo.",
        "Electronically signed by: Jane Q. Okonkwo, M.D. on 03/14/2021 10:32 AM",
        "This report was dictated by J. Okonkwo and transcribed by AB.",
        "Reported by Anna van der Berg FRCR, GMC 7654321.",
        "Findings were discussed with Dr. Lee at 14:35 on March 3, 2021.",
        "Results called to Mary O'Brien, RN.",
        "Radiologist: Okonkwo, Jane",
        "\nJane Okonkwo, MD",
        "\nJane Okonkwo",
        "J. Okonkwo",
        "Dr. Will He, Consultant Radiologist, St Elsewhere.",
        "Signed Dr Le",
        "**Signed by:** Dr Lee",
        "AB-1234-5678",
        "Report by Dr.Lee",
        "Dictated by:\nJane Okonkwo\nDr de la Cruz",
        "Prof. Dr. med. M\u00fcller-L\u00fcdenscheidt.",
        "MRN: 00482913. DOB 1 Jan 1950.",
        "(317) 555-0142, jane.okonkwo@example.org",
    ],
)
def test_a_signature_or_a_note_of_who_was_told_goes_whole(added):
    assert without_identifiers(f"{CLEAR} {added}") == CLEAR


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("Patient: SMITH, John MRN 4829135 The lungs are clear.", CLEAR),
        ("Name: Ann Lee\nAccession: CR-21-0048\nThe lungs are clear.", CLEAR),
        ("The lungs are clear signed by Dr Lee", CLEAR),
        ("THE LUNGS ARE CLEAR. DISCUSSED WITH DR. LEE. SIGNED BY ANN LEE.", "THE LUNGS ARE CLEAR."),
        ("the lungs are clear. mr. lee was informed.", "the lungs are clear."),
        ("Reported by Dr Lee: The lungs are clear.", CLEAR),
        ("CT of the liver (Dr Lee, Department of Surgery).", "CT of the liver (XXXX, Department of Surgery)."),
        ("Mrs Okonkwo has a left effusion.", "XXXX has a left effusion."),
        ("A pneumothorax was discussed with Dr. A. Lee.", "A pneumothorax was discussed with XXXX."),
        ("Cardiomegaly, unchanged since 2019-03-14. No effusion.", "Cardiomegaly, unchanged. No effusion."),
        ("Nodule as on the CT of 3rd March 2020.", "Nodule as on the CT."),
        ("Effusion, larger than 14.03.2021.", "Effusion, larger than XXXX."),
        ("Cough in Mr. Lee, record 48291357, since 2019", "Cough in XXXX, record XXXX"),
        ("CT of the liver, courtesy of Dr Lee.", "CT of the liver, courtesy of XXXX."),
    ],
)
def test_the_rest_of_a_sentence_stays(text, left):
    assert without_identifiers(text) == left


@pytest.mark.parametrize(
    "text",
    [
        "MR angiography shows MS plaques. T2-weighted MR. The TR is 2000 ms. The rest is normal.",
        "A 120x100x80 mm mass at T10/11, with 500-1000 ml of fluid, 15000 Hz, a ratio of 0.52345, and 3.5 cm.",
        "Opacities 3 may represent Kerley B lines, or a Bochdalek hernia, confirmed by CT.",
        "A mass, verified by biopsy, as reported by the patient.\nNormal Chest",
        "Patient: supine, 54 years old. DR chest. Swan-Ganz catheter in place.",
        "Fractures of ribs 4, 5 and 6. Follow-up in 6-12 months. MD-CT of the chest.",
    ],
)
def test_a_text_without_identifiers_stays_as_it_is(text):
    assert without_identifiers(text) == text


def test_a_name_that_has_a_title_somewhere_goes_everywhere_unless_it_is_a_word():
    texts = ["Signed by Dr Jane Okonkwo and Dr White.", "Effusion, as Okonkwo noted. White out.", "A white line."]
    assert without_identifiers(texts[1], names_in(texts)) == "Effusion, as XXXX noted. White out."


@pytest.mark.parametrize("tokenizer", ["words", "subwords"])
def test_a_word_of_too_few_patients_enters_no_vocabulary(tokenizer):
    studies = [Study(f"a{n}", text="A mass in Zybulski.", group="ab"[n % 2]) for n in range(20)]
    studies += [Study(name, text="A mass in Doppler.") for name in "cde"]
    recipe = tiny_recipe("swin_bart")
    recipe["text"]["tokenizer"] = tokenizer
    _, processor = assemble(resolve(Recipe.model_validate(recipe)), studies)
    learned = " ".join([*processor.tokenizer.get_vocab(), *processor.casing]).lower()
    assert "doppler" in learned and not re.search("zy|yb|bu|ul|ls|sk|ki", learned)


def test_a_heading_of_too_few_patients_is_not_learned_though_its_words_are():
    studies = [Study(name, text="LUNGS: The diaphragm rose. The lung is white.") for name in "abc"]
    studies += [Study(name, text="Rose White: The lung is white.", group="d") for name in "de"]
    _, processor = assemble(resolve(Recipe.model_validate(tiny_recipe("adcnet"))), studies)
    assert processor.casing == {"lungs:": "LUNGS:"}


def write_private_reports(folder):
    """One radiologist signs them all. One patient has many studies, whose reports name him without a title."""
    folder.mkdir()
    rows = [["id", "image", "patient", "text", "indication", "split"]]
    for number in range(40):
        draw(*CASES[number % 4], seed=number).save(folder / f"{number}.png")
        text = report(*CASES[number % 4]) + (" The spine of Zybulski is as in Quillfeather." if number < 8 else "")
        text += " Discussed with Dr. Vantongeren on 14/03/2021, pager 55501234. Signed by Ngozi Okonkwo, MD."
        indication = "Cough, referred by Prof Abernathy, MRN 99887766, 3 September 2020"
        split = "train" if number < 32 else "val"
        rows.append([number, f"{number}.png", f"p{max(number, 7)}", text, indication, split])
    write_csv(folder / "manifest.csv", rows)
    write_csv(
        folder / "labels.csv",
        [["id", "Cardiomegaly", "Pleural Effusion"], *([n, n % 2, n // 2 % 2] for n in range(40))],
    )
    return folder


@pytest.mark.slow
def test_nothing_private_is_in_any_uploaded_byte(hub, trained, tmp_path):
    data = write_private_reports(tmp_path / "ward-seven")
    AutoModel.from_config(AutoConfig.for_model(**DINO)).save_pretrained(data / "tower")
    recipe = tiny_recipe("adcnet") | {"data": {"dataset": "manifest", "labels": data / "labels.csv"}}
    recipe["model"] |= {"tower": str(data / "tower")}
    recipe["model"]["config"] |= {"use_context": True}
    del recipe["model"]["config"]["vision_config"]
    recipe["text"] |= {"tokenizer": "subwords", "max_tokens": 64}
    recipe["training"]["epochs"] = 1
    radscribe.train(Recipe.model_validate(recipe), data, "new")
    assert main(["publish", "./new", "me/new"]) == 0
    tuning = [f"--start_from={trained['adcnet']}", f"--data_dir={data}", "--use_context", "--max_steps=1"]
    assert main(["train", *tuning, "--output_dir=tuned", "--push_to_hub=me/tuned"]) == 0

    private = ["zybulski", "quillfeather", "vantongeren", "ngozi", "okonkwo", "abernathy", "55501234", "99887766"]
    private += ["14/03", "ward-seven", str(tmp_path.parent).lower()]
    for name in ("new", "tuned"):
        files = hub.repos[f"me/{name}"]["files"]
        assert {"tokenizer.json", "processor_config.json", "recipe.yaml", "training.json"} <= files.keys()
        local = {file.name: file.read_bytes() for file in Path(name).iterdir() if file.is_file()}
        for file, content in (*files.items(), *local.items()):
            assert not [word for word in private if word.encode() in content.lower()], file
        words = " ".join(json.loads(files["tokenizer.json"])["model"]["vocab"]).lower()
        assert "cough" in words and not re.search("signed|septem|2021|2020|spine", words)

    # The run's own recipe still finds its files.
    assert load_recipe("new/recipe.yaml") == Recipe.model_validate(recipe)
    assert radscribe.train("new/recipe.yaml", data, "new", resume=True, epochs=2) and len(epochs_of(Path("new"))) == 2
