"""Configs and models. The files in this folder travel to the Hub as remote code."""

from .configuration_adcnet import ADCNetConfig
from .configuration_swin_bart import SwinBartConfig
from .modeling_adcnet import ADCNetForConditionalGeneration
from .modeling_swin_bart import SwinBartForConditionalGeneration

__all__ = ["ADCNetConfig", "ADCNetForConditionalGeneration", "SwinBartConfig", "SwinBartForConditionalGeneration"]
