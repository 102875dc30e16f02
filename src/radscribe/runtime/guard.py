"""Letting tuned code run only where it has been seen to give what the plain code gives."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules

logger = logging.getLogger(__name__)


def computing_dtype(weight: Tensor) -> torch.dtype:
    kind = weight.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype


class Guard:
    """One model's record of its checks. After one failure, all of its tuned code steps aside."""

    def __init__(self) -> None:
        self.has_failed = False
        self.passed: set[tuple[type, torch.device, torch.dtype]] = set()

    def allows(self, part: nn.Module, applies: Callable[[], bool], check: Callable[[float], None]) -> bool:
        """Whether the tuned form of `part` may run now.

        Args:
            applies: Whether the tuned code covers `part` as it is now.
            check: Raises if the two forms differ by more than the given share. It runs once per device and dtype.
        """
        if self.has_failed or torch.compiler.is_compiling():
            return False
        with self.stepping_aside_on_failure():
            if not applies():
                return False
            weight = next(part.parameters())
            if (case := (type(part), weight.device, computing_dtype(weight))) not in self.passed:
                with torch.no_grad():
                    check(1e-3 if weight.is_cpu and case[2] == torch.float32 else 0.1)  # a GPU rounds float32 too
                self.passed.add(case)
        return not self.has_failed

    @contextmanager
    def stepping_aside_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a private name that has changed can fail in any way
            self.has_failed = True
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            logger.warning("the tuned code failed its check (%s), so this model runs the plain, slower code", cause)


@contextmanager
def evaluating(part: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each module gets its own mode back."""
    modes = {module: module.training for module in part.modules()}
    part.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def is_unaltered(parts: Iterable[nn.Module], caller: nn.Module | None = None) -> bool:
    """Whether reading the weights is the same as calling the modules: no hook, adapter, offloading or quantising.

    Args:
        caller: A module whose `forward` is passed over too, whatever its class.
    """
    if modules._global_forward_hooks or modules._global_forward_pre_hooks:
        return False
    if caller and (_is_hooked(caller) or not _has_own_forward(caller)):
        return False
    return all(
        type(part).__module__.startswith(("torch.nn.modules.", "timm.", "transformers.", "radscribe.modeling."))
        and not _is_hooked(part)
        and "forward" not in vars(part)
        and all(type(weight) is nn.Parameter for weight in part._parameters.values() if weight is not None)
        for part in parts
    )


def _is_hooked(part: nn.Module) -> bool:
    """The hooks that transformers leaves behind to collect hidden states change nothing."""
    hooks = [hook for hook in part._forward_hooks.values() if getattr(hook, "__name__", "") != "output_capturing_hook"]
    return bool(hooks or part._forward_pre_hooks or part._backward_hooks)


def _has_own_forward(model: nn.Module) -> bool:
    """Whether `forward` is the class's. Accelerate's wrapper for mixed precision changes only the number format."""
    forward = model.forward
    if getattr(forward, "__globals__", {}).get("__name__") == "accelerate.utils.operations":
        forward = vars(model).get("_original_forward", forward)
    return getattr(forward, "__func__", None) is type(model).forward


def require_close(tuned: Tensor, plain: Tensor, tolerance: float) -> None:
    """`tolerance` is a share of the plain values' spread."""
    known = plain.isfinite()
    if tuned.shape != plain.shape or not torch.equal(tuned.isfinite(), known):
        raise ValueError("its values differ from the plain ones")
    tuned, plain = tuned[known].float(), plain[known].float()
    if (tuned - plain).norm() > tolerance * (plain - plain.mean()).norm():
        raise ValueError("its values differ from the plain ones")


@contextmanager
def quiet() -> Iterator[None]:
    """The ONNX tools remark on their own internals, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
