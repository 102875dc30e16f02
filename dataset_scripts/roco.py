"""ROCO v1 (Pelka et al., 2018): the radiology figures of the official repository."""

from pathlib import Path

from .studies import SPLITS, Collection, index_images
from .tables import read_table, read_text, rows_by_id


def load_roco(folder: Path) -> Collection:
    """`folder` is the repository or its `data` folder. A figure's group is its article."""
    root = folder / "data" if (folder / "data").is_dir() else folder
    collection = Collection(folder)
    for split in SPLITS:
        part = root / split / "radiology"
        if split != "train" and not part.exists():
            continue
        captions = _read_captions(part / "captions.txt")
        licences = rows_by_id(read_table(part / "licences.txt", ["ROCO_ID", "PMC_ID", "CC"]), "ROCO_ID")
        files = index_images(part / "images")
        for figure_id, caption in captions.items():
            if figure_id not in licences:
                collection.dropped["no row in licences.txt"].append(figure_id)
                continue
            old_name = licences[figure_id]["PMC_ID"]  # images fetched before 2022: PMC123_figure.jpg
            image = files.get(figure_id) or files.get(Path(old_name).stem)
            article, licence = old_name.partition("_")[0], licences[figure_id]["CC"]
            collection.add(split, figure_id, [image] if image else [], ["figure"], caption, article, licence=licence)
    return collection


def _read_captions(path: Path) -> dict[str, str]:
    """Captions are not quoted and may hold quote marks, so this is no job for a CSV reader."""
    captions = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            figure_id, tab, caption = line.partition("\t")
            if not tab or figure_id in captions:
                raise ValueError(f"{path}, line {number}: expected a new id, a tab and a caption")
            captions[figure_id] = caption.strip()
    return captions
