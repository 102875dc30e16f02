"""The built-in findings of a chest X-ray report, and the English phrases that name them.

Raise `RULES_VERSION` with any change, here or in the other rules, that can alter a claim: results record it.
"""

from .phrase_patterns import Term, either, gap

RULES_VERSION = 2


def _link(words: int) -> str:
    """The words between an organ and what is said of it. They bring in no other subject."""
    others = r"with|without|no|normal|lungs?|heart|nodes?|granulomas?|or|by|from|and (?:the|a|an)"
    return rf",? (?:(?!(?:{others})\b)[\w/-]+,? ){{0,{words}}}?"


_CALCIFIED = r"calci(?:fied|fic|fications?)"
_SPINE = r"(?:spine|spinal|\w*vertebra\w*|dis[ck]s?|end ?plates?|\w*thoracic(?! aort)|\w*lumbar|facet|multilevel)"
_JOINTS = r"(?:shoulders?|acromioclavicular|glenohumeral|ac joints?|humer\w+|hips?|knees?)"
_FAR_BONES = r"(?:scaphoid|wrist|hand|radius|ulna|hip|femur|femoral|tibial?|ankle|foot|pelvi[sc]|skull)"
_VESSELS = r"(?:vascul(?:ature|arity)|vascular markings|(?:pulmonary|central|hilar) (?:vessels|veins))"
_DIAPHRAGM = r"(?:hemi-?)?diaphragms?"
_TUMOUR = r"(?:tumou?rs?|\w*carcinomas?|cancers?|neoplas(?:ms?|ia)|malignanc(?:y|ies)|metastas[ie]s)"
_OUTSIDE_THE_CHEST = (
    r"(?:thyroid|breast|neck|abdominal|pericardial|skin|muscle|bone|bony|osseous|skeletal|body|prostate|colon|rectal"
    r"|renal(?: cell)?|liver|hepatic|brain|testicular|ovarian|pancreatic|bladder|gastric|o?esophageal|laryngeal)"
)
_LINES = either(
    r"tubes?|catheters?|picc|drains?|ett|ngt|cvc|tracheostomy|swan[ -]ganz",
    r"(?:central|venous|arterial|jugular|subclavian|ij|picc|dialysis) lines?",
    r"(?:medi|chest |venous |infusion )?port(?:-?a-?cath)?",
    r"tip " + gap(6) + r"(?:svc|superior vena cava|cavo-?atrial)|shunt tubing",
)
_NO_LINE = r"(?:tube|catheter|drain) (?:tract|track|site)"
_IMPLANTS = either(
    r"pacemakers?|pacer|defibrillator|a?icd|(?:neuro)?stimulator",
    r"(?:prosthetic|artificial) " + gap(2) + r"valves?",
    r"valve (?:replacement|prosthesis)",
)
_OTHER_IMPLANTS = r"loop recorder|generator|arthroplasty|prosthesis|prosthetic (?:\w+ )?(?:shoulder|joint)"

# The findings that IU X-Ray's indexers coded often enough to check. The first ten are also CheXpert's.
FINDING_TERMS = {
    "Cardiomegaly": Term(
        r"cardiomegaly",
        structure=either(
            r"heart(?! (?:failure|borders?|valves?|disease))",
            r"cardiac(?= (?:and \w+ )?(?:silhouettes?|size|shadows?|contours?|enlargement))",
            r"cardiothoracic ratio",
        ),
        sided=False,
    ),
    "Atelectasis": Term(
        r"\w*atelecta\w+|collapsed?",
        either(r"(?:vertebral|vertebra|body|endplate) collapsed?", r"collapsed?(?: of)? " + gap(3) + r"vertebra\w*"),
    ),
    "Pleural Effusion": Term(
        either(
            r"effusions?|pleural fluid|(?:hydro|ha?emo)thorax",
            r"fluid (?:with)?in the " + gap(3) + r"(?:fissures?|pleural spaces?)",
        ),
        r"(?<!pleural and )(?<!pleural or )(?:pericardial|joint|knee|shoulder) effusions?",
    ),
    "Lung Opacity": Term(
        r"opaci(?:ty|ties|fications?|fied)|infiltrat(?:es?|ions?)|(?:air[ -]?space|alveolar) (?:disease|process)"
    ),
    "Pneumothorax": Term(r"(?:hydro|ha?emo)?pneumothora(?:x|ces|xes)|ptx|pleural air(?! ?space)"),
    "Edema": Term(
        r"o?edema|(?:heart|cardiac) failure|chf",
        r"(?:soft[ -]tissue|subcutaneous|wall|extremity|leg|peripheral|marrow) o?edema",
    ),
    "Consolidation": Term(r"consolidat\w+"),
    "Pneumonia": Term(
        r"(?:broncho)?pneumonias?|(?:chest|lung|lobe|pulmonary) infections?",
        r"(?:prior|previous|past|remote|old|healed|s/p|status post) (?:episodes? of )?pneumonias?(?! (?:has|is|pers))",
    ),
    "Fracture": Term(
        r"fractur\w+|broken " + gap(3) + r"(?:ribs?|bones?|clavicle)",
        either(
            r"fractur\w+ (?:of |in |through )?" + gap(4) + r"(?:wires?|leads?|catheters?|screws?)",
            r"(?:wires?|leads?|catheters?|screws?) (?:(?:is|are|remains?|appears?) )?fractur\w+",
            r"fractur\w+ (?:of|through) " + gap(5) + _FAR_BONES,
            _FAR_BONES + r" fractur\w+",
        ),
    ),
    "Lung Lesion": Term(
        either(
            r"(?:micro)?nodules?|mass(?:es|-?like)?",
            r"(?:cavitary|cavitating|lung|pulmonary|spiculated|nodular|coin|lobe) lesions?",
            r"spiculated (?:densit|opacit)\w+",
            r"(?:lung|pulmonary) metastatic|metastatic (?:disease|deposits?) " + gap(4) + r"lungs?",
            _TUMOUR,
        ),
        either(
            r"mass[ -]effect",
            rf"{_OUTSIDE_THE_CHEST} (?:mass(?:es)?|nodules?|{_TUMOUR})",
            rf"{_TUMOUR} (?:of|in|to) (?:the )?(?:left |right )?(?:{_OUTSIDE_THE_CHEST}|spine|ribs?)",
            rf"{_TUMOUR} (?:screening|staging|resection|surgery|treatment|therapy|markers?|risk)",
            rf"(?:risk (?:factors? )?(?:for|of)|resection of|resected|treated) (?:\w+ )?{_TUMOUR}",
        ),
    ),
    "Low Lung Volumes": Term(
        either(
            r"hypo-?(?:inflat|expan|aerat|ventilat)\w+|under[ -]?(?:inflat|expan|aerat)\w+",
            r"(?:low|lower|diminished|decreased|reduced|small|shallow)(?: bilateral)? (?:lung )?volumes?(?! loss)",
            r"lung volumes?" + _link(4) + r"(?:low|diminished|decreased|reduced|small)(?! normal)",
            r"(?:poor|shallow|limited|suboptimal|low) (?:inspiration|inspiratory (?:effort|volumes?))",
        ),
        r"(?:small|low) volume (?:\w+ ){0,2}(?:effusions?|pneumo\w+|fluid|ascites)",
        r"normal lung volumes?|lung volumes? (?:is|are) normal|(?:normally|well)[ -](?:inflated|expanded)",
        sided=False,
    ),
    "Hyperinflation": Term(
        either(
            r"(?:hyper|over)[ -]?(?:inflat|expan|aerat|disten)\w+|hyperlucen\w+",
            r"emphysema(?:tous)?|copd|chronic obstructive|obstructive (?:lung|pulmonary) disease",
            r"flatten\w+" + _link(4) + _DIAPHRAGM,
            _DIAPHRAGM + _link(3) + r"flat(?:tened|tening)?|diaphragmatic flattening",
            r"(?:increased|large|high) lung volumes?|lung volumes?" + _link(2) + r"(?:increased|large|high)",
        ),
        r"(?:subcutaneous|tissue|wall|mediastinal|surgical) emphysema",
        sided=False,
    ),
    "Tortuous Aorta": Term(
        r"tortuo(?:us|sity)|unfold(?:ed|ing)|uncoil(?:ed|ing)",
        r"tortuo\w+ (?:of )?(?:the )?(?:\w+ )?(?:vessels|vasculature|arter\w+|veins?|trachea|o?esophagus|catheter)",
        sided=False,
    ),
    "Aortic Calcification": Term(
        either(
            r"athero(?:sclero\w+|matous)",
            _CALCIFIED + _link(6) + r"aort(?:a|ic(?! valve))",
            r"aort(?:a|ic(?! valve))" + _link(5) + _CALCIFIED + r"(?! (?:\w+ ){0,3}(?:granul|nod|lymph))",
        ),
        sided=False,
    ),
    "Granuloma": Term(
        either(
            r"granuloma(?:s|ta|tous)?",
            _CALCIFIED + r",? " + gap(5) + r"(?:lymph|nodes?|\w*adenopathy|nodules?|\w*hilar|hil(?:um|a)|lungs?|lobe)",
            r"(?:\w*hilar|mediastinal|lobe|lung|nodal|nodes?|parenchymal|pulmonary) calcifications?",
        ),
        _CALCIFIED + r" pleural " + gap(5) + r"(?:lungs?|lobe)",
    ),
    "Scarring": Term(r"scar(?:s|red|ring)?|fibro(?:sis|tic)|cicatri\w+", r"cystic fibrosis"),
    "Vascular Congestion": Term(
        either(
            r"congest(?:ion|ed)|engorge\w+|cephali[sz]\w+|(?:heart|cardiac) failure|chf|(?:fluid|volume) overload",
            r"vascular (?:prominence|redistribution|indistinctness)|venous hypertension|upper lobe diversion",
            r"(?:prominen(?:t|ce)|increased|indistinct)(?: of| in)?(?: the)?(?: central| pulmonary){0,2} " + _VESSELS,
            _VESSELS + _link(3) + r"(?:prominent|increased|indistinct)",
        ),
        r"(?:nasal|sinus|hepatic|chest) congestion|engorgement (?:is|appears?) within",
        either(
            r"normal (?:pulmonary )?" + _VESSELS,
            _VESSELS + r" (?:(?:is|are|appears?) )?(?:within )?(?:normal|unremarkable)",
        ),
        sided=False,
    ),
    "Interstitial Pattern": Term(
        either(
            r"interstitial(?! (?:pulmonary )?o?edema)|reticul(?:ar|ations?|onodular)",
            r"interstitium" + _link(2) + r"(?:prominent|coarse\w*)|prominen\w+ (?:of the )?(?:\w+ )?interstitium",
        ),
        denials=r"normal interstitial|interstitial \w+ (?:is|are) (?:within )?normal",
    ),
    "Blunted Costophrenic Angle": Term(r"blunt(?:ed|ing)"),
    "Elevated Diaphragm": Term(
        either(
            r"eventrations?",
            r"(?:elevat(?:ed|ion)|raised)" + _link(4) + _DIAPHRAGM,
            r"(?:hemi-?)?diaphragm(?:s|atic)?" + _link(3) + r"(?:elevat(?:ed|ion)|raised)",
        )
    ),
    "Hiatal Hernia": Term(r"(?:hiat(?:al|us)|parao?esophageal) hernias?", sided=False),
    "Spine Degeneration": Term(
        either(
            r"spondyl(?:osis|otic)|(?:osteo|syndesmo)phyt\w+|ddd",
            r"(?:degenerat\w+|djd|spur(?:s|ring)),? " + gap(10) + _SPINE,
            _SPINE + r",? " + gap(5) + r"(?:degenerat\w+|djd|spur(?:s|ring))",
        ),
        either(r"osteophyt\w+ " + gap(4) + _JOINTS, _JOINTS + r" (?:\w+ )?osteophyt\w+"),
        sided=False,
    ),
    "Scoliosis": Term(
        either(
            r"\w*scolio\w+|(?:dextro|levo)[ -]?(?:curv|convex)\w*",
            r"curvature " + gap(4) + _SPINE,
            r"(?:spine|spinal|thoracic|\w*lumbar) curvature",
        ),
        r"(?:normal|kyphotic|lordotic) (?:\w+ )?curvature(?: \w+){0,5}",
    ),
    "Line or Tube": Term(_LINES, _NO_LINE, device=True),
    "Implanted Device": Term(
        either(_IMPLANTS, r"(?:closure|implanted|cardiac|pacing|assist) devices?", _OTHER_IMPLANTS),
        device=True,
    ),
    "Surgical Clips": Term(r"clips?|(?:surgical|skin) staples", device=True),
}

# The rest of CheXpert's observations. "No Finding" follows from all the others.
CHEXPERT_ONLY_TERMS = {
    "Enlarged Cardiomediastinum": Term(
        r"mediastinal (?:widening|enlargement)",
        structure=either(
            r"(?:cardio[ -]?)?mediastinum",
            r"(?:cardio[ -]?)?mediastinal(?= (?:and \w+ )?(?:silhouettes?|contours?|width|shadows?))",
        ),
        sided=False,
    ),
    "Pleural Other": Term(
        either(
            r"pleural(?:[ -]parenchymal)? (?:thickening|scar\w*|plaques?|calcifications?)",
            r"(?:pleural|apical) capping|fibrothorax",
            r"thickening of the " + gap(3) + r"pleura",
        )
    ),
    "Support Devices": Term(
        either(
            _LINES,
            _IMPLANTS,
            r"stents?|balloon pump|(?:support|monitoring|cardiac|pacing|assist) (?:devices?|leads?|lines|wires?)",
        ),
        _NO_LINE,
        device=True,
    ),
}

NO_FINDING = "No Finding"
CHEXPERT_LABELS = tuple(sorted([*list(FINDING_TERMS)[:10], *CHEXPERT_ONLY_TERMS, NO_FINDING]))

# A statement of size has a structure, and one of these words before or after it.
TOO_LARGE = (
    either(
        r"enlarge(?:d|ment)|large|widen(?:ed|ing)|wide|prominen(?:t|ce)|increased?",
        r"(?:not|above|greater than|larger than) normal",
    )
    + r"(?! (?:\w+ ){0,2}(?:markings|mass|effusions?|pneumothorax|opacit\w+|hernia|arter\w+|nodes?)\b)"
)
BORDERLINE = r"borderline|normal (?:or|to) (?:mildly |slightly |borderline )?enlarged"
NORMAL_SIZE = r"normal|unremarkable|wnl"
# The words that may stand between a size word and the structure after it, as in "enlargement of the heart".
SIZE_LINK = r" (?:(?:size[d]?|in|of|the|appearing|appearance|superior|upper|(?:cardiac|heart) and) )*"
# Another subject, which the size words after it belong to.
OTHER_SUBJECT = either(
    r"with|by|lungs?|aorta|arter(?:y|ies)|hernia|effusions?|nodes?",
    r"(?:is|are|stable|unchanged)\b.*\b(?:vascul\w+|vessels|hila|hilum|mediastin\w+|heart)",
)
