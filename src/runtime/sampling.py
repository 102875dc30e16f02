"""Greedy search and sampling for when only the tokens are wanted. With one seed, it draws what the stock loop draws."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList, StoppingCriteriaList


def sample(
    next_logits: Callable[[Tensor], Tensor],
    tokens: Tensor,
    processors: LogitsProcessorList,
    criteria: StoppingCriteriaList,
    config: Any,
) -> Tensor:
    """`tokens` has a prompt for each text. `next_logits` reads the tokens that it has not seen yet."""
    pads = any(hasattr(criterion, "eos_token_id") for criterion in criteria)
    is_done, unread = torch.zeros_like(tokens[:, 0], dtype=torch.bool), tokens
    while not is_done.all():
        scores = processors(tokens, next_logits(unread)[:, -1].to(tokens.device, torch.float32))
        new = torch.multinomial(scores.softmax(-1), 1)[:, 0] if config.do_sample else scores.argmax(-1)
        unread = (torch.where(is_done, config._pad_token_tensor, new) if pads else new)[:, None]
        tokens = torch.cat([tokens, unread], dim=1)
        is_done |= criteria(tokens, None)
    return tokens
