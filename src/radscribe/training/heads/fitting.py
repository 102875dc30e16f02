"""How a model's head joins a run: it is fitted before the first step, and then stays as it is or learns on."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from accelerate.state import AcceleratorState

from radscribe.inference.feature_cache import cached_features
from radscribe.inference.loading import read_config
from radscribe.modeling import ADCNetConfig, RadscribeModel
from radscribe.training.add_ons import AddOn
from radscribe.training.batches import Batcher
from radscribe.training.recipe import Recipe

from .calibration import ErrorLimits, HeadFit
from .facets import FacetFit
from .findings import FindingFit
from .places import fit_places
from .probe import shuffled_studies

_STARTING_STUDIES = 20_000  # of each source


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
        base, settings = self.recipe.model.start_from, self.recipe.training
        if (head := head_of(model, data)) is None:
            raise ValueError(f"{base}: it has no claims, so set fit_label_head to false")
        if not is_resumed:
            if data.features is None:
                head.data = self._starting_data(model, data)
            head.fit(ErrorLimits.of(settings), is_new=not base)
            if getattr(model.config, "region_scorers", 0):
                fit_places(model.encoder.label_head, head.data, model.config)
            if self._base_may_know_the_studies():
                head.forget_bounds()  # the validation split then gives them
        if not settings.head_learning_rate:
            self._keep_as_it_is(head, data)
        elif not is_resumed:
            head.release()

    def _starting_data(self, model: RadscribeModel, data: Batcher) -> Batcher:
        """A sample with the untrained tower's features. They serve only once, and the head then learns every study."""
        studies, taken = [], Counter[str]()
        for study in (data.studies[index] for index in shuffled_studies(data)):
            taken[study.source] += 1
            if taken[study.source] <= _STARTING_STUDIES:
                studies.append(study)
        paths, images = [path for study in studies for path in study.images], data.processor.image_processor
        precision = AcceleratorState().mixed_precision
        features = cached_features(paths, model.encoder.tower, images, precision, self.cache_dir)
        return replace(data, studies=studies, features=features)

    def _keep_as_it_is(self, head: HeadFit, data: Batcher) -> None:
        head.freeze()
        with_text = {study.source for study in data.studies if study.text}
        if with_text:  # the other sources have nothing left to teach
            data.weights |= {study.source: 0.0 for study in data.studies if study.source not in with_text}

    def _base_may_know_the_studies(self) -> bool:
        """Cross-validation holds a study out of the new probe, and not out of the head that it starts from."""
        base = self.recipe.model.start_from
        learned = read_config(base).get("trained_on", ()) if base else ()
        return any(dataset in learned for dataset in self.recipe.data.datasets)
