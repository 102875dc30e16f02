"""Scoring a model on the validation studies. Each process takes a share, and every study counts once."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object, send_to_device
from torch import Tensor
from tqdm import tqdm

from radscribe.evaluation.clinical import auroc, has_enough_cases
from radscribe.evaluation.controls import shuffles
from radscribe.evaluation.judges import MOST_UNREADABLE
from radscribe.evaluation.text_scores import TextScorer, bleu_scores, plain_words
from radscribe.modeling import ImageEncoding, RadscribeModel
from radscribe.modeling.adcnet_claims import label_targets
from radscribe.modeling.claim_codes import NO_FINDING
from radscribe.processing.reader import STATE_CODES, labels_of, read_report

from .batches import Batch, Batcher, image_inputs, load_batches
from .heads.fitting import head_of
from .processes import StopSignal, together
from .recipe import TrainingSection
from .targets.labels import unreadable_share


class _TextLoss(NamedTuple):
    mean: float
    tokens: int


class Validator:
    """After a call, `texts` holds what the model wrote for each study."""

    def __init__(
        self,
        model: RadscribeModel,
        data: Batcher,
        settings: TrainingSection,
        accelerator: Accelerator,
        stop: StopSignal,
    ) -> None:
        self.model, self.data, self.settings, self.accelerator, self.stop = model, data, settings, accelerator, stop
        share = range(accelerator.process_index, len(data.studies), accelerator.num_processes)
        size = max(settings.batch_size // accelerator.num_processes // settings.accumulation_steps, 1)
        self.groups = [share[start : start + size] for start in range(0, len(share), size)]
        self.with_text = [index for index, study in enumerate(data.studies) if study.text]
        self.texts: list[str] = []
        if (settings.calibrate or settings.fit_thresholds) and data.findings and head_of(model, data) is None:
            raise ValueError(
                f"a {model.config.model_type} model's head cannot be calibrated, so set calibrate to false"
            )

    @torch.no_grad()
    def __call__(self) -> dict[str, Any]:
        """The scores, after calibrating the model's head if it needs that."""
        self.model.eval()
        head = head_of(self.model, self.data)
        if head and head.needs_validation(self.settings):
            with together():
                logits = [head.logits(encoding) for _, encoding in self._encode()]
            head.calibrate_on_validation(torch.tensor(self._gather(logits)), self.settings)

        texts, probabilities, losses = [], [], []
        with together():
            for batch, encoding in self._encode():
                with self.accelerator.autocast():
                    losses.append(self._text_loss(batch, encoding))
                    texts.append(self.data.processor.batch_decode(self.model.generate(encoder_outputs=encoding)))
                probabilities.append(encoding.finding_probabilities)
        losses, self.texts = gather_object(losses), self._gather(texts)

        scores: dict[str, Any] = {}
        if self.with_text:
            scores["text_loss"] = sum(loss.mean * loss.tokens for loss in losses) / sum(loss.tokens for loss in losses)
            scores |= self._text_scores([self.texts[index] for index in self.with_text])
        scores["distinct_texts"] = len(set(self.texts))
        if self.data.findings:
            scores |= self._head_scores(torch.tensor(self._gather(probabilities)))
            scores["finding_f1"] = self._finding_f1(self.texts)
        return scores

    def _text_loss(self, batch: Batch, encoding: ImageEncoding) -> _TextLoss:
        """That of the text whose claims the decoder is told. What it writes follows the heads."""
        if told := {name: batch[name] for name in ("claims", "denials", "verified") if name in batch}:
            seen = image_inputs(batch) | {"pixel_values": None, "region_features": encoding.region_features}
            encoding = self.model.get_encoder()(**seen, **told)
        loss = self.model(encoder_outputs=encoding, labels=batch["labels"]).losses["text"]
        return _TextLoss(float(loss), int((batch["labels"] >= 0).sum()))

    def _encode(self) -> Iterator[tuple[Batch, ImageEncoding]]:
        batches = load_batches(
            self.data, self.groups, self.settings.num_workers, self.stop, device=self.accelerator.device
        )
        quiet = None if self.accelerator.is_main_process else True
        for batch in tqdm(batches, "validation", len(self.groups), leave=False, disable=quiet):
            batch = send_to_device(batch, self.accelerator.device)
            with self.accelerator.autocast():
                encoding = self.model.get_encoder()(**image_inputs(batch))
            yield batch, encoding

    def _gather(self, batches: list[Any]) -> list[Any]:
        """One value per study, in the studies' order, from every process's batches."""
        pairs = [
            pair
            for group, values in zip(self.groups, batches, strict=True)
            for pair in zip(group, values.tolist() if isinstance(values, Tensor) else values, strict=True)
        ]
        return [value for _, value in sorted(gather_object(pairs))]

    def _head_scores(self, probabilities: Tensor) -> dict[str, Any]:
        """Each finding's AUROC over the studies whose label counts, and their mean."""
        present, counted = label_targets(self.data.labels(), self.model.config)
        areas = {}
        for name, chances, truth, counts in zip(self.data.findings, probabilities.T, present.T, counted.T, strict=True):
            if has_enough_cases(truth[counts].numpy()):
                areas[name] = float(auroc(chances[counts].numpy(), truth[counts].numpy()))
        of_findings = [area for name, area in areas.items() if name != NO_FINDING]
        if of_findings or not self.with_text or "head_auroc" in self.settings.best_by:
            # With too few cases, no epoch is better than another.
            return {"auroc": areas, "head_auroc": fmean(of_findings or [0.5])}
        return {"auroc": areas}

    def _finding_f1(self, texts: list[str]) -> float | None:
        """Micro-F1 of the findings that the texts name against the data's labels, where the vocabulary can read any."""
        config, vocabulary = self.model.config, self.data.processor.get_vocabulary()
        columns = [index for index, name in enumerate(self.data.findings) if name in vocabulary.tracked]
        is_needed = "finding_f1" in self.settings.best_by  # a run that was stored may choose by it on any text
        if not columns or (not is_needed and unreadable_share(self.data.studies, vocabulary) > MOST_UNREADABLE):
            return None
        names = [self.data.findings[index] for index in columns]
        rows = (labels_of(text, read_report(text, vocabulary), vocabulary, names).values() for text in texts)
        codes = [[STATE_CODES.get(label.state or "", 0) for label in row] for row in rows]
        true, counted = label_targets(self.data.labels()[:, columns], config)
        said = label_targets(torch.tensor(codes), config)[0] & counted
        return float(2 * (said & true).sum() / (said.sum() + true.sum()).clamp(min=1))

    def _text_scores(self, texts: list[str]) -> dict[str, float]:
        """BLEU-4 beside its control: the same texts dealt to other studies. Equal scores mean the image is not read."""
        words = list(map(plain_words, texts))
        scorer = TextScorer([plain_words(self.data.studies[index].text) for index in self.with_text])

        def bleu4(orders: Sequence[Sequence[int]]) -> float:
            counts = [scorer.statistics([words[index] for index in order])["bleu"] for order in orders]
            return float(bleu_scores(np.sum(counts, axis=(0, 1)))["bleu4"])

        means = {name: float(rows.mean()) for name, rows in scorer.statistics(words).items() if name != "bleu"}
        return means | {"bleu4": bleu4([range(len(words))]), "bleu4_shuffled": bleu4(shuffles(len(words)))}
