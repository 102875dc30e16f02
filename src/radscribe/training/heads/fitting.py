"""How a model's head joins a run: it is fitted before the first step, and is kept as it is from then on."""

from dataclasses import dataclass
from pathlib import Path

from radscribe.inference.loading import read_config
from radscribe.modeling import ADCNetConfig, RadscribeModel
from radscribe.training.add_ons import AddOn
from radscribe.training.batches import Batcher
from radscribe.training.recipe import Recipe

from .calibration import ErrorLimits, HeadFit
from .facets import FacetFit
from .findings import FindingFit


def head_of(model: RadscribeModel, data: Batcher) -> HeadFit | None:
    """The model's head with these studies. `None` if it has no head that radscribe can fit."""
    if isinstance(model.config, ADCNetConfig):
        return FindingFit(model, data)
    if model.config.capabilities.facets and model.config.claims:
        return FacetFit(model, data)
    return None


@dataclass
class LabelHeadFit(AddOn):
    recipe: Recipe
    cache_dir: Path | None = None

    def prepare(self, model: RadscribeModel, data: Batcher, is_resumed: bool) -> None:
        base = self.recipe.model.start_from
        if (head := head_of(model, data)) is None:
            raise ValueError(f"{base}: it has no claims, so set fit_label_head to false")
        if not is_resumed:
            head.fit(ErrorLimits.of(self.recipe.training), is_new=not base)
            if self._base_may_know_the_studies():
                head.forget_bounds()  # the validation split then gives them
        head.freeze()

        with_text = {study.source for study in data.studies if study.text}
        if with_text:  # the other sources have nothing left to teach
            data.weights |= {study.source: 0.0 for study in data.studies if study.source not in with_text}

    def _base_may_know_the_studies(self) -> bool:
        """Cross-validation holds a study out of the new probe, and not out of the head that it starts from."""
        base = self.recipe.model.start_from
        learned = read_config(base).get("trained_on", ()) if base else ()
        return any(dataset in learned for dataset in self.recipe.data.datasets)
