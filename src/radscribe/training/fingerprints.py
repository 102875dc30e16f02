"""Whether a checkpoint was trained on a run's data, also if the first release hashed that in its own way."""

import logging
from dataclasses import replace

from radscribe.dataset_scripts.sources import DataSource
from radscribe.dataset_scripts.study import Study
from radscribe.processing.processing_radscribe import RadscribeProcessor
from radscribe.processing.reader import STATE_CODES, label_report

from .checkpoints import Checkpoint
from .plan import Plan
from .sources import data_fingerprint, read_splits, with_whole_texts
from .targets.tokenizers import frequent_words, learned_words

_FIRST_LABELLER_FILE = "finding_labeller.py"  # only the first release's checkpoints hold it

logger = logging.getLogger(__name__)


def check_same_data(
    checkpoint: Checkpoint, fingerprint: str, plan: Plan, data_dir: DataSource, processor: RadscribeProcessor
) -> None:
    if checkpoint.progress.data_fingerprint == fingerprint:
        return
    is_first_release = (checkpoint.folder / _FIRST_LABELLER_FILE).is_file()
    if not (is_first_release and _is_first_releases_data(checkpoint, plan, data_dir, processor)):
        raise ValueError(
            f"{checkpoint.folder}: the studies, texts or labels have changed since; --start_from takes new data"
        )


def _is_first_releases_data(
    checkpoint: Checkpoint, plan: Plan, data_dir: DataSource, processor: RadscribeProcessor
) -> bool:
    """Whether the first release wrote the checkpoint for these studies. Its hash included its labeller's labels.

    Today's rules give that hash only if they read every report alike. Where they do not, the checkpoint's tokenizer
    stands in for it: that lists the training texts' words in the order of their counts.
    """
    as_read = with_whole_texts(plan, read_splits(plan.recipe.data, data_dir))
    studies = [*as_read.training, *as_read.validation]
    used_labeller = plan.findings and not all(study.labels for study in studies)
    if not used_labeller:
        return False
    if data_fingerprint(list(map(_labelled, studies)), plan.findings) == checkpoint.progress.data_fingerprint:
        return True
    if not plan.base:  # a fine-tuned model's words are in another text's order
        texts = (processor.clean_text(study.text) for study in as_read.training)
        if learned_words(processor.tokenizer) != frequent_words(texts, plan.recipe.text.min_count):
            return False
    logger.warning(
        "%s was trained on labels from earlier rules, so its data cannot be checked in full. From here on the labels "
        "come from today's rules",
        checkpoint.folder,
    )
    return True


def _labelled(study: Study) -> Study:
    if study.labels:
        return study
    labels = label_report(study.text)
    return replace(study, labels={name: STATE_CODES.get(label.state or "") for name, label in labels.items()})
