import math

import pytest
import torch

from radscribe.evaluation.bleu import corpus_bleu
from radscribe.evaluation.label_head import auroc, break_even_threshold


def test_bleu_worked_example():
    # 4 of 5 words (the second "a" is clipped), 3 of 4 pairs, 2 of 3 triples, 1 of 2 quadruples; 5 words for 6.
    expected = (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25 * math.exp(1 - 6 / 5)
    assert corpus_bleu([list("abcda")], [list("abcdef")]) == pytest.approx(expected)
    assert corpus_bleu([[]], [list("abcd")]) == 0


def test_auroc_counts_pairs_and_halves_ties():
    scores = torch.tensor([1.0, 2, 3, 4, 5, 4, 5, 6, 7, 8])
    assert auroc(scores, torch.arange(10) >= 5) == pytest.approx(23 / 25)
    assert auroc(scores, torch.arange(10) >= 6) is None


@pytest.mark.parametrize("cases", [0, 2, 4])
def test_the_threshold_flags_as_many_as_there_are(cases):
    scores = torch.tensor([0.1, 0.9, 0.4, 0.6])
    assert (scores >= break_even_threshold(scores, torch.arange(4) < cases)).sum() == cases
