"""Keeping people out of a model: what identifies one leaves the training text, and rare words enter no vocabulary.

The first is a set of rules, and can miss a name. The second needs no rule, and so covers what belongs to one patient.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from radscribe.processing.reader import read_report
from radscribe.processing.text import HEADING, REDACTED, TOKEN

LEAST_PATIENTS = 3

_MASK = "XXXX"  # as an anonymiser writes it. It becomes the unknown token, which a model never writes.
_NAME, _FIELD = "\ue000", "\ue001"  # private characters, which hold the places of a name and of a form's field

# What comes before a name. "MR" is also a modality and "ms" a unit, so those titles are matched as people spell them.
_TITLE = re.compile(
    r"\b(?:(?i:drs?|dra|dott(?:\.ssa)?|prof|professor|doctor|mrs|mme)\b\.?"
    r"|(?:Mr|Ms|Mx|Miss|Nurse|NURSE|Sister|Herrn?|Frau|Sra?)\b\.?"
    r"|(?<!\d )(?P<caseless>mr\.|ms\.|nurse\b|MR\b\.?|MS\b\.?))"
)
_SIGNED = (
    r"\b(?:(?:electronically|digitally) )?(?:(?:e-?|co-?)?signed(?: off)?|dictated|transcribed|authori[sz]ed|attested"
    r"|finali[sz]ed|typed)(?: and \w+)?(?: electronically)?(?: by\b:?|:)\s*"
    r"|\b(?:electronically|digitally) (?:signed|verified|approved)\b:?|\bsignature:|\bgez\.|/s/"
    r"|\b(?:befundet|signiert|freigegeben|vidiert) (?:von|durch)\b:?|\bfirmado por\b:?|\bsign[e\u00e9] par\b:?"
)
# These verbs sign a report only where they open a sentence: "a mass, verified by biopsy" is no signature.
_CHECKED = (
    r"(?:^|(?<=[.!?] )|(?<=\breport )|(?<=\breport was ))[ \t]*"
    r"(?:reported|read|reviewed|interpreted|verified|approved|checked|confirmed|validated|prepared|requested|ordered)"
    r"(?: and \w+)? by\b:?"
)
_SIGNATURE = re.compile(f"{_SIGNED}|{_CHECKED}", re.IGNORECASE | re.MULTILINE)
_STAFF = (
    r"radiologist|physician|clinician|doctor|consultant|attending|resident|registrar|fellow|provider|author"
    r"|radiographer|technologist|transcriptionist"
)
_SIGNER = rf"\b(?:{_STAFF}|signed|approved|verified|report by|regards|department)\b"
_SIGNERS_LINE = re.compile(rf"\W*(?:(?<={_NAME}).{{0,80}}{_SIGNER}|(?:\w+ )?{_SIGNER}\W*{_NAME})", re.IGNORECASE)
_NAME_FIELD = re.compile(
    r"\b(?:(?:reporting|referring|ordering|attending|consultant|patient'?s?|first|last|family) )?"
    rf"(?:{_STAFF}|patient|(?:sur)?name|cc)[ \t]*:",
    re.IGNORECASE,
)
_TELLING = r"(?:discussed|communicated|conveyed|relayed|reported|called|telephoned|phoned)"
_TOLD_TO = re.compile(rf"\b{_TELLING}(?: by (?:tele)?phone)? (?:with|to)\b", re.IGNORECASE)
NOTIFICATION = re.compile(
    rf"\b{_TELLING}\b.{{0,200}}\b(?:with|to|by)\b"
    r"|\b(?:notified|paged|informed|read[ -]?back|acknowledged|by (?:tele)?phone|critical results?)\b",
    re.IGNORECASE,
)

_LETTERS = r"[^\W\d_]+(?:['\u2019^-][^\W\d_]+)*"
_NEXT_WORD = re.compile(rf"(?P<comma>,)?[ \t]*(?P<word>{_LETTERS})(?P<dot>\.)?")
_DEGREES = re.compile(
    r"(?:,? (?:M\.?D|Ph\.?D|D\.O|R\.N|RN|NP|PA-C|MBBS|MBChB|[FM]RC[RPS]|FRANZCR|FACR)\b(?:(?<=\.\w)\.)?(?!-| CT)){1,4}"
)
_CAPITAL_WORD = r"(?:[A-Z]\.|[A-Z\u00c0-\u00de][\w'\u2019-]{1,30})"
_NAME_WITH_DEGREE = re.compile(rf"\b(?:{_CAPITAL_WORD},? ){{0,2}}{_CAPITAL_WORD}(?={_DEGREES.pattern})")
_LAST_LINE = re.compile(rf"(?:(?<=\n)[ \t-]*{_CAPITAL_WORD} |(?<=\. )[A-Z]\. )(?:{_CAPITAL_WORD} ?){{1,2}}(?=\.?\s*\Z)")
_WITHIN_A_NAME = re.compile(r"dr|prof|med|rer|nat|v[ao]n|de[rnl]?|della|d[iau]|dos|l[ae]|[ae]l|bin|st", re.IGNORECASE)
_NO_NAME = re.compile(
    r"a|and|are|as|at|be|by|for|from|has|have|in|is|it|no|not|of|on|or|regarding|she|that|the|there|this|to"
    r"|via|was|were|who|with|without|[ap]m|um|und|con|en|left|right|chest|findings|impression|patient|(?:fe)?male"
    r"|mrn|dob|id|date|imag(?:es?|ing)|scans?|angiogra\w+|spectroscopy|study|view|lesions?|plaques?|ct|mri|biopsy"
    r"|surgery|histology|pathology|(?:tele)?phone",
    re.IGNORECASE,
)
_MOST_NAME_WORDS, _MOST_NAME_PARTS = 3, 8  # initials and words such as "van" are parts too

_ID_FIELD = re.compile(
    r"\b(?:mrn|d\.?o\.?b|date of birth|accession|acc|ssn|(?:medical )?record (?:number|no)|patient id|pager|bleep"
    r"|(?:hospital|nhs|account|case) (?:number|no)|(?:exam|study|report) date)\b\.?(?: number| no\b\.?)?[ :#]{0,4}"
    r"(?:[a-z-]{0,6}\d[\w/-]*(?:[ .]\d{3,}){0,3}|\ue001)",
    re.IGNORECASE,
)
_MONTH = (
    r"(?:jan(?:uary?)?|feb(?:ruary?)?|mar(?:ch)?|m\u00e4rz|apr(?:il)?|ma[iy]|jun[ei]?|jul[iy]?|aug(?:ust)?"
    r"|sep(?:t(?:ember)?)?|o[ck]t(?:ober)?|nov(?:ember)?|de[cz](?:ember)?)\b\.?"
)
_DAY, _YEAR = r"[0-3]?\d(?:st|nd|rd|th)?", r"(?:19|20)\d\d"
_NO_UNIT = r"(?! ?(?:[cmn\u00b5]m|ml|cc|hu|ms|mg|[kmc]?gy|[km]?bq|[km]?hz|rpm|x|\u00d7)\b)(?!\d|[.,]\d)"
_DATE = re.compile(
    r"(?:,? ?\b(?P<link>on|of|from|dated|since|at|in|am|vom) )?(?<![\w.])(?:"
    rf"{_YEAR}([/.-])\d\d?\2\d\d?(?:t[\d:]+z?)?|[0-3]?\d([/.-])[0-3]?\d\3(?:{_YEAR}|\d\d)|[01]?\d/{_YEAR}"
    rf"|{_DAY}\.?(?: of |[ /-])?{_MONTH},?[ /-]?(?:{_YEAR}|(?<=[/-])\d\d)|{_DAY}(?: of)? (?!may\b){_MONTH}(?<!\.)"
    rf"|{_MONTH} (?:{_DAY},? )?{_YEAR}|(?-i:(?=[A-Z])){_MONTH} {_DAY}\b"
    rf"|(?(link)(?:{_YEAR}|[012]?\d:[0-5]\d(?::\d\d)?(?: ?[ap]\.?m\b| hours| hrs)?)|(?!))"
    rf"){_NO_UNIT}(?:,? [012]?\d:[0-5]\d(?::\d\d)?(?: ?[ap]\.?m\b)?)?",
    re.IGNORECASE,
)
_LONG_NUMBER = re.compile(
    r"(?<![\w.#+-])#?(?:[a-z-]{0,8}\d{5,}[\w-]*(?:\.\d+){0,20}"  # a record's number, or a UID
    r"|\+?(?:\(\d{2,5}\) ?|\d{1,5}[ .-])\d{2,4}[ .-]\d{4,}(?:[ -]\d{2,4})?|\d{3}-\d{4}(?<!00)"  # in groups
    r"|[a-z]{1,5}-\d{2,}-\d{3,}[\d-]*)"
    rf"(?!\w){_NO_UNIT}|(?<![\w.+-])[\w.+-]{{1,64}}@\w[\w.-]*\w",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"[^\n]+?(?:[.!?]+(?=\s)|$)[ \t]*", re.MULTILINE)
_SIGNATURE_OPENING = re.compile(r"\W*(?:(?:this|the|final) )*(?:report|study|exam\w*|document)?(?: was| has been)?\W*")


def without_identifiers(text: str, known_names: Collection[str] = ()) -> str:
    """The text without signatures, names, dates, long numbers and addresses. A text that has none stays as it is.

    A sentence that only signs the report or says who was told goes whole. In any other, the rest of it stays.

    Args:
        known_names: From `names_in`. They go wherever they stand.
    """
    marked = _DATE.sub(lambda date: "" if date["link"] else _FIELD, text)
    marked = _LONG_NUMBER.sub(_FIELD, _ID_FIELD.sub(_FIELD, marked))
    for start, end in reversed(_merged(_name_spans(marked))):
        marked = marked[:start] + _NAME + marked[end:]
    if known_names:
        marked = re.sub(_LETTERS, lambda word: _NAME if word[0] in known_names else word[0], marked)
    if marked == text and not _SIGNATURE.search(text):
        return text
    marked = re.sub(f"{_NAME_FIELD.pattern} ?{_NAME}", _FIELD, marked, flags=re.IGNORECASE)
    kept = _SENTENCE.sub(lambda sentence: _what_stays(sentence[0]), marked)
    return re.sub(f"[{_NAME}{_FIELD}]", _MASK, kept).strip()


def names_in(texts: Collection[str]) -> frozenset[str]:
    """The names that some text gives a title or a signature, unless they are ordinary words too, as Dr White's is."""
    spans = (text[start:end] for text in texts for start, end in _name_spans(text))
    words = {word for span in spans for word in re.findall(_LETTERS, span)}
    names = {word for word in words if len(word) > 2 and word[0].isupper() and not word.isupper()}
    names = {name for name in names if not (_WITHIN_A_NAME.fullmatch(name) or _TITLE.fullmatch(name))}
    if not names:
        return frozenset()
    ordinary = {word for text in texts for word in re.findall(_LETTERS, text) if word.islower()}
    return frozenset(name for name in names if name.lower() not in ordinary and not read_report(name).findings)


def _name_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where names stand, each with its title and degrees. They may overlap."""
    for title in _TITLE.finditer(text):
        if title["caseless"] and not (text.isupper() or text.islower()):
            continue
        if end := _end_of_name(text, title.end(), may_be_lower=not title[0].isupper()):
            yield title.start(), end
    for cue, may_have_comma in ((_SIGNATURE, True), (_NAME_FIELD, True), (_TOLD_TO, False)):
        for found in cue.finditer(text):
            if end := _end_of_name(text, found.end(), text.islower(), may_have_comma):
                yield found.end() + text.startswith(" ", found.end()), end
    for name in _NAME_WITH_DEGREE.finditer(text):
        if end := _end_of_name(text, name.start(), may_be_lower=False, may_have_comma=True):
            yield name.start(), end
    last = _LAST_LINE.search(text, max(len(text) - 120, 0))
    if last and not read_report(last[0]).is_report:
        yield last.span()


def _end_of_name(text: str, start: int, may_be_lower: bool, may_have_comma: bool = False) -> int | None:
    """Where the name that begins at `start` ends, or `None` if none begins there."""
    end, place, count = None, start, 0
    for _ in range(_MOST_NAME_PARTS):
        found = _NEXT_WORD.match(text, place)
        if not found or (found["comma"] and not (may_have_comma and count == 1)) or (end and _DEGREES.match(text, end)):
            break
        word, place = found["word"], found.end()
        is_initial = len(word) == 1 and bool(found["dot"] or word.isupper())
        if is_initial or _WITHIN_A_NAME.fullmatch(word):
            end = found.end("word") if is_initial or word[0].isupper() else end
            continue
        is_spelt_so = word[0].isupper() or (may_be_lower and (count == 0 or (count == 1 and text.islower())))
        is_heading = count and word.isupper() and text.startswith(":", found.end("word"))
        if _NO_NAME.fullmatch(word) or is_heading or not is_spelt_so:
            break
        end, count = found.end("word"), count + 1
        if found["dot"] or count == _MOST_NAME_WORDS:
            break
    degrees = _DEGREES.match(text, end) if end else None
    return degrees.end() if degrees else end


def _merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _what_stays(sentence: str) -> str:
    """Of a sentence in which names and fields are marked."""
    if signature := _SIGNATURE.search(sentence):
        before, after = sentence[: signature.start()], sentence[signature.end() :]
        before = "" if _SIGNATURE_OPENING.fullmatch(before.lower()) else f"{before.rstrip(' ,;-')}. "
        return before + after.lstrip(f" ,;:*{_NAME}{_FIELD}") if _has_claims(after) else before
    if _NAME not in sentence and _FIELD not in sentence:
        return sentence
    sentence = re.sub(rf"^(?:[\s,;|-]*{_FIELD})+[\s,;|-]*", "", sentence)  # the header of a form
    is_empty = not re.search(r"\w", REDACTED.sub("", sentence))
    is_note = _NAME in sentence and (NOTIFICATION.search(sentence) or _SIGNERS_LINE.match(sentence))
    return "" if is_empty or (is_note and not _has_claims(sentence)) else sentence


def _has_claims(sentence: str) -> bool:
    claims = read_report(sentence)
    return bool(claims.findings or claims.broad)


def least_patients(patients: int) -> int:
    """How many of so many patients must share a word. Of only two, both."""
    return min(max(patients, 2), LEAST_PATIENTS)


def without_rare_words(texts: Sequence[str], patients: Sequence[str]) -> list[str]:
    """The texts with a mask for each word that too few patients' texts have. `patients` says whose each text is.

    A model learns the spelling of whole headings, so a rare one gets a mask too, even if each of its words is common.
    """
    words_of: defaultdict[str, set[str]] = defaultdict(set)
    for text, patient in zip(texts, patients, strict=True):
        words_of[patient].update(word.lower() for word in (*re.findall(TOKEN, text), *HEADING.findall(text)))
    counts = Counter(word for words in words_of.values() for word in words)
    least = least_patients(len(words_of))

    def masked(text: str) -> str:
        text = re.sub(TOKEN, lambda word: word[0] if counts[word[0].lower()] >= least else f" {_MASK} ", text)
        return HEADING.sub(lambda at: at[0] if counts[at[1].lower()] >= least else f"{at[1][:-1]} {_MASK}: ", text)

    return list(map(masked, texts))
