"""Scores for generated text and predicted findings."""
