"""Removes from training text what no image could tell, and leaves findings and measurements as they are."""

import re
import unicodedata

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
