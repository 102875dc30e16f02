"""The labeller's phrases, as regular expressions over lower-case text. Each matches whole words.

Raise `RULES_VERSION` with any change that can alter a label: results record it.
"""

RULES_VERSION = 1


def _any(*phrases: str) -> str:
    return "(?:" + "|".join(phrases) + ")"


def _gap(words: int) -> str:
    """Up to so many words, each with its space."""
    return rf"(?:[\w/-]+ ){{0,{words}}}?"


# What names each finding. "No Finding" follows from the others.
MENTIONS = {
    "Atelectasis": _any(r"\w*atelecta\w+", r"collapsed?"),
    "Cardiomegaly": _any(r"cardiomegaly"),
    "Consolidation": _any(r"consolidat\w+"),
    "Edema": _any(r"o?edema", r"(?:heart|cardiac) failure", r"chf"),
    "Enlarged Cardiomediastinum": _any(r"mediastinal (?:widening|enlargement)"),
    "Fracture": _any(r"fractur\w+"),
    "Lung Lesion": _any(
        r"(?:micro)?nodules?",
        r"mass(?:es|-?like)?",
        r"(?:cavitary|cavitating|lung|pulmonary|spiculated|nodular) lesions?",
        r"spiculated (?:densit|opacit)\w+",
        r"(?:lung|pulmonary) (?:cancer|carcinoma|neoplasm|tumou?r|metastas[ie]s)",
    ),
    "Lung Opacity": _any(
        r"opaci(?:ty|ties|fications?|fied)",
        r"infiltrat(?:es?|ions?)",
        r"(?:air[ -]?space|alveolar) (?:disease|process)",
    ),
    "Pleural Effusion": _any(
        r"effusions?",
        r"pleural fluid",
        r"fluid (?:with)?in the " + _gap(3) + r"(?:fissures?|pleural spaces?)",
        r"(?:hydro|ha?emo)thorax",
    ),
    "Pleural Other": _any(
        r"pleural(?:[ -]parenchymal)? (?:thickening|scar\w*|plaques?|calcifications?)",
        r"(?:pleural|apical) capping",
        r"thickening of the " + _gap(3) + r"pleura",
        r"fibrothorax",
    ),
    "Pneumonia": _any(r"(?:broncho)?pneumonias?", r"(?:chest|lung|lobe|pulmonary) infections?"),
    "Pneumothorax": _any(r"(?:hydro|ha?emo)?pneumothora(?:x|ces|xes)", r"ptx", r"pleural air(?! ?space)"),
    "Support Devices": _any(
        r"(?:tubes?|catheters?|picc|pacemakers?|pacer|defibrillator|a?icd|stents?|drains?|ett|tracheostomy)",
        r"(?:central|venous|arterial|jugular|subclavian|ij|picc) lines?",
        r"(?:medi|chest |venous |infusion )?port(?:-?a-?cath)?",
        r"(?:support|monitoring|cardiac|pacing|assist) (?:devices?|leads?|lines|wires?)",
        r"(?:prosthetic|artificial) " + _gap(2) + r"valves?",
        r"valve (?:replacement|prosthesis)",
        r"(?:stimulator|balloon pump|swan[ -]ganz)",
    ),
}

# Phrases that hold a finding's word and mean something else.
NEAR_MISSES = {
    "Atelectasis": _any(
        r"(?:vertebral|vertebra|body|endplate) collapsed?", r"collapsed?(?: of)? " + _gap(3) + r"vertebra\w*"
    ),
    "Edema": _any(r"(?:soft[ -]tissue|subcutaneous|wall|extremity|leg|peripheral|marrow) o?edema"),
    "Fracture": _any(
        r"fractur\w+ (?:of |in |through )?" + _gap(4) + r"(?:wires?|leads?|catheters?|screws?)",
        r"(?:wires?|leads?|catheters?|screws?) (?:(?:is|are|remains?|appears?) )?fractur\w+",
    ),
    "Lung Lesion": _any(
        r"mass[ -]effect",
        r"(?:thyroid|breast|neck|abdominal|pericardial|skin|muscle|bone|body) (?:mass(?:es)?|nodules?)",
    ),
    "Pleural Effusion": _any(r"(?<!pleural and )(?<!pleural or )(?:pericardial|joint|knee|shoulder) effusions?"),
    "Support Devices": _any(r"(?:tube|catheter|drain) (?:tract|track|site)"),
}

# Size statements: a structure, and a word on its size before or after it.
STRUCTURES = {
    "Cardiomegaly": _any(
        r"heart(?! (?:failure|borders?|valves?|disease))",
        r"cardiac(?= (?:and \w+ )?(?:silhouettes?|size|shadows?|contours?|enlargement))",
        r"cardiothoracic ratio",
    ),
    "Enlarged Cardiomediastinum": _any(
        r"(?:cardio[ -]?)?mediastinum",
        r"(?:cardio[ -]?)?mediastinal(?= (?:and \w+ )?(?:silhouettes?|contours?|width|shadows?))",
    ),
}
TOO_LARGE = (
    _any(
        r"enlarge(?:d|ment)|large|widen(?:ed|ing)|wide|prominen(?:t|ce)|increased?",
        r"(?:not|above|greater than|larger than) normal",
    )
    + r"(?! (?:\w+ ){0,2}(?:markings|mass|effusions?|pneumothorax|opacit\w+|hernia|arter\w+|nodes?)\b)"
)
BORDERLINE = _any(r"borderline", r"normal (?:or|to) (?:mildly |slightly |borderline )?enlarged")
NORMAL_SIZE = _any(r"normal", r"unremarkable", r"wnl")
# The words that may stand between a size word and the structure after it, as in "enlargement of the heart".
SIZE_LINK = r" (?:(?:size[d]?|in|of|the|appearing|appearance|superior|upper|(?:cardiac|heart) and) )*"
# Another subject, which the size words after it belong to.
OTHER_SUBJECT = _any(
    r"with|by|lungs?|aorta|arter(?:y|ies)|hernia|effusions?|nodes?",
    r"(?:is|are|stable|unchanged)\b.*\b(?:vascul\w+|vessels|hila|hilum|mediastin\w+|heart)",
)

_EXCLUDE = r"(?:entirely |completely |definitely |definitively |totally )?(?:excluded?|ruled? out)"
_SEEN = _any(r"seen", r"identified", r"visuali[sz]ed", r"visible", r"present", r"evident", r"appreciated", r"apparent",
             r"demonstrated", r"detected", r"noted", r"observed")  # fmt: skip

# Cues before a mention. At one place in the text the first of these tables to match wins.
CUES_BEFORE = {
    # These look like negation and say that the finding is still there.
    "affirm": _any(
        r"(?:no|not|without) " + _gap(3) + r"(?:changed?|changes|improvement|increase|decrease|progression|worsening)"
        r"(?: (?:in|of|to|from|since|compared)\b|(?=,))",
        r"(?:partial|incomplete|near|nearly|almost|some|slight)(?:[ -]complete)?(?: interval)? (?:resolution|clearing)",
        r"(?:partially|incompletely|nearly|almost|largely|mostly|not)(?: completely| fully| yet)? (?:resolved|cleared)",
        r"(?:document|ensure|confirm|verify|demonstrate|for|until) " + _gap(1) + r"(?:resolution|clearing)",
        r"not (?:\w+ly )?changed|not only|not (?:previously )?" + _SEEN,
    ),
    "uncertain": _any(
        r"(?:cannot|can ?not|can't|not|difficult to|unable to) " + _EXCLUDE,
        r"maybe|possibl[ey]|possibility of|may(?! \d)|might|could|perhaps|question(?:able|ed)?|equivocal",
        r"borderline(?= (?:cardio|enlarge|mild))",
        r"suspicio(?:us|n)|suspect(?:ed)?|concern(?:ing)? for|worrisome for|suggest(?:s|ing|ive|ion)?",
        r"probabl[ey]|favou?r(?:s|ed|ing)?|presum(?:ed|ably)|versus|vs|differential",
    ),
    # What is asked about or remembered is not stated.
    "aside": _any(
        r"if|(?:evaluat\w+|assess\w*|check|screen\w*|sensitiv\w+|correlat\w+)(?: clinically)? for",
        r"for (?:the )?(?:evaluation|detection) of|(?:may|might|could|can) (?:obscure|hide|mask)",
        r"(?:to |please )?(?:rule[ -]out|exclude)|r/o|history of|(?:may|might) not (?:demonstrate|show|detect)",
    ),
    "absent": _any(
        r"no|not|without|neither|nor|negative for|absence of|absent|lack of|rather than",
        r"free (?:of|from)|clear(?: of|(?= air ?space))",
        r"(?:resolution|clearing) of|resolved(?!,| and\b)",
    ),
    "removed": _any(r"(?:removal|withdrawal) of|removed(?!,| and\b)"),  # applies to devices alone
}

# Cues after a mention.
CUES_AFTER = {
    "uncertain": _any(
        r"(?:cannot|can ?not|can't|not|difficult to)(?: entirely| completely)?(?: be)? " + _EXCLUDE,
        r"(?:is|are) (?:also )?(?:possible|suspected|questioned|suggested|a possibility|a consideration)",
        r"(?:may|might|could) (?:also )?be (?:present|considered)|is in the differential|versus|vs",
    ),
    "aside": _any(r"(?:(?:may|might) not be |(?:is |are )?not well[ -])" + _SEEN),
    "absent": _any(
        r"(?:(?:is|are|was|were) )?(?:not|no longer) (?:(?:clearly|definitely|definitively|currently) )?"
        + _SEEN
        + r"(?! previously| before| (?:on|in) (?:the )?(?:prior|previous|earlier|comparison|lateral|frontal))",
        r"(?:(?:has|have|is|are|was|were|been|now|since|completely|fully|entirely) )+"
        r"(?:resolved|cleared|disappeared|removed|absent)",
        r"(?:is|are|has been|have been) (?:excluded|ruled out|unlikely)",
        r"(?:resolved|absent|none|(?<=: )no|negative)(?=\s*$|,)",
    ),
    "removed": _any(r"removed|removal(?! of)"),
}
# A cue after a mention does not reach back over these.
BLOCKS_CUE_AFTER = _any(
    r"with|without|no|is|are|was|were|has|have|persists?|remains?|after|following|post|since",
    r"nearly|almost|partially|partly|incompletely|largely|mostly|not",
    r"and (?:the|a|an)",
    r"may|might|could|likely|represent\w*|reflect\w*|due to|secondary to",
)

# A new clause, which no cue reaches into.
CLAUSE_BREAK = _any(
    r"but|however|although|though|whereas|while|except|yet(?! (?:resolved|cleared))|(?:aside|apart) from|other than",
    r"(?<!if )(?<!nor )there(?= (?:is|are|has|have|may)\b)",
)
# A cue before a mention does not reach over these.
SCOPE_END = _any(
    r"(?<!consistent )(?<!compatible )(?<!keeping )(?<!associated )with",
    r"and (?:the|a|an)",
    r"(?:reveals?|revealing|despite|given)",
)
# After a comma or "and", these start a new statement unless an "or" shows that the list goes on.
NEW_STATEMENT = _any(
    r"possibl[ey]|probabl[ey]|questionable|(?:more |most )?likely",
    r"small|tiny|trace|minimal|mild|mildly|moderate|severe|stable|unchanged|persistent|new|increased|increasing",
    r"residual|continued|worsening|old|a|an|the|only",
    r"(?:\w+ )?(?:left|right|bilateral|bibasilar|basilar)",
    _gap(4)
    + r"(?:persists?|(?:is|are|remains?) (?:again|still|stable|unchanged)|(?:has|have) (?:increased|developed))",
)

# Sections that say why the study was made, and not what it shows. Each ends at the next header or paragraph.
BACKGROUND_HEADER = _any(r"(?:clinical )?(?:history|indications?|information)", r"reason for (?:the )?exam\w*")
REPORT_HEADER = _any(r"findings?", r"impression", r"conclusion", r"comparisons?", r"technique")
