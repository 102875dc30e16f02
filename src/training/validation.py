"""Scoring a model on the validation studies. Each process takes a share, and every study counts once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object, send_to_device
from torch import Tensor
from tqdm import tqdm
from transformers import PreTrainedModel

from radscribe.evaluation.controls import shuffles
from radscribe.evaluation.judges import MOST_UNREADABLE
from radscribe.evaluation.label_head import auroc, break_even_threshold, has_enough_cases
from radscribe.evaluation.protocols import plain_words
from radscribe.evaluation.text_scores import TextScorer, bleu_scores
from radscribe.modeling.findings import label_targets
from radscribe.processing.claims import read_report
from radscribe.processing.finding_labeller import STATE_CODES, labels_of

from .batch_loading import load_batches
from .batches import Batcher
from .labelling import unreadable_share
from .processes import StopSignal, together
from .recipe import TrainingSection


class Validator:
    """After a call, `texts` holds what the model wrote for each study."""

    def __init__(
        self,
        model: PreTrainedModel,
        data: Batcher,
        settings: TrainingSection,
        accelerator: Accelerator,
        stop: StopSignal,
    ) -> None:
        self.model, self.data, self.settings, self.accelerator, self.stop = model, data, settings, accelerator, stop
        own = range(accelerator.process_index, len(data.studies), accelerator.num_processes)
        size = max(settings.batch_size // accelerator.num_processes // settings.accumulation_steps, 1)
        self.groups = [own[start : start + size] for start in range(0, len(own), size)]
        self.scorer = TextScorer([plain_words(study.text) for study in data.studies])
        self.texts: list[str] = []

    @torch.no_grad()
    def __call__(self) -> dict[str, Any]:
        """The scores, after fitting the model's thresholds if the recipe asks for it."""
        self.model.eval()
        if self.settings.fit_thresholds:
            with together():
                probabilities = [encoding.finding_probabilities for _, encoding in self._encode()]
            findings = self._by_finding(self._gather(probabilities))
            self.model.config.finding_thresholds = [break_even_threshold(*pair) for pair in findings.values()]

        texts, probabilities, losses = [], [], []
        with together():
            for labels, encoding in self._encode():
                with self.accelerator.autocast():
                    loss = self.model(encoder_outputs=encoding, labels=labels).losses["text"]
                    texts.append(self.data.processor.batch_decode(self.model.generate(encoder_outputs=encoding)))
                losses.append((float(loss), int((labels >= 0).sum())))
                probabilities.append(encoding.finding_probabilities)

        losses = gather_object(losses)
        scores = {"text_loss": sum(loss * tokens for loss, tokens in losses) / sum(tokens for _, tokens in losses)}
        written = self.texts = self._gather(texts)
        scores |= self._text_scores(written)
        if self.data.findings:
            findings = self._by_finding(self._gather(probabilities))
            scores["auroc"] = {
                name: float(auroc(*pair)) for name, pair in findings.items() if has_enough_cases(pair[1])
            }
            scores["finding_f1"] = self._finding_f1(written)
        return scores

    def _encode(self) -> Iterator[tuple[Tensor, Any]]:
        batches = load_batches(self.data, self.groups, self.settings.num_workers, self.stop)
        quiet = None if self.accelerator.is_main_process else True
        for batch in tqdm(batches, "validation", len(self.groups), leave=False, disable=quiet):
            del batch["studies"]
            batch = send_to_device(batch, self.accelerator.device)
            labels = batch.pop("labels")
            with self.accelerator.autocast():
                encoding = self.model.get_encoder()(**batch)
            yield labels, encoding

    def _gather(self, batches: list[Any]) -> list[Any]:
        """One value per study, in the studies' order, from every process's batches."""
        own = [
            pair
            for group, values in zip(self.groups, batches, strict=True)
            for pair in zip(group, values.tolist() if isinstance(values, Tensor) else values, strict=True)
        ]
        return [value for _, value in sorted(gather_object(own))]

    def _by_finding(self, probabilities: list[list[float]]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each finding, the probabilities and the truth of the studies whose label counts."""
        scores = torch.tensor(probabilities)
        present, counted = label_targets(self.data.labels(), self.model.config)
        return {
            name: (scores[counted[:, index], index].numpy(), present[counted[:, index], index].numpy())
            for index, name in enumerate(self.data.findings)
        }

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

        def bleu4(orders: Sequence[Sequence[int]]) -> float:
            counts = [self.scorer.statistics([words[index] for index in order])["bleu"] for order in orders]
            return float(bleu_scores(np.sum(counts, axis=(0, 1)))["bleu4"])

        means = {name: float(rows.mean()) for name, rows in self.scorer.statistics(words).items() if name != "bleu"}
        return means | {
            "bleu4": bleu4([range(len(words))]),
            "bleu4_shuffled": bleu4(shuffles(len(words))),
            "distinct_texts": len(set(texts)),
        }
