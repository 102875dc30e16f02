"""What `radscribe data inspect` tells about a collection."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from radscribe.processing.dicom_views import view_of

from .collection import Collection
from .splits import overlaps
from .study import Study


def inspect_collection(collection: Collection) -> dict[str, Any]:
    keys = {
        "patient or article": lambda study: [study.group],
        "image file": lambda study: study.images,
        "text": lambda study: [" ".join(study.text.lower().split())] if study.text else [],
    }
    return {
        "layout": collection.layout,
        "splits": {split: _describe(rows) for split, rows in collection.splits.items()},
        "dropped": dict(collection.dropped),
        "filtered": dict(collection.filtered),
        "leaks": {
            name: overlaps({split: list(map(key, rows)) for split, rows in collection.splits.items()})
            for name, key in keys.items()
            if collection.knows_groups or name != "patient or article"
        },
    }


def _describe(studies: Sequence[Study]) -> dict[str, Any]:
    lengths = [len(study.text.split()) for study in studies]
    quartiles = np.percentile(lengths, [25, 50, 75, 100]).tolist() if studies else []
    labelled = [study.labels for study in studies if study.labels]
    return {
        "rows": len(studies),
        "images": sum(len(study.images) for study in studies),
        "groups": len({study.group for study in studies}),
        "distinct_texts": len({study.text for study in studies if study.text}),
        "words": dict(zip(("lower_quartile", "median", "upper_quartile", "longest"), quartiles, strict=False)),
        "views": dict(Counter(view_of(view.position) for study in studies for view in study.views).most_common()),
        **{
            column: dict(
                Counter(
                    study.details[column] or "unknown" for study in studies if column in study.details
                ).most_common()
            )
            for column in ("modality", "licence")
        },
        "labelled_rows": len(labelled),
        "labels": {
            name: {state: sum(row.get(name) == code for row in labelled) for state, code in _STATES.items()}
            for name in dict.fromkeys(name for row in labelled for name in row)
        },
    }


_STATES = {"present": 1, "uncertain": -1}
