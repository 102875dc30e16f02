"""A report's claims as a row of labels. The rules are radscribe's own, and neither CheXpert's nor CheXbert's."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from .claim_states import State
from .claims import Claims, read_report
from .finding_rules import CHEXPERT_LABELS, NO_FINDING
from .vocabulary import Vocabulary, vocabulary_of

STATE_CODES: dict[str, int] = {"present": 1, "absent": 0, "uncertain": -1}  # as in label tables
FINDINGS = CHEXPERT_LABELS
PATHOLOGIES = tuple(name for name in FINDINGS if name not in (NO_FINDING, "Support Devices"))


class Label(NamedTuple):
    """A finding's state, `None` if the report does not mention it, and the words that decided it."""

    state: State | None
    evidence: str = ""

    @property
    def is_stated(self) -> bool:
        """Present or uncertain."""
        return self.state in ("present", "uncertain")


def label_report(text: str, vocabulary: Vocabulary | None = None) -> dict[str, Label]:
    """Label a chest X-ray report with CheXpert's 14 observations, or with the `labels` of another vocabulary.

    "No Finding" is present when no disease of the vocabulary is present or uncertain; devices do not count.
    A text that is empty, or that the vocabulary cannot read, mentions nothing, not even that.
    """
    vocabulary = vocabulary or vocabulary_of()
    return labels_of(text, read_report(text, vocabulary), vocabulary, vocabulary.labels)


def labels_of(text: str, claims: Claims, vocabulary: Vocabulary, names: Iterable[str]) -> dict[str, Label]:
    """The labels of these findings, from a text and its claims."""
    found = {name: Label(claim.state, claim.evidence) for name, claim in claims.findings.items()}
    if claims.readable and re.search(r"\w", text) and not claims.stated.difference(vocabulary.devices):
        found[NO_FINDING] = Label("present")
    return {name: found.get(name, Label(None)) for name in names}
