"""Which device to use, and which number format suits it."""

import torch

DTYPES = {"no": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}  # by Accelerate's names


def default_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def choose_device(name: str | None) -> torch.device:
    """transformers would fall back to the CPU for some devices that are not there."""
    if name is None:
        return default_device()
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"--device {name}: {str(error).splitlines()[0]}") from None


def has_bfloat16(device: torch.device) -> bool:
    """Whether it computes in bfloat16. Where that is only emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and not _is_amx_hidden()


def _is_amx_hidden() -> bool:
    """The Xeons that have AVX-512 FP16 owe their bfloat16 speed to AMX, which a virtual machine may switch off."""
    features = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return bool(features.get("avx512_fp16")) and not features.get("amx_bf16")


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """`float32`, `bfloat16`, `float16`, or `auto`: bfloat16 where the hardware has it."""
    if name == "auto":
        return torch.bfloat16 if has_bfloat16(device) else torch.float32
    return getattr(torch, name)


def choose_precision(setting: str, device: torch.device | None = None) -> str:
    """Accelerate's name for a setting. `auto` is bfloat16 where the hardware has it."""
    if setting != "auto":
        return setting
    return "bf16" if has_bfloat16(device or default_device()) else "no"
