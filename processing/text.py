"""Text on its way into a model and out of it: cleaning, sections, and from tokens back to prose."""

import bisect
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .vocabulary import Vocabulary, vocabulary_of

_MOST_CONTEXT_TOKENS = 48

# Cleaning a training text. Its findings and measurements stay as they are.

# IU X-Ray's anonymiser wrote XXXX over words, MIMIC-CXR's wrote underscores.
REDACTED = re.compile(r"(?:\w+-)*\w*(?:xxxx|___)\w*(?:-\w+)*", re.IGNORECASE)

_LIST_NUMBER = re.compile(r"(?:^|(?<=[.:] ))\d{1,2}[.)] (?=[A-Za-z])")
_FIGURE = r"\bfig(?:ure)?s?\.? ?\d+[a-z]?\b"
_CAPTION_NOISE = re.compile(
    "|".join(
        [
            r"(?:https?://|www\.|\bdoi: ?)\S*[^\s.,;)]",
            rf"^{_FIGURE}(?! (?-i:[a-z])) ?[.:)-]*",
            rf"[(\[](?:see |cf\.? )?{_FIGURE}[^()\[\]]{{0,20}}[)\]]",
            r"\[\d+(?: ?[,\u2013-] ?\d+)*\](?!\w)",
            r"\([^()]*\b(?:et al\b|courtesy of|with permission)[^()]*\)",
            r"(?<=\.) ?(?:(?:images?|figures?) )?(?:courtesy of|(?:reproduced|reprinted|adapted) (?:from|with|by))\b.*",
        ]
    ),
    re.IGNORECASE,
)


def _tidy(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).split())
    text = re.sub(r" (?=[,;:]|\.(?!\d))|(?<=\.)\.+", "", text)
    text = re.sub(r"(?<=[a-z)]\.)(?=[A-Z])", " ", text)  # "left apex.There is"
    return re.sub(r"\.\.+", ".", text).lstrip(",;: ").removeprefix(". ")


def _end_sentence(text: str) -> str:
    return text if not text or text.endswith((".", "?", "!")) else text.rstrip(",;:") + "."


def clean_report(text: str) -> str:
    """One line of sentences, without list numbers."""
    return _end_sentence(_LIST_NUMBER.sub("", _tidy(text)))


def clean_caption(text: str) -> str:
    """A caption without figure labels, citations, credits and links."""
    return _end_sentence(_tidy(_CAPTION_NOISE.sub(" ", " ".join(text.split()))))


# Sections: a report's two as one text for the decoder, and back.

SECTIONS = ("findings", "impression")
SECTION_MARK = "<impression>"  # a special token of the tokenizer


def join_sections(sections: Mapping[str, str]) -> str:
    return f"{sections.get('findings', '')} {SECTION_MARK} {sections.get('impression', '')}"


def part_sections(text: str) -> dict[str, str]:
    """A text without the mark is all findings."""
    findings, _, impression = text.partition(SECTION_MARK)
    return {"findings": findings.strip(), "impression": " ".join(impression.replace(SECTION_MARK, " ").split())}


# Prose: from decoded tokens to text that a person would write.

# Hyphenated words and decimal numbers stay whole.
WORD = r"\w+(?:(?:[-']|(?<=\d)\.(?=\d))\w+)*"
TOKEN = rf"{WORD}|[^\w\s]"

_SPACING = [
    (re.compile(r"(?<=\d)\. (?=\d)"), "."),  # a subword tokenizer's "3. 5 cm"
    (re.compile(r" ?([-/\u2013]) ?"), r"\1"),
    (re.compile(r" ?(['\u2019]) ?(?=s\b)"), r"\1"),
    (re.compile(r" (?=[.,;:?!%)\]\u00b0])|(?<=[(\[]) "), ""),
    (re.compile(r"\(\)|^[.,;: ]+"), ""),
]
_SENTENCE_END = re.compile(r"(?<=[.?!])(?<!\bvs\.)(?<!\bfig\.)(?<!\be\.g\.)(?<!\bi\.e\.)\s+", re.IGNORECASE)
_SENTENCE_START = re.compile(rf"(?:^|(?<=[.?!] )(?<!\b\w\. )(?<!\bvs\. )(?<!\bfig\. )){WORD}")
# What opens a sentence and ends in a colon, as "HEART:" and "Lungs and pleura:" do.
HEADING = re.compile(r"(?:^|(?<=[.?!] ))([^\W\d](?:[\w ,/&-]{0,38}\w)?:)\s+(?=\S)")


def split_words(text: str) -> list[str]:
    """Lower-case words and punctuation marks, as the word tokenizer sees them."""
    return re.findall(TOKEN, text.lower())


def split_sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text.strip()) if sentence]


def learn_casing(texts: Iterable[str], min_count: int = 2) -> dict[str, str]:
    """The usual spelling of each word that is not written in lower case inside a sentence, such as CT or Doppler.

    A heading has an entry of its own, with its colon, so that "HEART:" leaves the heart of a sentence alone.
    """
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text in texts:
        if text.isupper():
            continue
        for heading in HEADING.finditer(text):
            if not text[heading.end()].islower() or heading[1].isupper():
                spellings[heading[1].lower()][heading[1]] += 1
        text = HEADING.sub("", text)
        starts = {match.start() for match in _SENTENCE_START.finditer(text)}
        for match in re.finditer(WORD, text):
            word = match[0]
            if match.start() not in starts or word[1:] != word[1:].lower():
                spellings[word.lower()][word] += 1
    casing = {}
    for lower, counts in sorted(spellings.items()):
        usual, count = counts.most_common(1)[0]
        if usual != lower and count >= min_count and count > 2 * counts[lower] and not REDACTED.search(lower):
            casing[lower] = usual
    return casing


def has_decimal_commas(texts: Iterable[str]) -> bool:
    """Whether a comma between digits is more often part of a number, as in "3,5 cm", than of a list."""
    gaps = Counter(gap for text in texts for gap in re.findall(r"(?<=\d),( ?)(?=\d)", text))
    return gaps[""] > gaps[" "]


def to_prose(text: str, casing: Mapping[str, str], decimal_comma: bool = False) -> str:
    """Close up punctuation, restore capitals, and drop an anonymiser's marks."""
    text = " ".join(REDACTED.sub("", text).split())
    for pattern, replacement in _SPACING:
        text = pattern.sub(replacement, text)
    if decimal_comma:
        text = re.sub(r"(?<=\d), (?=\d)", ",", text)
    text = re.sub(WORD, lambda match: casing.get(match[0], match[0]), " ".join(text.split()))
    # Each heading opens a sentence.
    pieces = HEADING.split(text)
    prose = _with_capitals(pieces[0])
    for heading, rest in zip(pieces[1::2], pieces[2::2], strict=True):
        if heading.lower() in casing:
            while (inner := HEADING.match(rest)) and inner[1].lower() in casing:  # nothing stands under the first
                heading, rest = inner[1], rest[inner.end() :]
            prose += f"{casing[heading.lower()]} {_with_capitals(rest)}"
        else:
            prose += _with_capitals(f"{heading} {rest}")
    return prose


def _with_capitals(text: str) -> str:
    return _SENTENCE_START.sub(lambda match: match[0].capitalize() if match[0].islower() else match[0], text)


# Directives: what tells anyone what to do is taken out. Descriptions stay, also of treatment that has been given.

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


@dataclass(frozen=True)
class AlignedText:
    """A text beside its tokens.

    Args:
        tokens: With the start token.
        ends: For each later token, where its characters end in `text`.
        surprises: For each later token, minus its log-probability, once a model has given that.
    """

    text: str
    tokens: list[int]
    ends: list[int]
    surprises: np.ndarray | None = None

    def tokens_of(self, start: int, end: int) -> slice:
        first = min(bisect.bisect_right(self.ends, start), len(self.ends) - 1)
        return slice(first, max(bisect.bisect_left(self.ends, end), first) + 1)

    def confidence(self, start: int, end: int) -> float:
        """The geometric mean of the probabilities of these characters' tokens: how usual they are, not how true."""
        if self.surprises is None:
            raise ValueError("no model has read this text")
        return math.exp(-self.surprises[self.tokens_of(start, end)].mean())


class TokenText:
    """The part of `RadscribeProcessor` that needs no torch. That class describes the settings."""

    tokenizer: Any
    casing: dict[str, str]
    vocabulary: dict[str, Any] | None
    sections: bool
    decimal_comma: bool

    def get_vocabulary(self) -> Vocabulary:
        return vocabulary_of(self.vocabulary)

    def prose(self, token_ids: Sequence[int], **kwargs: Any) -> str:
        return " ".join(filter(None, self.decode_sections(token_ids, **kwargs).values()))

    def decode_sections(self, token_ids: Any, **kwargs: Any) -> dict[str, str]:
        """One sequence as the prose of its `findings` and its `impression`. Without sections, all is the first."""
        listed = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
        ids = [int(token) for token in listed if token >= 0]
        mark = self.tokenizer.convert_tokens_to_ids(SECTION_MARK) if self.sections else None
        end = ids.index(mark) if mark in ids else len(ids)
        texts = (self.tokenizer.decode(part, skip_special_tokens=True, **kwargs) for part in (ids[:end], ids[end:]))
        return {
            name: to_prose(text, self.casing, self.decimal_comma) for name, text in zip(SECTIONS, texts, strict=True)
        }

    def aligned(self, tokens: list[int], sections: Mapping[str, str]) -> AlignedText:
        """A result's text with the tokens that the decoder wrote, or with its own if it has been changed since."""
        start, *written = tokens
        text = " ".join(filter(None, sections.values()))
        if text == self.prose(written):
            lengths = [len(self.prose(written[: count + 1])) for count in range(len(written))]
            return AlignedText(text, tokens, np.maximum.accumulate(lengths).tolist())
        tokens, ends, offset = [start], list[int](), 0
        for name, section in sections.items():
            if name == "impression" and self.sections:
                tokens.append(self.tokenizer.convert_tokens_to_ids(SECTION_MARK))
                ends.append(offset)
            words = list(re.finditer(rf" ?(?:{TOKEN})", section))
            for word, ids in zip(words, self._token_ids([word[0] for word in words]) if words else (), strict=True):
                tokens += ids
                ends += [offset + max(word.end() - later, word.start() + 1) for later in reversed(range(len(ids)))]
            offset += len(section) + 1 if section else 0
        return AlignedText(text, tokens, ends)

    def context_array(self, indications: Sequence[str]) -> np.ndarray:
        """The first tokens of each indication, padded with -100."""
        rows = self._token_ids([" ".join(text.replace(SECTION_MARK, " ").split()) for text in indications])
        width = min(max(map(len, rows)), _MOST_CONTEXT_TOKENS)
        return np.array([[*row, *[-100] * width][:width] for row in rows], np.int64)

    def _token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        # A redacted word keeps its place as the unknown token, which is never generated. Deleting it would
        # teach the model broken sentences.
        texts = [REDACTED.sub(self.tokenizer.unk_token, text) for text in texts]
        return self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
