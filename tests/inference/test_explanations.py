import base64
import io
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import SIZES, draw, report, tiny_model, tiny_recipe, write_csv
from labelled_data import draw_sided
from PIL import Image

import radscribe
from radscribe.app.pages import Column, heat_uris, html_page, png_sheet
from radscribe.cli import main
from radscribe.inference.explanations import word_maps
from radscribe.training.recipe import Recipe
from radscribe.training.running import train

# Each region sees its own part of the image alone.
PATCHES = {"model_type": "convnext", "num_stages": 1, "hidden_sizes": [16], "depths": [0], "patch_size": 8}
SHAPES = [(64, 64), (96, 64), (64, 112)]


def planted(number):
    """A noisy image of one of three shapes. Every other one has a bright square within the centre crop."""
    rng = np.random.default_rng(number)
    width, height = SHAPES[number % 3]
    pixels = rng.integers(20, 90, (height, width), dtype=np.uint8)
    x, y = rng.integers(2, 48, 2) + np.array([width - 64, height - 64]) // 2
    pixels[y : y + 14, x : x + 14] += np.uint8(160 * (number % 2))
    return Image.fromarray(pixels), [x, y, 14, 14]


@pytest.mark.slow
def test_the_maps_peak_lies_in_a_planted_findings_box(kind, tmp_path, capsys):
    studies, boxes = [["id", "images", "text", "split"]], [["image", "target", "x", "y", "width", "height"]]
    for number in range(270):
        image, box = planted(number)
        image.save(tmp_path / f"{number}.png")
        if number < 210:
            studies.append(
                [
                    number,
                    f"{number}.png",
                    "A nodule." if number % 2 else "Clear lungs.",
                    "val" if number >= 192 else "train",
                ]
            )
        elif number % 2:
            boxes.append([f"{number}.png", "Lung Lesion" if kind == "adcnet" else "nodule", *box])
    write_csv(tmp_path / "manifest.csv", studies)
    write_csv(tmp_path / "boxes.csv", boxes)
    settings = {"encoder_layers": 1, "finding_names": ["Lung Lesion"]} if kind == "adcnet" else {"num_image_tokens": 29}
    recipe = tiny_recipe(kind) | {"data": {"dataset": "manifest"}, "images": {"resize_to": 56, "crop_size": 56}}
    recipe["model"] |= {"config": SIZES | settings | {"vision_config": PATCHES, "region_grid": 7, "decoder_layers": 1}}
    recipe["training"] |= {"epochs": 5, "schedule": "cosine"}
    train(Recipe.model_validate(recipe), tmp_path, tmp_path / "run")

    assert main(["explain", str(tmp_path / "run"), "--boxes", str(tmp_path / "boxes.csv"), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["chance"] < 0.05 and scores["iou"] > 0.25
    for shape in range(3):
        assert np.mean([case["hit"] for case in scores["cases"][shape::3]]) >= 0.8


@pytest.mark.slow
def test_a_map_goes_back_through_the_crop(trained):
    pipe = radscribe.load_pipeline(trained["adcnet"])
    pipe.processor.image_processor.resize_mode, pipe.processor.image_processor.resize_to = "shortest_side", 40
    found = radscribe.explain(pipe, [draw(True, False).resize((400, 200)), draw(True, False)])
    assert found.crops[0] == (120, 20, 280, 180)
    regions = np.zeros((2, 2, 2))
    regions[0, 0, 1] = 1
    heat = found.heatmap(regions, view=0)
    rows, columns = np.nonzero(heat > 0.5)
    assert heat.shape == (200, 400) and (rows.min(), columns.max()) == (20, 279) and abs(columns.min() - 200) < 6
    assert not found.heatmap(regions, view=1).any()


def test_a_word_map_goes_back_through_the_pooling():
    model = tiny_model("swin_bart", region_grid=7, num_image_tokens=29, regional_attention="off")
    encoding = model.encoder(region_features=torch.randn(1, 49, model.encoder.tower.width))
    encoding.mask = torch.arange(29)[None] == 28  # the decoder can look at the last token only
    (regions,) = word_maps(model, encoding, torch.tensor([[1, 5]]))[0, 0]
    assert regions.flatten().tolist() == [0] * 47 + [0.5, 0.5]


@pytest.mark.slow
def test_an_explanation_has_the_pipelines_text_in_parts(kind, trained):
    found = radscribe.explain(radscribe.load_pipeline(trained[kind]), draw(True, False, seed=999))
    assert found.text == report(True, False) == " ".join(sentence.text for sentence in found.sentences)
    assert [word.text for word in found.sentences[0].words] == ["The", "heart", "is", "enlarged."]
    assert all(0.5 < each.confidence <= 1 and each.map.sum() == pytest.approx(1, abs=1e-4) for each in found.sentences)
    assert found.flagged == (["Cardiomegaly"] if kind == "adcnet" else [])
    assert (found.regional_weights is None) == bool(found.finding_maps) == (kind == "adcnet")


@pytest.mark.slow
def test_the_page_is_self_contained_and_shows_names_as_text(trained, tmp_path):
    draw(True, True).save(image := tmp_path / "<img src=x onerror=alert(1)>.png")
    command = ["explain", str(trained["adcnet"]), str(image), "--beside", str(trained["swin_bart"]), "--output"]
    assert main([*command, str(tmp_path / "page.html")]) == 0 and main([*command, str(tmp_path / "sheet.png")]) == 0
    page = (tmp_path / "page.html").read_text()
    assert page.count("<section>") == 2 and "For research only" in page and "regional weights" in page
    assert "&lt;img src=x" in page and "<img src=x" not in page
    assert page.count(' src="') == page.count(' src="data:image/')
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.width > 1000
    assert main([*command, str(image)]) == 1


@pytest.mark.parametrize(("box", "message"), [("0.1,0.1,0.5,0.5", "must be pixels"), ("20,0,40,9", "leaves the image")])
@pytest.mark.slow
def test_a_wrong_box_is_named(trained, tmp_path, capsys, box, message):
    draw(True, True).save(tmp_path / "a.png")
    (tmp_path / "boxes.csv").write_text(f"image,target,x,y,width,height\na.png,heart,{box}\n")
    assert main(["explain", str(trained["adcnet"]), "--boxes", str(tmp_path / "boxes.csv")]) == 1
    assert "boxes.csv, line 2" in (printed := capsys.readouterr().err) and message in printed


def outlined(image):
    """The left, top, right and bottom of what has the outline's colour, in shares of the image."""
    rows, columns = (np.asarray(image.convert("RGB")) == (0x22, 0xD3, 0xEE)).all(2).nonzero()
    edges = [columns.min(), rows.min(), columns.max(), rows.max()] if len(rows) else []
    return [edge / (side - 1) for edge, side in zip(edges, image.size * 2, strict=False)]


@pytest.mark.slow
def test_a_flagged_findings_box_is_outlined_on_its_own_view(claims_home):
    found = radscribe.explain(radscribe.load_pipeline(claims_home / "model"), [draw_sided(True, None, seed=1000)] * 2)
    sentence = next(each for each in found.sentences if each.findings == ("Cardiomegaly",))
    box = {"view": 1, "x": 0.375, "y": 0.25, "width": 0.25, "height": 0.5}
    claims = {name: {"box": box} for name in found.findings}
    wide = {"images": [Image.new("L", (400, 200))] * 2, "crops": [(100, 0, 300, 200)] * 2}
    found = replace(found, **wide, details={"claims": claims})

    def layers(*findings):
        uris = heat_uris(found, sentence.map, findings)
        return [outlined(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))) for uri in uris]

    assert layers("Cardiomegaly") == [[], pytest.approx([0.25, 0.25, 0.75, 0.75], abs=0.01)]
    assert layers("Pneumothorax") == [[], []] and found.boxes(["Cardiomegaly"], 1) == [(0.375, 0.25, 0.625, 0.75)]
    column = Column("model", found, ["a", "b"], dict.fromkeys(found.findings, 0.5))
    assert heat_uris(found, sentence.map, sentence.findings)[1] in html_page([[column]])
    assert outlined(png_sheet([[column]]))
    assert not outlined(png_sheet([[replace(column, explanation=replace(found, details={}))]]))
