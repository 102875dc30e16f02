"""Whether a text is in a vocabulary's language. Reports can be two words long, so this goes by lists of words."""

import functools
import re
import unicodedata
from collections.abc import Iterable

# For each language, its "and", its "or", and then words that are common in its reports and rare in English ones.
_MARKERS = {
    "cs": "a nebo bez není jsou vlevo vpravo plíce srdce nález",
    "da": "og eller ingen ikke uden venstre højre lunger hjerte",
    "de": "und oder kein keine keinen keiner keinem nicht ohne nein der das dem ein eine einer eines mit von bei im ist"
    " sind nach zum zur auf links rechts beidseits linken rechten linksseitig rechtsseitig herz lunge lungen erguss"
    " befund nachweis nachweisbar ausgeschlossen verdacht regelrecht unauffällig groß infiltrat",
    "es": "y o sin hay del los las una con por derecho derecha izquierdo izquierda derrame pulmón pulmones"
    " corazón hallazgos ausencia observa evidencia",
    "fi": "ja tai ei eikä oikealla vasemmalla keuhkot sydän",
    "fr": "et ou pas sans aucun aucune une du les est dans avec sur droit droite gauche montrant poumon poumons coeur"
    " thoracique pulmonaire",
    "id": "dan atau tidak tak tanpa tampak kanan kiri paru jantung dalam",
    "it": "e o senza nessun nessuna assenza della dei di segni destro destra sinistro sinistra versamento cuore",
    "nl": "en of geen niet zonder het een zijn hart longen links rechts beiderzijds afwijkingen",
    "no": "og eller ingen ikke uten venstre høyre lunger hjerte",
    "pl": "i lub bez nie brak cech oraz prawej lewej serce płuca",
    "pt": "e ou sem não ausência sinais uma com direito direita esquerdo esquerda derrame pulmões coração",
    "ro": "și sau fără nu drept stâng cord",
    "sv": "och eller ingen inga inget inte utan vänster höger lungor hjärta",
    "tr": "ve veya yok yoktur izlenmedi saptanmad\u0131 sağ sol akciğer kalp",
}
_ENGLISH = """
a an the and or nor no not none nothing of in on at to for from with without within by as than is are was were be been
has have had there this that these it its which but also both other otherwise any some all may can cannot could after
before during following above below between over under through along around near due again still now well very more most
seen show shows showing shown showed noted note identified demonstrated demonstrates demonstrating revealed reveals
revealing appear appears appearance remain remains visible present absent evidence signs consistent suggest suggesting
normal abnormal abnormality abnormalities unremarkable clear free intact negative positive good fine poor limits grossly
acute chronic active stable unchanged new old prior previous change changes mild mildly moderate severe minimal slightly
small large big low high enlarged increased decreased size sized multiple single possible probable likely significant
left right bilateral upper lower middle anterior posterior lateral frontal medial proximal distal basilar apical focal
chest heart cardiac cardiopulmonary cardiomediastinal silhouette contour contours lung lungs lobe pleural pulmonary
bone bones bony osseous rib ribs soft tissue tissues air fluid wall artery vein body space spaces area level base bases
disease process findings finding impression exam examination study view views image images imaging film scan figure
patient case year years month months arrow arrows white black contrast enhanced preoperative postoperative pre post
nad wnl ok wires post status line lines device hardware
fetal age week weeks day days hours dose type group picture sign bar scale operative ventricle ventricles
initial final first second follow up treatment surgery measurement angle section plain
"""
_ENGLISH_ENDINGS = ("ing", "ed", "ly", "ity", "ness", "ous", "omy", "athy", "aphy", "gram", "enia", "osis", "oma")
_WORD = re.compile(r"[^\W\d_]+")
_LEAST_KNOWN_SHARE = 0.2


def joining_words(language: str) -> tuple[list[str], list[str]]:
    """A language's "and" and "or", if they are known."""
    words = _MARKERS.get(language, "").split()
    return words[:1], words[1:2]


class Language:
    """The words of one language, which are those known here and a vocabulary's own.

    Args:
        grammar: The vocabulary's denials, sides and other words that only this language has.
        names: Its words for findings, which many languages share.
    """

    def __init__(self, code: str, grammar: Iterable[str], names: Iterable[str]) -> None:
        lists = {name: text.casefold().split()[2:] for name, text in _MARKERS.items()} | {"en": _ENGLISH.split()}
        self.is_english = code == "en"
        self.own = {*lists.get(code, ()), *(word for phrase in grammar for word in _WORD.findall(phrase))}
        named = {word for phrase in names for word in _WORD.findall(phrase)}
        shared = {"a", "an", "in", "normal", "bilateral", "lateral", "frontal", "anterior", "posterior", "apical"}
        self.foreign = {word for words in lists.values() for word in words} - self.own - named - shared
        self.scripts = set(map(_script, self.own | named))

    def is_foreign(self, text: str) -> bool:
        """More of its words belong to another language than to this one."""
        words = _WORD.findall(text)
        others = sum(word in self.foreign or self._is_spelt_otherwise(word) for word in words)
        return others > sum(word in self.own for word in words)

    def is_unknown(self, text: str, claims: int) -> bool:
        """Hardly a word of it is known. Only the list of English words is long enough to tell."""
        words = [word for word in _WORD.findall(text) if word.strip("x")]  # an anonymiser's XXXX
        known = claims + sum(word in self.own or word.endswith(_ENGLISH_ENDINGS) for word in words)
        return self.is_english and known < _LEAST_KNOWN_SHARE * len(words)

    def _is_spelt_otherwise(self, word: str) -> bool:
        if self.is_english:
            return len(word) > 2 and not word.isascii() and word not in self.own
        return _script(word) not in self.scripts


@functools.lru_cache(maxsize=4096)
def _script(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]
