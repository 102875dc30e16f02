"""The work that speed.py times: each piece from stock parts, and from radscribe. Every text runs to its full length."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import timm
import torch
from PIL import Image, ImageFilter
from torch import Tensor, nn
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
from radscribe.modeling.modeling_radscribe import ImageEncoding
from radscribe.processing import RadscribeImageProcessor
from radscribe.training.optimization import build_optimizer
from radscribe.training.recipe import TrainingSection
from radscribe.training.stepping import freeze_batch_norm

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

    def regions(self, pixels: Tensor) -> Tensor:
        return self.projection(self.tower(pixels.flatten(0, 1)).flatten(2).mT.reshape(len(pixels), -1, 2048))


def adcnet(device: torch.device, dtype: torch.dtype = torch.float32) -> ADCNetForConditionalGeneration:
    return optimize(ADCNetForConditionalGeneration(ADCNetConfig()).to(device, dtype).eval())


def pixels(studies: int, device: torch.device) -> Tensor:
    return torch.randn(studies, 2, 3, 224, 224, device=device)


def stock_decoding(model: nn.Module, memory: Tensor, options: dict[str, int]) -> Work:
    return lambda: model.generate(encoder_outputs=BaseModelOutput(memory), **options)


def stock_report_decoding(device: torch.device) -> Work:
    return stock_decoding(StockReporter().bart.to(device).eval(), torch.randn(STUDIES, 98, 512, device=device), REPORT)


def our_report_decoding(device: torch.device) -> Work:
    memory = torch.randn(STUDIES, 98, 512, device=device)
    encoding = ImageEncoding(memory, mask=memory.new_ones(STUDIES, 98, dtype=torch.bool))
    return partial(adcnet(device).generate, encoder_outputs=encoding, **REPORT)


def stock_caption_decoding(device: torch.device) -> Work:
    sizes = {"decoder_layers": 6, "decoder_attention_heads": 12, "decoder_ffn_dim": 3072, "encoder_layers": 0}
    model = BartForConditionalGeneration(BartConfig(vocab_size=30522, d_model=768, **sizes))
    return stock_decoding(model.to(device).eval(), torch.randn(STUDIES, 29, 768, device=device), CAPTION)


def our_caption_decoding(device: torch.device) -> Work:
    model = optimize(SwinBartForConditionalGeneration(SwinBartConfig()).to(device).eval())
    return partial(
        model.generate, encoder_outputs=ImageEncoding(torch.randn(STUDIES, 29, 768, device=device)), **CAPTION
    )


def stock_pixels_to_text(studies: int, device: torch.device) -> Work:
    model, views = StockReporter().to(device).eval(), pixels(studies, device)
    return torch.no_grad()(lambda: model.bart.generate(inputs_embeds=model.regions(views), **REPORT))


def our_pixels_to_text(studies: int, device: torch.device) -> Work:
    return partial(adcnet(device, choose_dtype("auto", device)).generate, pixels(studies, device), **REPORT)


def training_step(
    loss: Callable[[Tensor, Tensor], Tensor], optimizer: torch.optim.Optimizer, device: torch.device
) -> Work:
    views, labels = pixels(STUDIES, device), torch.randint(4, 760, (STUDIES, 60), device=device)

    def step() -> None:
        loss(views, labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def stock_training(device: torch.device) -> Work:
    model = StockReporter().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    return training_step(lambda x, y: model.bart(inputs_embeds=model.regions(x), labels=y).loss, optimizer, device)


def our_training(device: torch.device) -> Work:
    """As the recipes train: frozen batch norm, a fused optimiser, and bfloat16 where the hardware has it."""
    model, findings = adcnet(device).train(), torch.randint(2, (STUDIES, 14), device=device).float()
    freeze_batch_norm(model.encoder.tower)
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=choose_dtype("auto", device) == torch.bfloat16)
    loss = autocast(lambda x, y: model(x, labels=y, finding_labels=findings).loss)
    return training_step(loss, build_optimizer(model, TrainingSection()), device)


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
    """`sides` build the stock work and ours. Quick work has more `repeats` per run."""

    title: str
    sides: tuple[Callable[[torch.device], Work], ...]
    repeats: int = 1


def both_ways_to_text(studies: int) -> tuple[Callable[[torch.device], Work], ...]:
    return partial(stock_pixels_to_text, studies), partial(our_pixels_to_text, studies)


WORKLOADS = {
    "report": Workload("ADCNet decoding, 16 studies, float32", (stock_report_decoding, our_report_decoding), 2),
    "caption": Workload("Swin-BART decoding, 16 images, float32", (stock_caption_decoding, our_caption_decoding)),
    "batch": Workload("ADCNet from pixels to text, 16 studies", both_ways_to_text(STUDIES)),
    "single": Workload("the same, 1 study", both_ways_to_text(1), 3),
    "training": Workload("ADCNet training step, 16 studies, tower included", (stock_training, our_training)),
    "jpeg": Workload("a full-size JPEG to a tensor", (stock_reading, our_reading), 10),
}
