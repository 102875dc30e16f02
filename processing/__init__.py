"""From files and text to tensors, and back to prose. The files in this folder travel to the Hub as remote code."""

# This sets off the registration, which imports the modules below and must not find one of them half imported.
import transformers  # noqa: F401

from .claims import Claim, Claims, read_caption, read_report
from .finding_labeller import label_report
from .image_processing_radscribe import RadscribeImageProcessor
from .image_reading import ImageError, read_image
from .pipeline_radscribe import RadiologyReportPipeline
from .processing_radscribe import ADCNetProcessor, SwinBartProcessor
from .vocabulary import Vocabulary

__all__ = [
    "ADCNetProcessor",
    "Claim",
    "Claims",
    "ImageError",
    "RadiologyReportPipeline",
    "RadscribeImageProcessor",
    "SwinBartProcessor",
    "Vocabulary",
    "label_report",
    "read_caption",
    "read_image",
    "read_report",
]
