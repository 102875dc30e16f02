"""What a model folder holds, and writing one so that a failure never leaves half of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import radscribe.modeling
import radscribe.processing
from radscribe.modeling.familiarity import FAMILIARITY_FILE

CARD_FILE = "README.md"
RECIPE_FILE = "recipe.yaml"
RUN_FILE = "training.json"
EVALUATIONS_FILE = "evaluations.json"
SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)

_STAGING = ".staging"
_ENDPOINT = Path(__file__).with_name("handler.py")
_REQUIREMENTS = (
    "transformers>=5.27,<6\ntorch>=2.9\ntorchvision\ntimm>=1.0.32\npillow>=11\npydicom>=3\npylibjpeg[all]>=2\n"
)


def model_files(folder: Path) -> list[Path]:
    """The files that make up the model. Nothing else in a folder is ever uploaded."""
    packages = (Path(package.__file__ or "").parent for package in (radscribe.modeling, radscribe.processing))
    code = [file.name for package in packages for file in package.glob("[!_]*.py")]
    names = [*SETTINGS_FILES, *code, "handler.py", "requirements.txt", CARD_FILE, RECIPE_FILE, RUN_FILE]
    names += [EVALUATIONS_FILE, FAMILIARITY_FILE, "model.safetensors", "model.safetensors.index.json"]
    return [*(folder / name for name in names if (folder / name).is_file()), *folder.glob("model-*-of-*.safetensors")]


def add_endpoint_files(folder: Path) -> None:
    shutil.copyfile(_ENDPOINT, folder / "handler.py")
    (folder / "requirements.txt").write_text(_REQUIREMENTS, encoding="utf-8")


def is_unused(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and all(entry.name == _STAGING for entry in folder.iterdir()))


def require_unused(folder: Path) -> None:
    if not is_unused(folder):
        raise FileExistsError(f"{folder}: already in use; choose a new or empty folder")


@contextmanager
def writing(place: Path) -> Iterator[None]:
    """Name the place when a write fails. On a full disk, safetensors and tokenizers raise types of their own."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or "os error" in str(error):
            raise OSError(f"{place}: cannot write: {getattr(error, 'strerror', None) or error}") from error
        raise


def flush(*files: Path) -> None:
    """Wait until the files are on the disk, so that a power cut cannot leave a name without its content."""
    for file in files:
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Give a scratch folder, whose files replace those in `folder` once all of them are written."""
    scratch = folder / _STAGING
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with writing(folder):
            scratch.mkdir(parents=True)
            yield scratch
            flush(*scratch.iterdir())
        # `training.json` says which model the folder holds, so it goes last.
        for file in sorted(scratch.iterdir(), key=lambda file: file.name == RUN_FILE):
            file.replace(folder / file.name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
