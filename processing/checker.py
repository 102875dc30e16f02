"""The checker: holds each sentence of anyone's text against what a model's heads claim of the image.

It gives verdicts (`check_report`, `check_caption`), and it mends a text until every sentence is supported
(`verify_report`, `verify_caption`). It needs no model, only the text and the claims of a result.
"""

import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .lexicon import FACET_WORDING, FINER_FACETS, MORE_MODALITIES, whole_words
from .reader import Claim, Claims, named_facets, read_caption, read_report, read_statements
from .text import HEADING, split_sentences, split_words
from .vocabulary import Vocabulary

Verdict = Literal["supported", "not_assessed", "doubtful", "contradicted"]
VERDICTS: tuple[Verdict, ...] = ("supported", "not_assessed", "doubtful", "contradicted")  # a sentence gets its worst
# It stands in a section of which nothing is left, so that silence is not taken for a normal study.
NOTHING_RULED_OUT = "Anything not named here is not ruled out."

MOST_IN_AN_IMPRESSION = 3

# No head looks at these, so a sentence that names one says more than the reader reports.
UNMEASURED = re.compile(
    r"trache(?!ost)|adenopathy|lymph|\bhil(?:a|um)\b|hilar (?:contour|structure|region)|abdom|peritone|soft[ -]tissue"
    r"|free (?:\w+ )?(?:air|gas)|pneumomediastin|subcutaneous|foreign bod|tubercul|\bairways?\b|pericardi",
    re.IGNORECASE,
)
# A decoder has begun one sentence and ended another, as in "Heart size and pulmonary edema."
_LOOSE_SUBJECT = re.compile(r"(?:the )?(?:heart|heart size|lungs)(?: and|:) (?!.*\b(?:is|are|may|appears?)\b)", re.I)


@dataclass(frozen=True)
class Evidence:
    """What a label head made of one study.

    Args:
        claims: As in a result: each finding's `certainty`, `side` and `zone`, whether the head can see it
            (`assessed`), and whether the caller set it (`given`).
        rule_outs: For each finding and broad statement that has a bound on false denials for this study, whether it
            is ruled out. One that is missing can neither be denied nor be said to be wrongly denied.
    """

    claims: Mapping[str, Mapping[str, Any]]
    rule_outs: Mapping[str, bool] = field(default_factory=dict)

    def certainty(self, name: str) -> str | None:
        """`None` for a finding that the head does not know, or cannot see."""
        claim = self.claims.get(name)
        is_assessed = claim is not None and (claim.get("assessed", True) or claim.get("given"))
        return claim["certainty"] if claim and is_assessed else None

    def is_given(self, name: str) -> bool:
        return bool(self.claims.get(name, {}).get("given"))

    def is_flagged(self, name: str) -> bool:
        return self.certainty(name) in ("possible", "likely")

    def is_ruled_out(self, name: str) -> bool:
        return self.rule_outs.get(name, False) and not self.is_flagged(name)

    @functools.cached_property
    def likely(self) -> list[str]:
        return [name for name in self.claims if self.certainty(name) == "likely"]

    @property
    def not_ruled_out(self) -> list[str]:
        """The findings that the head neither flags nor rules out."""
        return [name for name in self.claims if not self.is_flagged(name) and not self.is_ruled_out(name)]


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str = ""


def check_report(text: str, evidence: Evidence, vocabulary: Vocabulary) -> dict[str, Any]:
    """The `sentences` of a report in any layout, with their verdicts, and the likely findings that are `omitted`.

    Each sentence has its `text`, `verdict` and `reason`, and its `start` and `end` in the report.
    """
    sentences, stated = [], set[str]()
    for statement in read_statements(text, vocabulary):
        judgement = _judge(statement.text, statement.claims, evidence, vocabulary)
        sentences.append(
            {"text": statement.text, **judgement._asdict(), "start": statement.start, "end": statement.end}
        )
        stated |= statement.claims.stated
    stated |= {name for sentence, name in _unworded(evidence, vocabulary).items() if sentence in text}
    return {"sentences": sentences, "omitted": [name for name in evidence.likely if name not in stated]}


def _judge(sentence: str, claims: Claims, evidence: Evidence, vocabulary: Vocabulary) -> Judgement:
    if sentence == NOTHING_RULED_OUT:
        return Judgement("supported")
    if (name := _unworded(evidence, vocabulary).get(sentence)) is not None:
        return _judge_statement(name, Claim("present"), evidence)
    if not claims.readable:
        return Judgement("not_assessed", "The vocabulary cannot read this.")

    # A finding's own name can state a wider one too, as a tube is also a support device.
    flagged = [name for name in claims.stated if evidence.is_flagged(name)]
    implied = {wider for name in flagged for wider in implied_by(name, vocabulary)}
    judgements = [
        _judge_statement(name, claim, evidence) if claim.is_stated else _judge_denial(name, evidence)
        for name, claim in claims.findings.items()
        if not (claim.is_stated and name in implied)
    ]
    judgements += [_judge_broad(name, group, evidence) for name, group in claims.broad.items()]
    if unmeasured := UNMEASURED.search(part_heading(sentence, vocabulary)[1]):
        judgements.append(Judgement("not_assessed", f"The model does not look at this: {_word_at(unmeasured)}."))
    return _worst(judgements or [Judgement("not_assessed", "This names no finding that the model knows.")])


def _judge_statement(name: str, claim: Claim, evidence: Evidence) -> Judgement:
    if evidence.is_ruled_out(name):
        reason = f"{name} is given as absent." if evidence.is_given(name) else f"The model rules out {name}."
        return Judgement("contradicted", reason)
    if evidence.certainty(name) is None:
        return Judgement("not_assessed", f"The model cannot see {name}.")
    if not evidence.is_flagged(name):
        return Judgement("doubtful", f"The model does not flag {name}.")
    side = evidence.claims[name].get("side")
    if claim.side and side and claim.side != side:
        return Judgement("doubtful", f"The model has {name} as {side}, not {claim.side}.")
    zone = evidence.claims[name].get("zone")
    if claim.zone and zone and claim.zone != zone:
        return Judgement("doubtful", f"The model has {name} in the {zone} zone, not the {claim.zone}.")
    if claim.side and not side:
        return Judgement("supported", f"The side of {name} is not checked.")
    return Judgement("supported")


def _judge_denial(name: str, evidence: Evidence) -> Judgement:
    if evidence.is_given(name) and evidence.is_flagged(name):
        return Judgement("contradicted", f"{name} is given as present.")
    if evidence.certainty(name) == "likely":
        return Judgement("contradicted", f"The model finds {name} likely.")
    if evidence.is_ruled_out(name):
        return Judgement("supported")
    if evidence.is_flagged(name) or name in evidence.rule_outs:
        return Judgement("doubtful", f"The model cannot rule out {name} in this study.")
    return Judgement("not_assessed", f"The model has no bound on false denials of {name} for this study.")


def _judge_broad(name: str, group: Collection[str], evidence: Evidence) -> Judgement:
    """A broad statement has a bound of its own. Without one it is as good as the denial of each of its findings."""
    if name not in evidence.rule_outs:
        members = [_judge_denial(finding, evidence) for finding in sorted(group)]
        if members and (worst := _worst(members)).verdict != "not_assessed":
            return worst
        return Judgement("not_assessed", f"The model has no bound on false denials for {name}.")
    if flagged := [_judge_denial(finding, evidence) for finding in sorted(group) if evidence.is_flagged(finding)]:
        return _worst(flagged)
    if evidence.rule_outs[name]:
        return Judgement("supported")
    return Judgement("doubtful", f"The model cannot confirm {name} in this study.")


def _worst(judgements: Iterable[Judgement]) -> Judgement:
    judgements = list(judgements)
    verdict = max((each.verdict for each in judgements), key=VERDICTS.index)
    reasons = dict.fromkeys(each.reason for each in judgements if each.verdict == verdict and each.reason)
    return Judgement(verdict, " ".join(reasons))


def _word_at(match: re.Match[str]) -> str:
    before, after = match.string[: match.start()], match.string[match.end() :]
    return (re.split(r"\W", before)[-1] + match[0] + re.split(r"\W", after)[0]).lower()


def part_heading(statement: str, vocabulary: Vocabulary) -> tuple[str, str]:
    """Its heading, such as "LUNGS:", and the rest. In "Pneumothorax: none" the finding is no heading."""
    found = HEADING.match(statement)
    if found is None or read_report(f"{found[1][:-1]}.", vocabulary).findings:
        return "", statement
    return found[1], statement[found.end() :]


def verify_report(
    sections: Mapping[str, str], evidence: Evidence, vocabulary: Vocabulary
) -> tuple[dict[str, str], list[dict[str, str]]]:
    """A report's sections with only supported sentences and no likely finding left out, and what was changed.

    Each change has its `section`, the sentence that was `removed`, what was `added`, and the `reason`.
    """
    verified: dict[str, str] = {}
    changes = []
    for section, text in sections.items():
        kept, mended = _mended(text, evidence, vocabulary, is_brief=section == "impression")
        changes += [{"section": section, **change} for change in mended]

        wanted = evidence.likely
        if verified:  # An impression need not repeat every finding. One that has lost everything gives the likeliest.
            above = _stated(" ".join(verified.values()), vocabulary) if text and not kept else frozenset()
            wanted = sorted(above & evidence.claims.keys(), key=lambda name: _rank(name, evidence))
            wanted = wanted[:MOST_IN_AN_IMPRESSION]
        sentences = (_sentence_for(name, evidence, vocabulary, is_brief=bool(verified)) for name in wanted)
        omitted = _new(sentences, kept, vocabulary)
        if not (kept or omitted) and (text or not verified):
            omitted = [NOTHING_RULED_OUT]
        reason = "Nothing in this section is supported." if omitted == [NOTHING_RULED_OUT] else "This was left out."
        changes += [{"section": section, "removed": "", "added": each, "reason": reason} for each in omitted]
        verified[section] = " ".join([*omitted, *kept])
    return verified, changes


def _rank(name: str, evidence: Evidence) -> tuple[bool, float, str]:
    return name not in evidence.likely, -evidence.claims[name].get("probability", 0.0), name


def _mended(
    text: str, evidence: Evidence, vocabulary: Vocabulary, is_brief: bool
) -> tuple[list[str], list[dict[str, str]]]:
    """A section's supported sentences, and the changes. A heading stays as long as anything under it does."""
    kept: list[str] = []
    changes, waiting, seen = [], "", set[str]()
    flagged = filter(evidence.is_flagged, _stated(text, vocabulary))
    implied = frozenset().union(*(implied_by(name, vocabulary) for name in flagged))
    for statement in read_statements(text, vocabulary):
        heading, rest = part_heading(statement.text, vocabulary)
        waiting, stated = heading or waiting, statement.claims.stated
        reason = _fault(statement.text, statement.claims, evidence, vocabulary)
        if reason := reason or _lacks_own_sentence(rest, statement.claims, evidence, vocabulary):
            added = _new(_supported_parts(statement.claims, evidence, vocabulary, is_brief), kept, vocabulary)
            changes.append({"removed": statement.text, "added": " ".join(added), "reason": reason})
        elif rest in seen or (stated and stated <= implied):  # as "a support device" beside "a tube"
            added = []
            changes.append({"removed": statement.text, "added": "", "reason": "Another sentence says this."})
        else:
            added = [rest]
        seen.update(added)
        if added and waiting:
            added[0], waiting = f"{waiting} {added[0]}", ""
        kept += added
    return kept, changes


def _lacks_own_sentence(sentence: str, claims: Claims, evidence: Evidence, vocabulary: Vocabulary) -> str:
    """A vocabulary's own sentence for a finding takes the place of the decoder's."""
    for name, claim in claims.findings.items():
        own = vocabulary.sentences.get(name, {})
        if claim.is_stated and "present" in own:
            wanted = _sentence_for(name, evidence, vocabulary, is_brief=False)
        elif not claim.is_stated and "absent" in own:
            wanted = own["absent"]
        else:
            continue
        if sentence != wanted:
            return f"The vocabulary has its own sentence for {name}."
    return ""


def _fault(sentence: str, claims: Claims, evidence: Evidence, vocabulary: Vocabulary) -> str:
    """Why a verified text cannot hold this sentence, which may be supported and yet say more than the head does."""
    judgement = _judge(sentence, claims, evidence, vocabulary)
    if judgement.reason:
        return judgement.reason
    if claims.comparison or claims.measurement:
        return "The model neither compares nor measures."
    if claims.denied and has_grade(sentence, vocabulary):
        return "The model rules out a finding of any size, or none."
    if claims.stated and _LOOSE_SUBJECT.match(part_heading(sentence, vocabulary)[1]):
        return "This is not a whole sentence."
    for name in claims.stated:
        claim = claims.findings[name]
        if claim.grade:
            return f"The grade of {name} is not checked."
        if claim.zone and claim.zone != evidence.claims.get(name, {}).get("zone"):
            return f"The zone of {name} is not checked."
        certainty = None if _is_implied(name, claims, vocabulary) else evidence.certainty(name)
        if claim.state == "present" and certainty == "possible":
            return f"The model finds {name} only possible."
        if claim.state == "uncertain" and certainty == "likely":
            return f"The model finds {name} likely."
    return ""


def has_grade(sentence: str, vocabulary: Vocabulary) -> bool:
    """The reader gives a grade only to what is stated, and "no large effusion" has one too."""
    return any(whole_words(pattern).search(sentence.casefold()) for pattern in vocabulary.cues.grades.values())


def _is_implied(name: str, claims: Claims, vocabulary: Vocabulary) -> bool:
    return any(name in implied_by(other, vocabulary) for other in claims.stated)


def _supported_parts(claims: Claims, evidence: Evidence, vocabulary: Vocabulary, is_brief: bool) -> Iterator[str]:
    """A plain sentence for each of a sentence's claims that holds on its own."""
    for name in claims.findings:
        if name in claims.stated and evidence.is_flagged(name):
            yield _sentence_for(name, evidence, vocabulary, is_brief)
    named = [name for name in claims.findings if name in claims.denied]
    reworded = [name for name in named if "absent" in vocabulary.sentences.get(name, {})]
    for name in [*reworded, *claims.broad, *named]:
        sentence = denial_for(name, vocabulary)
        if sentence and not _fault(sentence, read_report(sentence, vocabulary), evidence, vocabulary):
            yield sentence


def _new(sentences: Iterable[str], kept: list[str], vocabulary: Vocabulary) -> list[str]:
    """Those of the sentences that say something that neither `kept` nor one of the others says."""
    added: list[str] = []
    for sentence in sentences:
        said = frozenset().union(*(_points(each, vocabulary) for each in (*kept, *added)))
        points = _points(sentence, vocabulary)
        if sentence not in (*kept, *added) and not (points and points <= said):
            added.append(sentence)
    return added


@functools.lru_cache(maxsize=4096)
def _points(sentence: str, vocabulary: Vocabulary) -> frozenset[tuple[str, bool]]:
    """Each finding that a sentence speaks of, and whether it is there."""
    claims = read_report(sentence, vocabulary)
    return frozenset([*((name, True) for name in claims.stated), *((name, False) for name in claims.ruled_out)])


def _stated(text: str, vocabulary: Vocabulary) -> frozenset[str]:
    return read_report(text, vocabulary).stated


def _sentence_for(name: str, evidence: Evidence, vocabulary: Vocabulary, is_brief: bool) -> str:
    """What the head claims of a flagged finding, and no more."""
    is_hedged, claim = evidence.certainty(name) != "likely", evidence.claims[name]
    pair = nearest_sentences(name, is_hedged, claim.get("side"), claim.get("zone"), vocabulary)
    return pair[is_brief] if pair else _named(name, is_hedged)


def _named(name: str, is_hedged: bool) -> str:
    return f"Possible {name}." if is_hedged else f"{name}."


def _unworded(evidence: Evidence, vocabulary: Vocabulary) -> dict[str, str]:
    """The sentences for flagged findings that the vocabulary has no words for, and so cannot read back."""
    names = (name for name in evidence.claims if evidence.is_flagged(name))
    return {
        _named(name, evidence.certainty(name) != "likely"): name
        for name in names
        if not sentences_for(name, evidence.certainty(name) != "likely", None, vocabulary)
    }


# Plain English for a claim. The checker mends texts with it, and a model learns it where its reports have no words.

# What follows "There": without a side, on one side, and on both.
_PHRASES: dict[str, tuple[str, ...]] = {
    "Cardiomegaly": ("is cardiomegaly",),
    "Atelectasis": ("is atelectasis", "is atelectasis in the {} lung", "is atelectasis in both lungs"),
    "Pleural Effusion": ("is a pleural effusion", "is a {} pleural effusion", "are bilateral pleural effusions"),
    "Lung Opacity": ("is a lung opacity", "is an opacity in the {} lung", "are opacities in both lungs"),
    "Pneumothorax": ("is a pneumothorax", "is a {} pneumothorax", "are bilateral pneumothoraces"),
    "Edema": ("is pulmonary edema", "is edema in the {} lung", "is edema in both lungs"),
    "Consolidation": ("is consolidation", "is consolidation in the {} lung", "is consolidation in both lungs"),
    "Pneumonia": ("is pneumonia", "is pneumonia in the {} lung", "is pneumonia in both lungs"),
    "Fracture": ("is a fracture", "is a fracture on the {}", "are bilateral fractures"),
    "Lung Lesion": ("is a lung lesion", "is a {} lung lesion", "are bilateral lung lesions"),
    "Low Lung Volumes": ("are low lung volumes",),
    "Hyperinflation": ("is hyperinflation of the lungs",),
    "Tortuous Aorta": ("is tortuosity of the aorta",),
    "Aortic Calcification": ("is calcification of the aorta",),
    "Granuloma": ("is a granuloma", "is a granuloma on the {}", "are bilateral granulomas"),
    "Scarring": ("is scarring", "is scarring in the {} lung", "is scarring in both lungs"),
    "Vascular Congestion": ("is pulmonary vascular congestion",),
    "Interstitial Pattern": (
        "are prominent interstitial markings",
        "are prominent interstitial markings in the {} lung",
        "are prominent interstitial markings in both lungs",
    ),
    "Blunted Costophrenic Angle": (
        "is blunting of a costophrenic angle",
        "is blunting of the {} costophrenic angle",
        "is blunting of both costophrenic angles",
    ),
    "Elevated Diaphragm": (
        "is elevation of the diaphragm",
        "is elevation of the {} hemidiaphragm",
        "is elevation of both hemidiaphragms",
    ),
    "Hiatal Hernia": ("is a hiatal hernia",),
    "Spine Degeneration": ("are degenerative changes of the spine",),
    "Scoliosis": ("is scoliosis", "is scoliosis convex to the {}", "is scoliosis that curves to both sides"),
    "Line or Tube": ("is an indwelling tube", "is an indwelling tube on the {}", "are bilateral indwelling tubes"),
    "Implanted Device": (
        "is an implanted device",
        "is an implanted device on the {}",
        "are bilateral implanted devices",
    ),
    "Surgical Clips": ("are surgical clips", "are surgical clips on the {}", "are bilateral surgical clips"),
    "Enlarged Cardiomediastinum": ("is mediastinal widening",),
    "Pleural Other": ("is pleural thickening", "is {} pleural thickening", "is bilateral pleural thickening"),
    "Support Devices": ("is a support device", "is a support device on the {}", "are bilateral support devices"),
}
# For findings and broad statements. Any other finding is denied as "No" and its name.
_DENIALS = {
    "Cardiomegaly": "The heart size is normal.",
    "Enlarged Cardiomediastinum": "No mediastinal widening.",
    "Normal Heart": "The heart size is normal.",
    "Normal Mediastinum": "The mediastinum is normal.",
    "Clear Lungs": "The lungs are clear.",
    "Clear Pleura": "The pleural spaces are clear.",
    "No Acute Lung Disease": "No acute pulmonary abnormality.",
    "No Acute Disease": "No acute cardiopulmonary abnormality.",
    "No Acute Bone Disease": "No acute bony abnormality.",
    "Normal Vessels": "The pulmonary vasculature is normal.",
}


@functools.lru_cache(maxsize=4096)
def sentences_for(
    name: str, is_hedged: bool, side: str | None, vocabulary: Vocabulary, zone: str | None = None
) -> tuple[str, str] | None:
    """A sentence for the findings and a shorter one for the impression. `None` if none reads back as this claim."""
    wanted = ("uncertain" if is_hedged else "present", side, zone)
    for pair in _candidates(name, is_hedged, side, zone, vocabulary):
        claims = [read_report(sentence, vocabulary).findings.get(name) for sentence in pair]
        if all(claim and (claim.state, claim.side, claim.zone) == wanted for claim in claims):
            return pair
    return None


def nearest_sentences(
    name: str, is_hedged: bool, side: str | None, zone: str | None, vocabulary: Vocabulary
) -> tuple[str, str] | None:
    """`sentences_for`, without the zone or the side if there are no words for them."""
    places = ((side, zone), (side, None), (None, None))
    return next(filter(None, (sentences_for(name, is_hedged, at[0], vocabulary, at[1]) for at in places)), None)


def _candidates(
    name: str, is_hedged: bool, side: str | None, zone: str | None, vocabulary: Vocabulary
) -> Iterator[tuple[str, str]]:
    if own := vocabulary.sentences.get(name, {}).get("possible" if is_hedged else "present"):
        if not zone:
            sentence = with_side(own, side)
            yield sentence, sentence
        return
    for phrases in _phrases_of(name, vocabulary):
        form = 0 if side is None or zone or len(phrases) == 1 else 2 if side == "bilateral" else 1
        verb, _, thing = phrases[form].replace("{}", side or "").partition(" ")
        if zone:
            thing = f"{thing.replace('a lung opacity', 'an opacity')} {place_words(side, zone)}"
        bare = _bare(thing)
        if is_hedged:
            yield f"There may be {thing}.", f"Possible {bare}."
        else:
            yield f"There {verb} {thing}.", f"{bare[0].upper()}{bare[1:]}."


def place_words(side: str | None, zone: str | None) -> str:
    """Such as "in the left lower lung", to follow a finding."""
    if zone is None:
        return "on both sides" if side == "bilateral" else f"on the {side}"
    part = "mid" if zone == "middle" else zone
    return f"in both {part} lungs" if side == "bilateral" else " ".join(filter(None, ["in the", side, part, "lung"]))


@functools.lru_cache(maxsize=1024)
def denial_for(name: str, vocabulary: Vocabulary) -> str | None:
    """A sentence that denies a finding, or makes a broad statement."""
    plain = (f"No {_bare(phrases[0].partition(' ')[2])}." for phrases in _phrases_of(name, vocabulary))
    for sentence in filter(None, [vocabulary.sentences.get(name, {}).get("absent"), _DENIALS.get(name), *plain]):
        claims = read_report(sentence, vocabulary)
        if not claims.stated and (name in claims.broad or name in claims.ruled_out):
            return sentence
    return None


def with_side(sentence: str, side: str | None) -> str:
    """A vocabulary's own sentence. Its part in square brackets stays only if there is a side to put in."""
    sentence = re.sub(r"\[([^][]*)\]", r"\1" if side else "", sentence).replace("{side}", side or "")
    sentence = re.sub(r"\bon the bilateral(?: side)?\b", "on both sides", sentence)
    sentence = re.sub(r" (?=[.,])", "", " ".join(sentence.split()))
    return sentence[0].upper() + sentence[1:]


def check_own_sentences(vocabulary: Vocabulary) -> None:
    """Raise `ValueError` for a sentence of the vocabulary that says anything but what its key does."""
    states = {"present": "present", "possible": "uncertain", "absent": "absent"}
    for name, own in vocabulary.sentences.items():
        for (key, written), side in itertools.product(own.items(), (None, "left", "right", "bilateral")):
            place = f"sentences.{name}.{key}: {written!r}"
            if re.search(r"[][{}]", re.sub(r"\[[^][{}]*\{side\}[^][{}]*\]", "", written)):
                raise ValueError(f"{place} may have braces and square brackets only as in '[ on the {{side}}]'")
            sentence = with_side(written, side)
            claims = read_report(sentence, vocabulary)
            claim = claims.findings.get(name)
            if claim is None or claim.state != states[key]:
                raise ValueError(f"{place} is not read as {name}, {key}; add its words to the finding's phrases")
            others = claims.findings.keys() - {name} - implied_by(name, vocabulary)
            others |= claims.ruled_out - {name}
            placed = claim.side not in (None, side) or claim.zone or claims.comparison
            sized = claims.measurement or has_grade(sentence, vocabulary) or UNMEASURED.search(sentence)
            if others or placed or sized or len(read_statements(sentence, vocabulary)) > 1:
                raise ValueError(f"{place} must be one sentence of this finding alone, with no place, size or grade")


def _phrases_of(name: str, vocabulary: Vocabulary) -> Iterator[tuple[str, ...]]:
    """The built-in ones, and then those of a user's vocabulary."""
    if name in _PHRASES:
        yield _PHRASES[name]
    entry = (vocabulary.definition or {}).get("findings", {}).get(name) or {}
    for phrase in (each.replace("*", "") for each in entry.get("phrases", ())):
        yield f"is evidence of {phrase}", f"is evidence of {phrase} on the {{}}", f"is evidence of bilateral {phrase}"


def _bare(thing: str) -> str:
    return re.sub(r"^(?:an?|evidence of) ", "", thing)


@functools.lru_cache(maxsize=1024)
def implied_by(name: str, vocabulary: Vocabulary) -> frozenset[str]:
    """The wider findings that naming this one states too."""

    def stated_with(finding: str) -> frozenset[str]:
        pair = sentences_for(finding, False, None, vocabulary)
        return _stated(pair[0], vocabulary) if pair else frozenset()

    return frozenset(other for other in stated_with(name) if name not in stated_with(other))


# Captions. Their heads tell what an image is, and nothing of what it shows.

_BEFORE = ("plane", "projection")
_FILLER = frozenset(split_words("a an the of this is image scan view ."))
_STUTTER = re.compile(r"(?<![\w-])((?:[\w-]+ ){0,2}[\w-]+)(?:,? \1(?![\w-]))+", re.IGNORECASE)
_GOES_IN_CIRCLES = re.compile(
    r"(?: (?:in|of|to|on|showing))? the (?:left|right) side of (?:the |an? )?(?:left|right)\b.*"
)
_WHAT_IT_SHOWS = re.compile(r" (?:showing|shows|demonstrating|demonstrates|revealing|reveals)\b.*")
_BREAKS_OFF = re.compile(
    r"[^.?!]$|\b(?:an?|the|of|and|with|in)\.$"
    r"|\b(?:an?|the) (?:left |right )?(?:normal|large|\w+-defined|medial|lateral|\w+erior|distal|proximal)"
    r"(?:\.|, (?:with|and)\b| (?:and|to) the\b)"
)


def plain_caption(claims: Mapping[str, str]) -> str:
    """Such as "Axial CT of the abdomen". The last facet that names a place is the finest."""
    places = [value for facet, value in claims.items() if facet not in ("modality", *_BEFORE)]
    kind = claims.get("modality", "medical image")
    words = [*(claims[facet] for facet in _BEFORE if facet in claims), FACET_WORDING.get(kind, kind)]
    if places:
        words += ["of", FACET_WORDING.get(places[-1], f"the {places[-1]}")]
    caption = " ".join(words)
    return f"{caption[0].upper()}{caption[1:]}."


def check_caption(text: str, claims: Mapping[str, Mapping[str, Any]], vocabulary: Vocabulary) -> dict[str, Any]:
    """As `check_report`, for a caption and a result's `claims` of facets."""
    values = _claimed_values(claims)
    sentences, end = [], 0
    for sentence in split_sentences(text):
        start = text.index(sentence, end)
        end = start + len(sentence)
        judgement = _judge_caption(sentence, claims.keys(), values, vocabulary)
        sentences.append({"text": sentence, **judgement._asdict(), "start": start, "end": end})
    return {"sentences": sentences, "omitted": []}


def verify_caption(
    text: str, claims: Mapping[str, Mapping[str, Any]], vocabulary: Vocabulary
) -> tuple[str, list[dict[str, str]]]:
    """As `verify_report`. A caption with any sentence that is not supported gives way to the plain one."""
    sentences = check_caption(text, claims, vocabulary)["sentences"]
    reasons = [sentence["reason"] for sentence in sentences if sentence["verdict"] != "supported"]
    if sentences and not reasons:
        return text, []
    plain = plain_caption(_claimed_values(claims))
    reason = " ".join(dict.fromkeys(reasons)) or "The caption is empty."
    return plain, [{"section": "caption", "removed": text, "added": plain, "reason": reason}]


def mend_caption(
    text: str, claims: Mapping[str, Mapping[str, Any]], vocabulary: Vocabulary
) -> tuple[str, list[dict[str, str]]]:
    """A full caption as whole sentences that agree with the claimed facets. What it says of disease stays unchecked.

    It loses stutters and an unfinished end. An opening such as "MRI of the abdomen" gives way to the plain caption if
    the heads disagree, and a description that disagrees too is dropped.
    """
    values = _claimed_values(claims)
    plain, kept, changes = plain_caption(values), list[str](), []
    for sentence in split_sentences(text):
        mended = _GOES_IN_CIRCLES.sub(".", _STUTTER.sub(r"\1", sentence))
        reason = "It repeats itself."
        shown = found[0] if (found := _WHAT_IT_SHOWS.search(mended)) else ""
        if _BREAKS_OFF.search(mended):
            mended, reason = "", "It is not a whole sentence."
        elif _disagrees(mended, values, vocabulary):
            is_usable = shown and not kept and not _disagrees(shown, values, vocabulary)
            mended = plain.removesuffix(".") + shown if is_usable else ""
            reason = "It names another kind of image, or another part of the body."
        kept += [mended] if mended else []
        if mended != sentence:
            changes.append({"section": "caption", "removed": sentence, "added": mended, "reason": reason})
    if not kept and changes:
        changes[0]["added"] = plain
    return " ".join(kept) or plain, changes


def _disagrees(text: str, values: Mapping[str, str], vocabulary: Vocabulary) -> bool:
    """Whether it has a word for another value of a claimed facet. One word is enough, whatever stands beside it."""
    words = {facet: dict(patterns) for facet, patterns in vocabulary.facets.items()}
    if vocabulary.language == "en":
        words["modality"] |= MORE_MODALITIES
        words |= {facet: dict(finer.values) for facet, finer in FINER_FACETS.items()}
    others = (words[facet][other] for facet in values.keys() & words for other in words[facet].keys() - {values[facet]})
    return any(whole_words(pattern).search(text.casefold()) for pattern in others)


def _claimed_values(claims: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    return {facet: claim["value"] for facet, claim in claims.items() if claim["value"]}


def _judge_caption(
    sentence: str, facets: Collection[str], values: Mapping[str, str], vocabulary: Vocabulary
) -> Judgement:
    plain = plain_caption(values)
    if sentence.casefold() == plain.casefold():
        return Judgement("supported")
    judgements = []
    named = {facet: value for facet, value in named_facets(sentence, vocabulary).items() if facet in facets}
    for facet, value in named.items():
        if facet not in values:
            judgements.append(Judgement("doubtful", f"The model is not sure that the {facet} is {value}."))
        elif values[facet] != value:
            judgements.append(Judgement("contradicted", f"The model has the {facet} as {values[facet]}, not {value}."))
    said = read_caption(sentence, vocabulary)
    known_words = _FILLER.union(split_words(" ".join([plain, *values.values()])))
    if not named or said.findings or said.sides or not known_words.issuperset(split_words(sentence)):
        judgements.append(Judgement("not_assessed", "The model checks only what kind of image this is."))
    return _worst(judgements or [Judgement("supported")])
