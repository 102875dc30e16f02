"""Beam search for when only the best text's tokens are wanted. It finds the text that the stock loop finds.

That loop keeps its books in dozens of small tensor operations a step. Here they are lists, and a step in which no
text ends has nothing to enter.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import EosTokenCriteria, LogitsProcessorList, MaxLengthCriteria, StoppingCriteriaList

_NEVER = -1e9  # the stock loop's score for a beam that must not be chosen
_BLOCK = 128


def is_plain_search(config: Any, criteria: StoppingCriteriaList) -> bool:
    """Whether the one best text is wanted, and stops at the configuration's end tokens and length alone."""
    wants_the_best = config.num_return_sequences == 1 and not (config.do_sample or config.low_memory)
    if not wants_the_best or [type(each) for each in criteria] != [MaxLengthCriteria, EosTokenCriteria]:
        return False
    return criteria[0].max_length == config.max_length and criteria[1].eos_token_id is config._eos_token_tensor


def _largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` of each row. A long row's best lie in the blocks with the highest peaks, which are quicker to find."""
    blocks = scores.shape[1] // _BLOCK
    if blocks < 4 * count or not scores.is_cpu:
        return scores.topk(count)
    places = torch.arange(scores.shape[1], device=scores.device)
    highest = scores.unfold(1, _BLOCK, _BLOCK).amax(2).topk(count).indices
    leftover = places[blocks * _BLOCK :].expand(len(scores), -1)
    places = torch.cat([places.unfold(0, _BLOCK, _BLOCK)[highest].flatten(1), leftover], dim=1)
    best, among = scores.gather(1, places).topk(count)
    return best, places.gather(1, among)


class _Finished:
    """One study's best finished texts, as (score, tokens) with the best first."""

    def __init__(self, config: Any, prompt: list[int]) -> None:
        self.config, self.prompt_length = config, len(prompt)
        self.texts = [(_NEVER, prompt)] * config.num_beams
        self.is_final = False

    def _score(self, log_probability: float, length: int) -> float:
        return log_probability / (length - self.prompt_length) ** self.config.length_penalty

    def offer(self, log_probability: float, tokens: list[int]) -> None:
        if not self.is_final:
            entry = (self._score(log_probability, len(tokens)), tokens)
            self.texts = sorted([*self.texts, entry], key=lambda text: -text[0])[:-1]

    def close_unless_beaten_by(self, log_probability: float, length: int) -> None:
        """By the best running beam, as far as `early_stopping` looks ahead."""
        patience, worst = self.config.early_stopping, self.texts[-1][0]
        if patience == "never" and self.config.length_penalty > 0:
            length = self.config.max_length
        self.is_final |= (patience is True and worst > _NEVER) or not self._score(log_probability, length) > worst


def beam_search(
    next_logits: Callable[[Tensor], Tensor],
    reorder: Callable[[Tensor], None],
    tokens: Tensor,
    processors: LogitsProcessorList,
    config: Any,
) -> Tensor:
    """`tokens` has each study's prompt once per beam. `next_logits` reads the tokens that it has not seen yet."""
    beams, ends = config.num_beams, config._eos_token_tensor.tolist()
    studies = [_Finished(config, prompt) for prompt in tokens[::beams].tolist()]
    totals = tokens.new_tensor(([0.0] + [_NEVER] * (beams - 1)) * len(studies), dtype=torch.float32)
    wanted = (1 + len(ends)) * beams  # so that `beams` go on, even if every beam would rather end
    unread = tokens
    for length in range(tokens.shape[1] + 1, config.max_length + 1):
        scores = next_logits(unread)[:, -1].to(tokens.device, torch.float32)
        scores = processors(tokens, torch.log_softmax(scores, -1, out=scores if scores.is_cpu else None))
        best, words = _largest(scores, min(wanted, scores.shape[1]))
        best, places = (best + totals[:, None]).view(len(studies), -1).topk(wanted)
        parents, words = places // words.shape[1], words.view(len(studies), -1).gather(1, places)

        running, rankings = [], zip(best.tolist(), parents.tolist(), words.tolist(), strict=True)
        for number, (study, ranking) in enumerate(zip(studies, rankings, strict=True)):
            candidates = []
            for rank, (total, parent, token) in enumerate(zip(*ranking, strict=True)):
                row, is_end = number * beams + parent, token in ends or length == config.max_length
                if is_end and rank < beams:
                    study.offer(total, [*tokens[row].tolist(), token])
                candidates.append((total + _NEVER * is_end, row, token))
            candidates.sort(key=lambda candidate: -candidate[0])
            study.close_unless_beaten_by(candidates[0][0], length)
            running += candidates[:beams]
        if all(study.is_final for study in studies):
            break

        new_totals, *choices = zip(*running, strict=True)
        totals, (rows, new) = totals.new_tensor(new_totals), tokens.new_tensor(choices)
        unread = new[:, None]
        tokens = torch.cat([tokens[rows], unread], dim=1)
        reorder(rows)

    texts = [study.texts[0][1] for study in studies]
    filler, longest = int(config._pad_token_tensor or ends[0]), max(map(len, texts))  # stock passes over an id of 0
    return tokens.new_tensor([text + [filler] * (longest - len(text)) for text in texts])
