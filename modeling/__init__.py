"""Configs and models. The files in this folder travel to the Hub as remote code."""

# This sets off the registration, which imports the modules below and must not find one of them half imported.
import transformers  # noqa: F401

from .configuration_adcnet import ADCNetConfig
from .configuration_radscribe import Capabilities, RadscribeConfig
from .configuration_swin_bart import SwinBartConfig
from .modeling_adcnet import ADCNetForConditionalGeneration
from .modeling_radscribe import ImageEncoding, RadscribeModel
from .modeling_swin_bart import SwinBartForConditionalGeneration
from .transformer import Decoder
from .vision_tower import VisionTower

__all__ = [
    "ADCNetConfig",
    "ADCNetForConditionalGeneration",
    "Capabilities",
    "Decoder",
    "ImageEncoding",
    "RadscribeConfig",
    "RadscribeModel",
    "SwinBartConfig",
    "SwinBartForConditionalGeneration",
    "VisionTower",
]
