"""The side of the patient that a box lies on."""

from radscribe.processing.claim_sides import Side, one_side
from radscribe.processing.vocabulary import vocabulary_of

from .study import Study


def boxed_sides(study: Study) -> dict[str, Side]:
    """For each finding that has boxes and can have a side. The picture's right half is the patient's left."""
    terms, sides = vocabulary_of().terms, dict[str, Side]()
    for box in study.details.get("boxes") or ():
        if (name := box["finding"]) in terms and terms[name].sided:
            own: Side = "left" if box["x"] + box["width"] / 2 > 0.5 else "right"
            sides[name] = one_side([sides.get(name), own]) or own
    return sides
