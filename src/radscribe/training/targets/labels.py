"""Each study's labels: those of its table, its indexers' coding, or else those that the vocabulary reads in it."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from radscribe.dataset_scripts.study import Study, boxed_sides
from radscribe.evaluation.clinical import MESH_ENTRIES, coded_findings
from radscribe.evaluation.judges import MOST_UNREADABLE
from radscribe.modeling.adcnet_claims import UNKNOWN
from radscribe.processing.lexicon import NO_FINDING
from radscribe.processing.reader import FINDINGS, STATE_CODES, Side, labels_of, read_caption, read_report
from radscribe.processing.vocabulary import Vocabulary
from radscribe.training.plan import Plan

_TEXTS_CHECKED = 1000
_MOST_NAMED = 3

logger = logging.getLogger(__name__)


def label_row(study: Study, findings: Sequence[str]) -> list[float]:
    """A study's labels as a model takes them, with NaN for a finding that is not mentioned."""
    codes = (study.labels.get(name, UNKNOWN) for name in findings)
    return [math.nan if code is None else float(code) for code in codes]


def facet_row(named: Mapping[str, str], facets: Mapping[str, Sequence[str]]) -> list[int]:
    """A caption's facets as a model takes them: each value's place plus 1, or 0."""
    return [values.index(named[facet]) + 1 if named.get(facet) in values else 0 for facet, values in facets.items()]


def with_labels(study: Study, findings: Sequence[str], vocabulary: Vocabulary, leave_unknown: bool = False) -> Study:
    """The labeller gives a study the labels that it lacks.

    A table that has some of CheXpert's findings must have all that the model learns, or two labellers' would be mixed.
    With `leave_unknown`, what a table lacks or the labeller has no words for stays unknown, and is no error.
    """
    missing = [name for name in findings if name not in study.labels]
    if not (study.text and missing) or (leave_unknown and study.labels):
        return study
    claims, has_words = read_report(study.text, vocabulary), {*vocabulary.terms, NO_FINDING}
    is_read = claims.readable and claims.is_report
    if leave_unknown:
        missing = [name for name in missing if is_read and name in has_words]
    are_chexperts = set(FINDINGS).issubset(vocabulary.labels)
    for name in missing:
        if study.labels and ((are_chexperts and name in FINDINGS) or name not in has_words):
            raise ValueError(f"the label table has no finding {name!r}: give a table that has it, or set finding_names")
        if name not in has_words:
            raise ValueError(
                f"the study {study.id} has no labels, and the labeller has no finding {name!r}: give a table that has "
                "it, add it to model.vocabulary, or set finding_names"
            )
    if study.labels and not is_read:
        return study  # what its table lacks stays unknown
    labels = labels_of(study.text, claims, vocabulary, missing)
    codes = {name: STATE_CODES.get(label.state or "") for name, label in labels.items()}
    return replace(study, labels=study.labels | codes)


def with_coding(study: Study, findings: Sequence[str]) -> Study:
    """The indexers' MeSH coding, where a study has it, takes the place of its other labels."""
    if "mesh" not in study.details:
        return study
    coded = coded_findings(study.details["mesh"])
    labels = {name: int(name in coded) for name in findings if name in MESH_ENTRIES}
    return replace(study, labels=study.labels | labels)


def with_sides(study: Study, vocabulary: Vocabulary) -> Study:
    """Boxes win over the indexers' coding, and that over the report's words."""
    written = {name: claim.side for name, claim in read_report(study.text, vocabulary).findings.items()}
    sided = {name for name, term in vocabulary.terms.items() if term.sided}
    sides: dict[str, Side] = {}
    for source in (written, coded_findings(study.details.get("mesh") or ()), boxed_sides(study)):
        sides |= {name: side for name, side in source.items() if side and name in sided}
    return replace(study, sides=sides)


def unlearned_sides(plan: Plan, sided: Sequence[str], studies: Sequence[Study]) -> list[str]:
    """Of the `sided` findings, those whose side the head will not have seen. A fitted head learns none later."""
    learned = set(plan.base.get("sided_findings", ())) - set(plan.base.get("unlearned_sides", ()))
    if not (plan.base and plan.recipe.training.fit_label_head):
        learned |= {name for study in studies for name in study.sides}
    return [name for name in sided if name not in learned]


def check_labels(plan: Plan, training: Sequence[Study], validation: Sequence[Study], is_resumed: bool) -> str | None:
    """Check that the studies, with only the labels that the data brings, can teach the model's findings.

    Returns:
        For the card, where the labels come from. `None` if a table has them all.
    """
    if not plan.findings:
        return None
    data, everyone = plan.recipe.data, [*training, *validation]
    studies = [study for study in everyone if study.text]
    for source in {study.source for study in everyone if not study.text}:
        if not any(study.labels.keys() & plan.findings for study in everyone if study.source == source):
            raise ValueError(f"{source or data.dataset}: it has no text, and labels none of the model's findings")
    if data.use_coding and not any("mesh" in study.details for study in studies):
        raise ValueError(f"data.use_coding needs the MeSH coding, which this {data.dataset} folder lacks")
    if not studies:
        return None

    unlabelled = sum(not study.labels for study in studies)
    lacking = [name for name in plan.findings if any(study.labels and name not in study.labels for study in studies)]
    needs_labeller = bool(unlabelled or (lacking and not plan.base))
    _check_readable(plan, [study for study in training if study.text] or studies, needs_labeller, is_resumed)
    if unread := [name for name in plan.findings if name not in {*plan.vocabulary.terms, NO_FINDING}]:
        logger.warning("the vocabulary has no words for %s, so no text is checked for that", ", ".join(unread))
    if not (unlabelled or lacking):
        return None

    labeller = plan.vocabulary.name
    if unlabelled < len(studies):
        gaps = [f"{unlabelled} studies"] if unlabelled else []
        gaps += lacking if len(lacking) <= _MOST_NAMED else [f"{len(lacking)} findings"]
        labeller = f"a label table and, for {' and '.join(gaps)} that it lacks, {labeller}"
    if data.use_coding:
        labeller = f"the indexers' MeSH coding and, for findings that it lacks, {labeller}"
    logger.log(logging.INFO if data.use_labeller else logging.WARNING, "the finding labels come from %s", labeller)
    return labeller


def _check_readable(plan: Plan, studies: Sequence[Study], needs_labeller: bool, is_resumed: bool) -> None:
    """Settings that train on a text's claims cannot work on text that the vocabulary cannot read."""
    recipe, share = plan.recipe, unreadable_share(_sample(studies), plan.vocabulary)
    if share <= MOST_UNREADABLE:
        return
    is_reworded = recipe.text.plain_wording or (recipe.text.remove_unseen and plan.setting("claims"))
    is_inherited = is_reworded and plan.base  # it then leaves such a text as it is
    settings = {
        "data.finding_edits": recipe.data.finding_edits and not is_inherited,
        "the findings reward": recipe.self_critical.extra_epochs and recipe.self_critical.rewards.get("findings"),
        "text.plain_wording": recipe.text.plain_wording and not is_inherited,
        "best_by finding_f1": "finding_f1" in recipe.training.best_by,
        "training.fit_label_head": recipe.training.fit_label_head and needs_labeller,
    }
    language = plan.vocabulary.language
    problem = f"the vocabulary, whose language is {language!r}, cannot read {share:.0%} of the training texts"
    remedy = "pass --vocabulary FILE with the words of their language"
    needing = [name for name, is_on in settings.items() if is_on]
    if needing and not is_resumed:
        raise ValueError(f"{problem}, which {needing[0]} needs; {remedy}")
    loss = "the label head learns nothing from them" if needs_labeller else "their findings are not scored"
    logger.warning("%s, so %s; %s", problem, loss, remedy)


def unreadable_share(studies: Sequence[Study], vocabulary: Vocabulary) -> float:
    texts = [study.text for study in studies if study.text]
    return sum(not read_report(text, vocabulary).readable for text in texts) / max(len(texts), 1)


def language_of(plan: Plan, studies: Sequence[Study]) -> str | None:
    """That of the model's texts. `None` if it is not the vocabulary's, and the recipe does not name it."""
    if plan.recipe.text.language:
        return plan.recipe.text.language
    read, sample = read_report if plan.findings else read_caption, _sample(studies)
    foreign = sum(not read(study.text, plan.vocabulary).readable for study in sample)
    return plan.vocabulary.language if foreign <= MOST_UNREADABLE * len(sample) else None


def _sample(studies: Sequence[Study]) -> Sequence[Study]:
    return studies[:: len(studies) // _TEXTS_CHECKED + 1]
