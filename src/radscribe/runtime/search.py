"""Greedy and beam search over a cached decoder, with NumPy alone. It finds the text that transformers finds."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class TokenBans:
    """The bans on suppressed tokens, an early end and repeated n-grams, as places in the scores.

    transformers' processors copy the scores of the whole vocabulary up to twice each, to change a few of them.
    """

    def __init__(self, vocab_size: int) -> None:
        self.vocab_size = vocab_size
        self.banned: list[tuple[float, list[int]]] = []
        self.ngram_sizes: list[int] = []

    def ban(self, tokens: Iterable[int], until: float = math.inf) -> None:
        """For as long as a text has fewer than `until` tokens."""
        self.banned.append((until, [token for token in tokens if 0 <= token < self.vocab_size]))

    def places(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the tokens that must not follow these texts."""
        texts, written = tokens.shape
        banned = np.array([token for until, words in self.banned if written < until for token in words], np.int64)
        rows, words = [np.arange(texts).repeat(len(banned))], [np.tile(banned, texts)]
        for size in self.ngram_sizes:
            if written >= size:
                ngrams = sliding_window_view(tokens, size, axis=1)
                row, start = (ngrams[:, :, :-1] == tokens[:, None, written - size + 1 :]).all(2).nonzero()
                rows.append(row)
                words.append(ngrams[row, start, -1])
        return np.concatenate(rows), np.concatenate(words)


_NEVER = -1e9  # transformers' score for a beam that must not be chosen
_BLOCK = 128

# From the texts so far and a count, that many log-probabilities and tokens for each text to go on with. A count of 1
# asks for the likeliest token alone, whose score is not used.
Candidates = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class SearchSettings:
    """The names are those of transformers' `GenerationConfig`. `ends` and `pad` are token ids."""

    max_length: int
    ends: Sequence[int]
    pad: int
    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False


class _Finished:
    """One study's best finished texts, as (score, tokens) with the best first."""

    def __init__(self, settings: SearchSettings, prompt: list[int]) -> None:
        self.settings, self.prompt_length = settings, len(prompt)
        self.texts = [(_NEVER, prompt)] * settings.num_beams
        self.is_final = False

    def _score(self, log_probability: float, length: int) -> float:
        return log_probability / (length - self.prompt_length) ** self.settings.length_penalty

    def offer(self, log_probability: float, tokens: list[int]) -> None:
        if not self.is_final:
            entry = (self._score(log_probability, len(tokens)), tokens)
            self.texts = sorted([*self.texts, entry], key=lambda text: -text[0])[:-1]

    def close_unless_beaten_by(self, log_probability: float, length: int) -> None:
        """By the best running beam, as far as `early_stopping` looks ahead."""
        patience, worst = self.settings.early_stopping, self.texts[-1][0]
        if patience == "never" and self.settings.length_penalty > 0:
            length = self.settings.max_length
        self.is_final |= (patience is True and worst > _NEVER) or not self._score(log_probability, length) > worst


def search(
    candidates: Candidates,
    reorder: Callable[[np.ndarray], None],
    tokens: np.ndarray,
    settings: SearchSettings,
    keep: Callable[[np.ndarray], None] | None = None,
) -> np.ndarray:
    """Each study's best text, padded. `tokens` has each study's prompt once per beam.

    Greedy search is the search with one beam, which ends with its first finished text.

    Args:
        keep: Makes the decoder go on with the studies of this mask alone. With it, a finished one costs no more.
    """
    beams, ends = settings.num_beams, settings.ends
    everyone = studies = [_Finished(settings, prompt) for prompt in tokens[::beams].tolist()]
    totals = np.array(([0.0] + [_NEVER] * (beams - 1)) * len(studies), np.float32)
    wanted = (1 + len(ends)) * beams if beams > 1 else 1  # so that `beams` go on, even if every beam would rather end
    for length in range(tokens.shape[1] + 1, settings.max_length + 1):
        scores, words = candidates(tokens, wanted)
        scores = (scores + totals[:, None]).reshape(len(studies), -1)
        places = np.argsort(-scores, axis=1, kind="stable")[:, :wanted]
        best, chosen = (np.take_along_axis(each.reshape(len(studies), -1), places, 1) for each in (scores, words))

        running = []
        rankings = zip(best.tolist(), (places // words.shape[1]).tolist(), chosen.tolist(), strict=True)
        for number, (study, ranking) in enumerate(zip(studies, rankings, strict=True)):
            going_on = []
            for rank, (total, parent, token) in enumerate(zip(*ranking, strict=True)):
                row, is_end = number * beams + parent, token in ends or length == settings.max_length
                if is_end and rank < beams:
                    study.offer(total, [*tokens[row].tolist(), token])
                going_on.append((total + _NEVER * is_end, row, token))
            going_on.sort(key=lambda candidate: -candidate[0])
            study.close_unless_beaten_by(going_on[0][0], length)
            running += going_on[:beams]
        if all(study.is_final for study in studies):
            break

        new_totals, rows, new = map(np.array, zip(*running, strict=True))
        totals, tokens = new_totals.astype(np.float32), np.column_stack([tokens[rows], new])
        reorder(rows)
        if keep and not (is_open := np.array([not study.is_final for study in studies])).all():
            keep(is_open)
            studies = [study for study in studies if not study.is_final]
            totals, tokens = totals[is_open.repeat(beams)], tokens[is_open.repeat(beams)]

    return padded([study.texts[0][1] for study in everyone], settings)


def padded(texts: list[list[int]], settings: SearchSettings) -> np.ndarray:
    filler = settings.pad if settings.num_beams == 1 else settings.pad or settings.ends[0]  # as in transformers
    longest = max(map(len, texts))
    return np.array([text + [filler] * (longest - len(text)) for text in texts], np.int64)


def candidates_from(next_logits: Callable[[np.ndarray], np.ndarray], bans: TokenBans) -> Candidates:
    """For a decoder whose logits are arrays, which this overwrites."""

    def candidates(tokens: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        logits = next_logits(tokens)
        normaliser = log_sum_exp(logits) if count > 1 else None
        logits[bans.places(tokens)] = -np.inf
        if normaliser is None:
            return np.zeros((len(tokens), 1), np.float32), logits.argmax(1)[:, None]
        words = _largest(logits, min(count, logits.shape[1]))
        return np.take_along_axis(logits, words, 1) - normaliser[:, None], words

    return candidates


def log_sum_exp(logits: np.ndarray) -> np.ndarray:
    peaks = logits.max(1)
    shifted = logits - peaks[:, None]
    return peaks + np.log(np.exp(shifted, out=shifted).sum(1))


def _largest(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of each row's `count` best. A long row's lie in the blocks with the highest peaks."""
    rows, width = scores.shape
    if width < 4 * count * _BLOCK:
        return np.argpartition(scores, -count, axis=1)[:, -count:]
    blocks = _largest(np.maximum.reduceat(scores, np.arange(0, width, _BLOCK), axis=1), count)
    places = (blocks[:, :, None] * _BLOCK + np.arange(_BLOCK)).reshape(rows, -1)
    among = np.where(places < width, np.take_along_axis(scores, np.minimum(places, width - 1), 1), np.nan)
    return np.take_along_axis(places, np.argpartition(-among, count - 1, axis=1)[:, :count], 1)  # NaN sorts last


Logits = TypeVar("Logits")


class Decoding(Generic[Logits]):
    """The books of a cached decoder, for the length of one search. A subclass holds the tables, and computes a step.

    Nothing is copied when beams change places. A study's beams write their keys and values into one table, and each
    beam has a mask of the entries that its ancestors wrote: only the masks are reordered.

    Args:
        repeats_start: The decoder reads the first token twice.
        most_positions: How many tokens it can read, if there is a limit.
    """

    def __init__(self, rows: int, beams: int, repeats_start: bool, most_positions: int | None) -> None:
        self.beams, self.groups, self.most_positions = beams, rows // beams, most_positions
        self.repeats_start, self.seen = repeats_start, 0
        self._newest = np.tile(np.where(np.eye(beams), 0, -np.inf).astype(np.float32), (self.groups, 1))
        self._ancestry = self._newest[:, :0]

    def step(self, tokens: np.ndarray) -> Logits:
        """Read one token, (groups, beams), at the position `seen`."""
        raise NotImplementedError

    def next_logits(self, tokens: np.ndarray) -> Logits:
        """(rows, vocabulary), for the texts so far. Only their unread tokens are computed."""
        if self.repeats_start:
            tokens = np.column_stack([tokens[:, 0], tokens])
        if self.most_positions is not None and tokens.shape[1] > self.most_positions:
            raise ValueError(f"the text has {tokens.shape[1]} tokens, and this decoder holds {self.most_positions}")
        for token in tokens.T[self.seen :]:
            self._ancestry = np.hstack([self._ancestry, self._newest])
            logits = self.step(np.array(token).reshape(self.groups, self.beams))
            self.seen += 1
        return logits

    @property
    def entries(self) -> int:
        """How many of a table's entries are taken. During a step, the last `beams` are that step's."""
        return self._ancestry.shape[1]

    def visible(self, used: int, held: int) -> np.ndarray:
        """(groups, 1, beams, held), to add to scores: 0 for a beam's own history among the first `used` entries."""
        mask = np.full((len(self._newest), held), -np.inf, np.float32)
        mask[:, :used] = self._ancestry[:, :used]
        return mask.reshape(self.groups, 1, self.beams, held)

    def drop_dead_entries(self) -> np.ndarray:
        """Forget what only abandoned beams wrote. Returns each group's entries that stay, in their new order."""
        earlier = self._ancestry[:, : -self.beams]
        is_dead = np.isinf(earlier.reshape(self.groups, self.beams, -1)).all(1)
        kept = np.argsort(is_dead, axis=1, kind="stable")[:, : (~is_dead).sum(1).max()]
        self._ancestry = np.hstack([np.take_along_axis(earlier, kept.repeat(self.beams, 0), 1), self._newest])
        return kept

    def reorder(self, rows: np.ndarray) -> None:
        self._ancestry = self._ancestry[rows]

    def keep(self, groups: np.ndarray) -> None:
        """Go on with the groups of this mask alone. A subclass drops the others from its tables."""
        rows, self.groups = groups.repeat(self.beams), int(groups.sum())
        self._ancestry, self._newest = self._ancestry[rows], self._newest[rows]
