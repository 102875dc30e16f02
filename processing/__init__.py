"""From files and text to tensors, and back to prose. The files in this folder travel to the Hub as remote code."""

# This sets off the registration, which imports the modules below and must not find one of them half imported.
import transformers  # noqa: F401

from .finding_labeller import label_report
from .image_processing_radscribe import RadscribeImageProcessor
from .image_reading import ImageError, read_image
from .pipeline_radscribe import RadiologyReportPipeline
from .processing_radscribe import ADCNetProcessor, SwinBartProcessor

__all__ = [
    "ADCNetProcessor",
    "ImageError",
    "RadiologyReportPipeline",
    "RadscribeImageProcessor",
    "SwinBartProcessor",
    "label_report",
    "read_image",
]
