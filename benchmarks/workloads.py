"""The work that speed.py times: each piece from stock parts, and from radscribe. Every text runs to its full length."""

import copy
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from PIL import Image, ImageFilter
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import BartConfig, BartForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

from radscribe import optimize
from radscribe.inference.precision import choose_dtype
from radscribe.modeling import (
    ADCNetConfig,
    ADCNetForConditionalGeneration,
    SwinBartConfig,
    SwinBartForConditionalGeneration,
)
from radscribe.processing import RadscribeImageProcessor
from radscribe.runtime.onnx.cache import OnnxCache
from radscribe.training.recipe import TrainingSection
from radscribe.training.stepping import batch_norms, build_optimizer, freeze_batch_norm

Work = Callable[[], object]

STUDIES = 16
REPORT = {"num_beams": 3, "min_new_tokens": 60, "max_new_tokens": 60}
CAPTION = {"num_beams": 4, "min_new_tokens": 40, "max_new_tokens": 40, "no_repeat_ngram_size": 3}


class StockReporter(nn.Module):
    """ResNet-101, a linear layer, and BART with 3 + 3 layers of width 512."""

    def __init__(self) -> None:
        super().__init__()
        self.tower = timm.create_model("resnet101", num_classes=0, global_pool="")
        self.projection = nn.Linear(2048, 512)
        sizes = {"layers": 3, "attention_heads": 8, "ffn_dim": 512}
        both = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
        self.bart = BartForConditionalGeneration(BartConfig(vocab_size=760, d_model=512, **both))

    def regions(self, pixels: Tensor, tower: nn.Module | None = None) -> Tensor:
        features = tower(pixels.flatten(0, 1)) if tower else self.tower(pixels.flatten(0, 1)).flatten(2).mT
        return self.projection(features.reshape(len(pixels), -1, 2048))

    def forward(self, pixels: Tensor, tower: nn.Module | None) -> Tensor:
        return self.bart.generate(inputs_embeds=self.regions(pixels, tower), **REPORT)


class StockCaptioner(nn.Module):
    """Swin-B, a linear layer, pooling to 29 tokens, and BART-base's decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.tower = timm.create_model("swin_base_patch4_window7_224", num_classes=0, global_pool="")
        self.projection = nn.Linear(1024, 768)
        sizes = {"decoder_layers": 6, "decoder_attention_heads": 12, "decoder_ffn_dim": 3072, "encoder_layers": 0}
        self.bart = BartForConditionalGeneration(BartConfig(vocab_size=30522, d_model=768, **sizes))

    def forward(self, pixels: Tensor, tower: nn.Module | None) -> Tensor:
        regions = self.projection(tower(pixels) if tower else self.tower(pixels).flatten(1, 2))
        return self.bart.generate(encoder_outputs=BaseModelOutput(F.adaptive_avg_pool1d(regions.mT, 29).mT), **CAPTION)


def pictures(*shape: int) -> Tensor:
    """Soft shapes, which differ from one another as noise does not."""
    coarse = torch.randn(int(np.prod(shape)), 3, 7, 7, generator=torch.Generator().manual_seed(0))
    return F.interpolate(coarse, 224, mode="bicubic").unflatten(0, shape)


@cache
@torch.no_grad()
def plain(is_reporter: bool) -> nn.Module:
    """No two weights are equal, or an export would merge them. Batch norm has the statistics of `pictures`."""
    torch.manual_seed(0)
    model = (
        ADCNetForConditionalGeneration(ADCNetConfig())
        if is_reporter
        else SwinBartForConditionalGeneration(SwinBartConfig())
    )
    for name, weight in model.named_parameters():
        if name.endswith("bn3.weight"):
            weight.fill_(0.05)  # with each block at full strength, a random ResNet magnifies any rounding
        if weight.ndim == 1:
            weight += 0.01 * torch.randn_like(weight)
    if norms := batch_norms(model):
        for norm in norms:
            norm.momentum = None
        model.encoder.tower.train()(pictures(8))
    return model.eval()


@cache
def exported(is_reporter: bool) -> TemporaryDirectory[str]:
    """A cache with the model's graphs, so that float32 and int8 share one export."""
    from radscribe.runtime.onnx.graphs import decoder_graphs, tower_graph  # a GPU's run needs no `onnx` extra

    model, cache_dir = plain(is_reporter), TemporaryDirectory()

    def write(folder: Path) -> None:
        for name, graph in (decoder_graphs(model) | {"tower": tower_graph(model.encoder.tower, (224, 224))}).items():
            (folder / f"{name}.onnx").write_bytes(graph.SerializeToString())

    OnnxCache(Path(cache_dir.name)).add("random", model, write)
    return cache_dir


@cache
def ours(is_reporter: bool, way: str, device: torch.device) -> nn.Module:
    model = copy.deepcopy(plain(is_reporter))
    if way in ("onnx", "int8"):
        rounding = {"quantize": "int8", "calibration": pictures(16)} if way == "int8" else {}
        return optimize(model, "onnx", cache_dir=Path(exported(is_reporter).name), **rounding)
    dtype = choose_dtype("auto", device) if way == "auto" else torch.float32
    return optimize(model.to(device, dtype), way)


@cache
def stock(is_reporter: bool, device: torch.device) -> nn.Module:
    return (StockReporter() if is_reporter else StockCaptioner()).to(device).eval()


def stock_to_text(shape: tuple[int, ...], way: str | None, device: torch.device) -> Work:
    """With a `way`, its tower is the graph that radscribe runs: the most that a user could gain by exporting theirs."""
    tower = way and ours(len(shape) > 1, way, device).encoder.tower
    return torch.no_grad()(partial(stock(len(shape) > 1, device), pictures(*shape).to(device), tower))


def our_to_text(shape: tuple[int, ...], way: str, device: torch.device) -> Work:
    options = REPORT if len(shape) > 1 else CAPTION
    return partial(ours(len(shape) > 1, way, device).generate, pictures(*shape).to(device), **options)


def training_step(
    model: nn.Module, loss: Callable[[Tensor, Tensor], Tensor], optimizer: torch.optim.Optimizer, device: torch.device
) -> Work:
    """Both sides freeze batch norm, as the recipes do, and take bfloat16 where the hardware has it."""
    views, labels = pictures(STUDIES, 2).to(device), torch.randint(4, 760, (STUDIES, 60), device=device)
    freeze_batch_norm(model.train())
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=choose_dtype("auto", device) == torch.bfloat16)

    def step() -> None:
        autocast(loss)(views, labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def stock_training(device: torch.device) -> Work:
    model = StockReporter().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    return training_step(
        model, lambda x, y: model.bart(inputs_embeds=model.regions(x), labels=y).loss, optimizer, device
    )


def our_training(device: torch.device) -> Work:
    model = optimize(ADCNetForConditionalGeneration(ADCNetConfig()).to(device))
    findings, optimizer = (
        torch.randint(2, (STUDIES, 14), device=device).float(),
        build_optimizer(model, TrainingSection()),
    )
    return training_step(model, lambda x, y: model(x, labels=y, finding_labels=findings).loss, optimizer, device)


def jpeg() -> bytes:
    """2,544 x 3,056 grey pixels with some grain, about 1.5 MB like MIMIC-CXR's files."""
    rng = np.random.default_rng(0)
    shapes = Image.fromarray(rng.integers(20, 235, (40, 33), dtype=np.uint8)).resize((2544, 3056), Image.BICUBIC)
    grainy = np.asarray(shapes.filter(ImageFilter.SMOOTH)) + rng.normal(0, 2, (3056, 2544))
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()


def stock_reading(device: torch.device) -> Work:
    content = jpeg()

    def read() -> Tensor:
        image = Image.open(io.BytesIO(content)).convert("RGB").resize((256, 308)).crop((16, 42, 240, 266))
        return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 127.5 - 1

    return read


def our_reading(device: torch.device) -> Work:
    return partial(RadscribeImageProcessor(), jpeg())


@dataclass(frozen=True)
class Workload:
    """`sides` build the work, and the first is the stock stack in float32. Quick work has more `repeats` per run."""

    title: str
    sides: dict[str, Callable[[torch.device], Work]]
    images: int
    repeats: int = 1

    def sides_on(self, device: torch.device) -> list[str]:
        """ONNX is for a CPU, and compiling for a GPU."""
        return [name for name in self.sides if ("compile" if device.type == "cpu" else "ONNX") not in name]


def to_text(title: str, *shape: int, repeats: int = 1) -> Workload:
    sides = {
        "stock": partial(stock_to_text, shape, None),
        "stock, ONNX tower": partial(stock_to_text, shape, "onnx"),
        "stock, ONNX int8 tower": partial(stock_to_text, shape, "int8"),
        "radscribe, torch": partial(our_to_text, shape, "auto"),
        "radscribe, compile": partial(our_to_text, shape, "compile"),
        "radscribe, ONNX": partial(our_to_text, shape, "onnx"),
        "radscribe, ONNX int8": partial(our_to_text, shape, "int8"),
    }
    return Workload(title, sides, int(np.prod(shape)), repeats)


WORKLOADS = {
    "batch": to_text("ADCNet, 16 studies", STUDIES, 2),
    "single": to_text("ADCNet, 1 study", 1, 2, repeats=3),
    "caption": to_text("Swin-BART, 16 images", STUDIES),
    "training": Workload(
        "ADCNet training step, 16 studies", {"stock": stock_training, "radscribe, torch": our_training}, 2 * STUDIES
    ),
    "jpeg": Workload("a full-size JPEG to a tensor", {"stock": stock_reading, "radscribe": our_reading}, 1, 10),
}
