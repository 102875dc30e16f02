"""Importing this module makes the models known to transformers, which then needs no `trust_remote_code`."""

from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoModelForImageTextToText, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from .modeling import ADCNetConfig, ADCNetForConditionalGeneration, SwinBartConfig, SwinBartForConditionalGeneration
from .processing import ADCNetProcessor, RadiologyReportPipeline, RadscribeImageProcessor, SwinBartProcessor

TASK = "radiology-report"
FAMILIES = {
    "adcnet": (ADCNetConfig, ADCNetForConditionalGeneration, ADCNetProcessor),
    "swin_bart": (SwinBartConfig, SwinBartForConditionalGeneration, SwinBartProcessor),
}

for model_type, (config, model, processor) in FAMILIES.items():
    AutoConfig.register(model_type, config, exist_ok=True)
    AutoModel.register(config, model, exist_ok=True)
    AutoModelForImageTextToText.register(config, model, exist_ok=True)
    backends = dict.fromkeys(("pil", "torchvision"), RadscribeImageProcessor)  # the same pixels whichever is asked for
    AutoImageProcessor.register(config, image_processor_classes=backends, exist_ok=True)
    AutoProcessor.register(config, processor, exist_ok=True)

PIPELINE_REGISTRY.register_pipeline(TASK, RadiologyReportPipeline, pt_model=AutoModel, type="image")
