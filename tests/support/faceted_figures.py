"""Drawn figures whose modality and plane can be seen, and a tiny captioner that learns them."""

from helpers import draw, tiny_recipe, write_csv

FACETS = {"plane": ["axial", "coronal"], "modality": ["CT", "MRI"], "region": ["chest", "head and neck"]}


def write_figures(folder):
    """A disc makes it a CT, and a bright corner makes it axial. Nothing shows the region.

    The head goes by several words, so that a full caption's likeliest word is never a tie that rounding decides.
    """
    folder.mkdir(parents=True)
    rows = [["image", "caption", "split"]]
    for number in range(160):
        disc, corner, chest = (bool(number >> bit & 1) for bit in range(3))
        draw(disc, corner, number).save(folder / f"{number}.png")
        place = "chest" if chest else ("brain", "head", "neck")[number // 8 % 3]
        start = f"{'Axial' if corner else 'Coronal'} {'CT' if disc else 'MRI'} of the {place}"
        rows.append([f"{number}.png", f"{start} showing a mass on the left.", "train" if number < 144 else "val"])
    write_csv(folder / "manifest.csv", rows)


def recipe(**training):
    entries = tiny_recipe("swin_bart")
    entries["model"]["config"] |= {"claims": True, "detail": "verified", "facets": FACETS, "facet_grid": 2}
    entries["data"] = {"dataset": "manifest", "weight": 12}
    entries["text"]["plain_wording"] = True
    entries["training"] |= {"batch_size": 16, "schedule": "cosine", "warmup_steps": 20, "max_grad_norm": 1.0} | training
    return entries
