"""Our beam loop finds the stock loop's texts, and leaves to that one what it cannot do."""

import random

import numpy as np
import pytest
import torch
from helpers import random_inputs, tiny_model
from transformers import EosTokenCriteria, MaxLengthCriteria

from radscribe import optimize
from radscribe.runtime import fast_generate
from radscribe.runtime.search import SearchSettings, TokenBans, _largest, candidates_from, search


@pytest.fixture
def tuned():
    return optimize(tiny_model("adcnet"))


@pytest.fixture
def searches(tuned, monkeypatch):
    calls = []
    monkeypatch.setattr(fast_generate, "search", lambda *args: (calls.append(1), search(*args))[1])
    return calls


def lively_scores(seed):
    """An untrained model hardly reads its text. These scores hang on all of it, so that texts end at any length."""
    table = 2 * torch.randn(997, 24, generator=torch.Generator().manual_seed(seed))
    table[:, 2] += 1
    return lambda tokens, scores: table[(tokens * torch.arange(1, 1 + tokens.shape[1]) ** 2).sum(1) % 997] + scores


def drawn_options(seed):
    choose = random.Random(seed).choice
    beams, lively = choose([1, 2, 3, 5]), lively_scores(seed)
    return {
        "num_beams": beams,
        "num_return_sequences": 1 if seed % 4 else beams,
        "length_penalty": choose([-0.5, 0.0, 1.0, 1.1, 2.0]),
        "early_stopping": choose([False, True, "never"]),
        "eos_token_id": choose([2, [2, 7]]),
        "pad_token_id": choose([0, 3]),
        "max_new_tokens": choose([1, 5, 9, 12, 18]),
        "no_repeat_ngram_size": choose([0, 2]),
        "suppress_tokens": choose([None, [0, 1, 3]]),
        "forced_eos_token_id": choose([None, None, 2]),
        "decoder_input_ids": choose([torch.tensor([[1]] * 3), torch.tensor([[1, 5], [1, 6], [1, 8]])]),
        "logits_processor": [lambda tokens, scores: lively(tokens, scores).log_softmax(1)],
    }


@pytest.mark.slow
def test_it_finds_the_stock_loops_texts(kind, searches):
    model, plain, inputs, lengths = optimize(tiny_model(kind)), tiny_model(kind), random_inputs(kind), set()
    searches.clear()  # of its own check
    for seed in range(80):
        options = drawn_options(seed)
        ours = model.generate(**inputs, **options)
        assert torch.equal(ours, plain.generate(**inputs, **options)), options
        lengths.add(ours.shape[1])
    covered = sum(drawn_options(seed)["num_return_sequences"] == 1 for seed in range(80))
    assert len(searches) == covered and len(lengths) > 8


@pytest.mark.parametrize("beams", [1, 3])
def test_dropping_the_finished_studies_changes_no_text(beams):
    lively, prompts = lively_scores(0), np.arange(3, 11).repeat(beams)[:, None]
    settings, rows = SearchSettings(18, [2], 0, beams, early_stopping=True), []

    def logits(tokens):
        rows.append(len(tokens))
        return lively(torch.from_numpy(tokens), 0).numpy()

    candidates = candidates_from(logits, TokenBans(24))
    whole, dropped = (search(candidates, lambda _: None, prompts, settings, keep) for keep in (None, lambda _: None))
    assert np.array_equal(dropped, whole) and rows[-1] < rows[0]


def test_it_keeps_to_the_only_text_that_is_allowed(tuned, searches):
    options = {"num_beams": 4, "prefix_allowed_tokens_fn": lambda study, tokens: [2 if len(tokens) > study else 9]}
    texts = tuned.generate(**random_inputs("adcnet"), **options, max_new_tokens=6, pad_token_id=3)
    assert texts.tolist() == [[1, 2, 3, 3], [1, 9, 2, 3], [1, 9, 9, 2]] and searches


@pytest.mark.parametrize(
    "criterion",
    [MaxLengthCriteria(2), EosTokenCriteria(list(range(24))), lambda tokens, *_: tokens[:, 0] >= 0],
    ids=["length", "ends", "function"],
)
def test_the_callers_stopping_criteria_hold(criterion, tuned, searches):
    options = {"num_beams": 2, "min_new_tokens": 6, "max_new_tokens": 8, "stopping_criteria": [criterion]}
    assert tuned.generate(**random_inputs("adcnet"), **options).shape == (3, 2) and not searches


def test_a_hook_on_the_model_sees_every_step(tuned):
    model, calls = tuned, []
    model.register_forward_hook(lambda *_: calls.append(1))
    model.generate(**random_inputs("adcnet"), num_beams=2, min_new_tokens=5, max_new_tokens=5)
    assert len(calls) == 5


@pytest.mark.parametrize("width", [20, 4096, 30522])
def test_the_search_by_blocks_finds_the_largest_scores(width):
    scores = torch.randn(4, width, generator=torch.Generator().manual_seed(0))
    scores[0, -1], scores[1, 3:11] = 9, scores[1, 3:11] + 9  # in the last, short block; all in one block
    scores[2, : width // 2] = -torch.inf
    assert np.array_equal(np.sort(_largest(scores.numpy(), 8)), scores.topk(8).indices.sort().values)
