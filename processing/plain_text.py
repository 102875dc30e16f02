"""Text as the reader of claims sees it: in lower case, and without what PDFs, spreadsheets and web pages leave."""

import html
import re
import unicodedata

_SPREADSHEET_ESCAPE = re.compile(r"_x(00[0-9a-f]{2})_", re.IGNORECASE)
_LINE_END = re.compile(r"\r*\n|[\r\v\f\x1c-\x1e\x85\u2028\u2029]|(?:\\r)?\\n|<br ?/?>|</(?:p|li|div)>", re.IGNORECASE)
_MARKUP = re.compile(r"</?(?:p|b|i|u|em|strong|li|ul|ol|div|span)>|(?<=\w)\*\*|\*\*(?=\w)", re.IGNORECASE)
_BROKEN_WORD = re.compile(r"\u00ad[ \t]*\n\s*")
_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1b\x7f\u00ad\u034f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\ufffe]")
_SIGNS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc\u00b4`", "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u25aa\u25cf\u25e6\u00b7\u2023\uf0b7\uf0a7", "\u2022")
    | {"\u2014": " - ", "_": " "}
)


def plain_text(text: str) -> str:
    """Line ends stay, as `\\n`. Ligatures become their letters."""
    text = _SPREADSHEET_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    text = _MARKUP.sub("", _LINE_END.sub("\n", html.unescape(text)))
    text = _INVISIBLE.sub("", _BROKEN_WORD.sub("", text))
    return unicodedata.normalize("NFKC", text.translate(_SIGNS)).casefold()
