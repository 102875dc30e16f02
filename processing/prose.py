"""Turns decoded tokens back into text that a person would write."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from .text_cleaning import REDACTED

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


def split_words(text: str) -> list[str]:
    """Lower-case words and punctuation marks, as the word tokenizer sees them."""
    return re.findall(TOKEN, text.lower())


def split_sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text.strip()) if sentence]


def learn_casing(texts: Iterable[str], min_count: int = 2) -> dict[str, str]:
    """The usual spelling of each word that is not written in lower case inside a sentence, such as CT or Doppler."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text in texts:
        if text.isupper():
            continue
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
    return _SENTENCE_START.sub(lambda match: match[0].capitalize() if match[0].islower() else match[0], text)
