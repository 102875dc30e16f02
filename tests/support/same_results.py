"""Comparing what two ways of running a model give."""

import pytest


def assert_same(exported, original, tolerance):
    if isinstance(original, dict):
        assert list(exported) == list(original)
        exported, original = list(exported.values()), list(original.values())
    if isinstance(original, list):
        for pair in zip(exported, original, strict=True):
            assert_same(*pair, tolerance)
    else:
        assert exported == (pytest.approx(original, abs=tolerance) if isinstance(original, float) else original)
