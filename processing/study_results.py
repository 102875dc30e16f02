"""From what the model computed for a study to the result that a caller gets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .confidence import AlignedText
from .directives import remove_directives
from .safety import NOTICE, REFUSAL, UNVERIFIED, facet_warnings, finding_warnings


@dataclass
class Reading:
    """What holds for a study whichever of its texts is taken.

    Args:
        findings, states: The label head's probabilities, and which findings count as present under the caller's word.
        claims: As the model's `describe_claims` gives them.
        verified: Whether a caption says only its claims. `None` if the model has no such caption.
        warnings: About the images. `None` if safety is off.
    """

    findings: dict[str, float] = field(default_factory=dict)
    states: dict[str, bool] = field(default_factory=dict)
    claims: dict[str, dict[str, Any]] | None = None
    verified: bool | None = None
    warnings: list[str] | None = None
    refused: bool = False


def build_result(
    processor: Any, tokens: Sequence[int], reading: Reading, surprises: np.ndarray | None
) -> dict[str, Any]:
    """`tokens` follow the start token. With their `surprises`, the result has each sentence's confidence."""
    sections, safety = processor.decode_sections(tokens), reading.warnings is not None
    removed, warnings = [], list(reading.warnings or ())
    for name in sections if safety else ():
        sections[name], directives = ("", []) if reading.refused else remove_directives(sections[name])
        removed += directives
    text = REFUSAL if reading.refused else " ".join(filter(None, sections.values()))

    result: dict[str, Any] = {"generated_text": text, "findings": reading.findings}
    if processor.sections:
        result["sections"] = sections
    if reading.claims is not None:
        result["claims"] = {} if reading.refused else reading.claims
    if reading.verified is not None:
        result["verified"] = reading.verified and not reading.refused
    if surprises is not None:
        aligned = AlignedText(processor, tokens, surprises)
        result["sentences"] = [
            {"text": sentence, "confidence": aligned.confidence(start, start + len(sentence))}
            for sentence, start in ([] if reading.refused else aligned.sentences(safety))
        ]
    if reading.refused:
        result["refused"] = True
    elif safety:
        sides = {name: claim["side"] for name, claim in (reading.claims or {}).items() if "side" in claim}
        warnings += finding_warnings(text, reading.states, processor.get_vocabulary(), sides)
        if reading.verified is not None:
            warnings += [*facet_warnings(reading.claims or {}), *([] if reading.verified else [UNVERIFIED])]
    return result | ({"warnings": warnings, "removed": removed, "notice": NOTICE} if safety else {})
