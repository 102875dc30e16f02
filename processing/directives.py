"""Takes out of a text what tells anyone what to do. Descriptions stay, also of treatment that has been given."""

import re

from .prose import split_sentences

_CARE = (
    r"(?:treat\w*|therap\w+|antibiotic\w*|diure\w+|steroids?|anticoagul\w+|medication\w*|drugs?|dos(?:e|es|age)"
    r"|\d+ ?mg|surgery|surgical|operation|resection|excision|biopsy|drain\w*|\w+centesis|\w+ectomy|\w+ostomy"
    r"|intubation|extubation|chemo\w+|radiotherapy|oxygen|admission|referral|consult\w*|follow-? ?up|work-?up"
    r"|reposition\w*|retraction|removal|withdrawal|advancement|placement|insertion|replacement|repair|fixation"
    r"|intervention|management|decompression|tubes?|catheters?|lines?|ct|mri|imaging|radiographs?|evaluation"
    r"|correlation|\w+(?:cillin|mycin|semide|parin|oxacin))"
)
_ACTS = (
    r"(?:start|stop|give|take|begin|initiate|continue|discontinue|withdraw|retract|pull|advance|remove|replace|place"
    r"|insert|reposition|drain|resect|perform|obtain|schedule|increase|reduce|consider|suggest)"
)
_DONE = (
    r"(?:treated|started|stopped|given|administered|prescribed|considered for|withdrawn|retracted|pulled|advanced"
    r"|removed|replaced|placed|inserted|repositioned|drained|resected|performed|obtained|repeated|referred|admitted"
    r"|intubated|biopsied|followed|monitored|operated|initiated|discontinued|continued|evaluated)"
)
_AFTER_A_NOUN = r"(?:in|of|is|are|ends?|tip|projects?|seen)"
_MUST = r"(?:should|must|ought to|needs? to|ha(?:s|ve) to)"
_CALLED_FOR = r"(?:indicated(?! by| with| in)|warranted|required|needed|necessary|suggested(?! by))"
_PAST = re.compile(r"\b(?:was|were|had been|status post|s/p|underwent|as recommended)\b", re.IGNORECASE)
_DIRECTIVE = re.compile(
    "|".join(
        [
            r"\b(?:recommend|advis)(?:s|e|es|ed|able|ations?)?\b",
            r"^(?:please )?(?:treat|administer|prescribe|refer|admit|intubate|extubate|consult|follow up with)\b",
            rf"^(?:please |we |i |would )*{_ACTS}\b(?! {_AFTER_A_NOUN}\b).*\b{_CARE}\b",
            rf"\b{_MUST} (?:\w+ly |not )?(?:be (?:\w+ly )?{_DONE}|{_ACTS}|undergo|receive)\b",
            rf"\b(?:could|may|can) be (?:\w+ly )?{_DONE}\b",
            rf"\b(?:requires?|needs?|warrants?|would benefit from|may benefit from)\b.*\b{_CARE}\b",
            rf"\b{_CARE}\b.*\b(?:is|are|be) (?:\w+ly |not )?{_CALLED_FOR}",
            rf"\b{_CARE}\b.*\b(?:should|may|could|can) be considered\b",
        ]
    ),
    re.IGNORECASE,
)
_CLAUSE_START = re.compile(
    r"(?<=[,;:]) |(?<!for)(?<!and)(?<!\bwe) "
    r"(?=(?:for which|which|so|therefore|recommend|and (?:should|must|needs?|requires?|recommend))\b)",
    re.IGNORECASE,
)
_LINK = re.compile(r"^(?:and|so|therefore|for which|which),? ", re.IGNORECASE)


def remove_directives(text: str) -> tuple[str, list[str]]:
    """The text without its directives, and those. What a sentence says before its directive stays."""
    kept, removed = [], []
    for sentence in split_sentences(text):
        starts = [0, *(match.end() for match in _CLAUSE_START.finditer(sentence))]
        clauses = (sentence[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True))
        first = next((start for start, clause in zip(starts, clauses, strict=True) if _is_directive(clause)), None)
        if first is None:
            kept.append(sentence)
            continue
        description = sentence[:first].rstrip(" ,;:")
        if not description or re.fullmatch(r"(?:if|when|as|given|we|i)\b[^,;]*", description, re.IGNORECASE):
            removed.append(sentence)
        else:
            kept.append(f"{description}.")
            removed.append(sentence[first:])
    return " ".join(kept) if removed else text, removed


def _is_directive(clause: str) -> bool:
    found = _DIRECTIVE.search(_LINK.sub("", clause := clause.strip()))
    past = _PAST.search(_LINK.sub("", clause))
    return found is not None and (past is None or past.start() >= found.end())
