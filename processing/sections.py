"""A report's two sections as one text for the decoder, and back."""

from collections.abc import Mapping

SECTIONS = ("findings", "impression")
SECTION_MARK = "<impression>"  # a special token of the tokenizer


def join_sections(sections: Mapping[str, str]) -> str:
    return f"{sections.get('findings', '')} {SECTION_MARK} {sections.get('impression', '')}"


def part_sections(text: str) -> dict[str, str]:
    """A text without the mark is all findings."""
    findings, _, impression = text.partition(SECTION_MARK)
    return {"findings": findings.strip(), "impression": " ".join(impression.replace(SECTION_MARK, " ").split())}
