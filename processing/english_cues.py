"""The English words around a finding that say whether it is there, on which side, and where a statement ends."""

from dataclasses import dataclass

from .phrase_patterns import NEVER, either, gap


@dataclass(frozen=True)
class Cues:
    """A language's patterns. A vocabulary file can add to those that `vocabulary_format.WORD_LISTS` names."""

    # Before a finding. At one place in the text, the first of these that matches wins.
    unchanged: str = NEVER  # looks like a denial, and says that the finding is still there
    hedge: str = NEVER
    history: str = NEVER  # what is asked about or remembered is not stated
    denial: str = NEVER
    removal: str = NEVER  # denies a device, and nothing else
    scope_end: str = NEVER  # none of those reaches over this
    new_statement: str = ""  # nor over a comma with this after it, unless an "or" shows that a list goes on
    # After a finding.
    hedge_after: str = NEVER
    history_after: str = NEVER
    date: str = NEVER  # directly after a finding, it makes it history
    denial_after: str = NEVER
    removal_after: str = NEVER
    blocks_after: str = NEVER  # none of those reaches back over this
    # Joining words.
    clause_break: str = NEVER
    and_words: str = NEVER
    or_words: str = NEVER
    # Sides.
    left: str = NEVER
    right: str = NEVER
    both: str = NEVER
    no_side: str = NEVER  # holds one of those words and means something else
    organ_side: str = NEVER  # part of an organ's name, and so not where a finding beside it lies
    another_thing: str = NEVER  # a side after this is not that of the finding before it
    explanation: str = NEVER  # the finding after this lies where the one before it does
    # What no single image supports.
    comparison: str = NEVER
    no_comparison: str = NEVER
    # Sections, by the word before their colon.
    background_headings: str = NEVER  # they say why the study was made, and not what it shows
    report_headings: str = NEVER
    # Whether a line break ends a statement.
    dangling: str = NEVER  # a statement cannot end with this
    continuation: str = NEVER  # nor start with this
    closing: str = NEVER  # it often ends with this, as it does with a finding
    opening: str = NEVER  # and often starts with this


_EXCLUDE = r"(?:\w+ly )?(?:excluded?|ruled? out)"
_SEEN = r"(?:seen|identified|visuali[sz]ed|visible|present|evident|appreciated|apparent|demonstrated|detected|noted"
_SEEN += r"|observed|found|shown)"
_DEGREE = r"small|tiny|trace|minimal|mild|moderate|severe|stable|unchanged|persistent|new|increased|increasing"
_SIDE = r"left|right|bilateral|bibasilar|basilar"
_PREPOSITION = r"of|in|on|at|to|for|from|with|without|within|by|as|than|over|along|into|near|since|throughout"
_VERB = r"is|are|was|were|be|been|has|have|had|may|might|can|cannot|could|appears?|remains?|represents?|suggests?"
_EARLIER = r"(?:prior|previous|earlier|last|old|outside|preceding|recent|comparison)"
_STUDY = r"(?:stud(?:y|ies)|exam\w*|films?|radiographs?|x-?rays?|imag\w+|ct|scans?|chest)"

ENGLISH = Cues(
    unchanged=either(
        r"(?:no|not|without) " + gap(3) + r"(?:changed?|changes|improvement|increase|decrease|progression|worsening)"
        r"(?: (?:in|of|to|from|since|compared)\b|(?=,))(?<!degenerative changes of)(?<!degenerative changes in)",
        r"(?:partial|incomplete|near|nearly|almost|some|slight)(?:[ -]complete)?(?: interval)? (?:resolution|clearing)",
        r"(?:partially|incompletely|nearly|almost|largely|mostly|not)(?: completely| fully| yet)? (?:resolved|cleared)",
        r"(?:document|ensure|confirm|verify|demonstrate|for|until) " + gap(1) + r"(?:resolution|clearing)",
        r"not (?:\w+ly )?changed|not only|not (?:previously )?" + _SEEN,
        r"no (?:significant |interval ){0,2}change(?! or\b)",
    ),
    hedge=either(
        r"(?:cannot|can ?not|not|difficult to|unable to) " + _EXCLUDE,
        r"maybe|possibl[ey]|possibility of|perhaps|question(?:able|ed)?|equivocal",
        r"(?:may(?! \d)|might|could)(?! obscure| hide| mask| not (?:demonstrate|show|detect))",
        r"borderline(?= (?:cardio|enlarge|mild))",
        r"suspicio(?:us|n)|suspect(?:ed)?|concern(?:ing)? for|worrisome for|suggest(?:s|ing|ive|ion)?",
        r"probabl[ey]|favou?r(?:s|ed|ing)?|presum(?:ed|ably)|versus|vs|differential",
    ),
    history=either(
        r"if|(?:evaluat\w+|assess\w*|check|screen\w*|sensitiv\w+|correlat\w+)(?: clinically)? for",
        r"for (?:the )?(?:evaluation|detection) of|(?:may|might|could|can) (?:obscure|hide|mask)",
        r"(?:to |please )?(?:rule[ -]out|exclude)|r/o|(?:may|might) not (?:demonstrate|show|detect)",
        r"history of|(?:medical|past|family|clinical) history|(?:history|hx) (?:is )?(?:\w+ )?(?:for|includes)",
        r"(?:p|pm|f)?hx|h/o|pmh|previously had|used to have",
        r"(?:treated|treatment|admitted|hospitali[sz]ed|\w+ectomy|resection|surgery|\w*therapy) for",
    ),
    denial=either(
        r"no|not|without|neither|nor|never|neg(?:ative)? for|absence of|absent|lack of|rather than|nil",
        r"free (?:of|from)|clear(?: of|(?= air ?space))|nothing to (?:suggest|indicate)",
        r"(?:resolution|clearing) of|resolved(?!,| and\b)",
    ),
    removal=r"(?:removal|withdrawal) of|removed(?!,| and\b)",
    scope_end=either(
        r"(?<!consistent )(?<!compatible )(?<!keeping )(?<!associated )with",
        r"and (?:the|a|an)|reveals?|revealing|despite|given|now (?:has|shows?)",
    ),
    new_statement=either(
        r"possibl[ey]|probabl[ey]|questionable|(?:more |most )?likely|now",
        _DEGREE,
        r"mildly|residual|continued|worsening|old|a|an|the|only",
        rf"(?:\w+ )?(?:{_SIDE})",
        gap(4)
        + r"(?:persists?|(?:is|are|remains?) (?:again|still|stable|unchanged)|(?:has|have) (?:increased|developed))",
    ),
    hedge_after=either(
        r"(?:cannot|(?:can ?|could )?not|difficult to)(?: entirely| completely)?(?: be)? " + _EXCLUDE,
        r"(?:is|are) (?:also )?(?:possible|suspected|questioned|suggested|a possibility|a consideration)",
        r"(?:may|might|could) (?:also )?be (?:present|considered)|is in the differential|versus|vs",
        r"(?<=: )(?:possibl[ey]|probabl[ey]|questionable|uncertain|equivocal|suspected|maybe)(?=$|,)",
    ),
    history_after=either(
        r"(?:(?:may|might) not be |(?:is |are )?not well[ -])" + _SEEN,
        r"in the past|in childhood|by history|(?:history|hx)(?=$|,)",
    ),
    date=r"in (?:19|20)\d\d|(?:\w+ ){1,2}(?:years?|months?) ago|last year",
    denial_after=either(
        r"(?:(?:is|are|was|were|could) )?(?:not|no longer|cannot) (?:(?:(?!previously)\w+ly|be|been|xxxx) ){0,2}"
        + _SEEN
        + r"(?! previously| before| (?:on|in) (?:the )?(?:prior|previous|earlier|comparison|lateral|frontal))",
        r"(?:has|have) not (?:been " + _SEEN + r"|recurred|developed)",
        r"(?:(?:has|have|is|are|was|were|been|now|since|completely|fully|entirely) ){1,4}"
        r"(?:resolved|cleared|disappeared|removed|absent|gone)",
        r"(?:is|are|was|were|has been|have been) (?:excluded|ruled out|unlikely|not suspected)",
        r"(?:resolved|absent|none|nil|neg(?:ative)?|excluded|ruled out)(?: " + _SEEN + r")?(?=\)?$|,)",
    ),
    removal_after=r"removed|removal(?! of)",
    blocks_after=either(
        r"with|without|no|is|are|was|were|has|have|persists?|remains?|after|following|post|since",
        r"nearly|almost|partially|partly|incompletely|largely|mostly|not|and (?:the|a|an)",
        r"may|might|could|likely|represent\w*|reflect\w*|due to|secondary to",
    ),
    clause_break=either(
        r"but|however|although|though|whereas|while|except|yet(?! (?:resolved|cleared))|(?:aside|apart) from",
        r"other than|(?<!if )(?<!nor )there(?= (?:is|are|has|have|may)\b)",
    ),
    and_words="and",
    or_words=r"(?:and/)?n?or",
    left=r"left|lt|l(?= (?:lung|base|apex|lower|upper|pleural|sided))|l[ul]l|lingular?|levo(?!card|fl)\w*",
    right=r"right|rt|r(?= (?:lung|base|apex|lower|upper|pleural|sided))|r[uml]l|dextro(?!card|se)\w*",
    both=either(
        r"bilateral(?:ly)?|both|b/l|bi-?(?:basilar|basal|apical|hilar)",
        r"bases|apices|(?<!and )(?:lower|upper) (?:lobes|lungs)",
    ),
    no_side=either(
        r"(?:left|right) (?:panel|image|figure|column|picture)s?|both(?= (?:the )?\w+ and )",
        r"(?:left|right)[ -]to[ -](?:left|right)|right angles?|(?<=\()(?:\w+ )?(?:left|right)(?=\))",
        r"both (?:views|projections)|compared (?:to|with) the (?:left|right)|(?:left|right) (?:\w+ )?decubitus",
    ),
    organ_side=r"(?:left|right) (?:atri\w+|ventric\w+|heart(?! border))",
    another_thing=r"with|without|no|tip|terminat\w+|ends?|ending|from|due to|secondary to",
    explanation=either(
        r"represent\w*|reflect\w*|suggest\w*|(?:consistent|compatible|keeping|associated) with|associated|adjacent",
        r"may|could|might|likely|probabl[ey]|possibl[ey]|due to|secondary to|indicat\w+|versus|vs",
        r"favou?r\w*|concern\w*|suspici\w+",
    ),
    comparison=either(
        r"stable|unchanged|again|redemonstrat\w+|persist\w+|interval|new(?:ly)?|no longer|resolv(?:ed|ing)|previously",
        r"improv(?:ed|ing|ement)|worsen\w+|progress(?:ed|ion)|(?:has|have) (?:\w+ly )?(?:increased|decreased|grown)",
        r"(?:no|not|without|little) " + gap(2) + r"changed?(?= (?:in|from|since)\b|$|,)",
        _EARLIER + " " + gap(1) + _STUDY,
        r"(?:since|than) (?:yesterday|before|last \w+)",
        r"(?:since|from|than|to|with) (?:the )?(?:prior|previous|comparison)(?=$|,)|since \d+|as before",
    ),
    no_comparison=either(
        r"(?:no|without) " + gap(1) + _EARLIER + " " + gap(1) + _STUDY,
        r"(?:short|\w+-month|atlanto\w+|confidence|rotator) interval|new bone|persistent left superior",
    ),
    background_headings=either(
        r"(?:(?:clinical|past|medical|patient|family) ){0,2}(?:history|hx)|pmhx?",
        r"(?:clinical )?(?:indications?|information)",
        r"clinical (?:details|question)|reason for (?:the )?(?:exam\w*|study)",
    ),
    report_headings=r"findings?|impression|conclusion|comparisons?|technique|report|lungs?|pleura|heart|bones",
    dangling=either(
        _PREPOSITION,
        _VERB,
        _DEGREE,
        r"a|an|the|any|evidence|signs?|definite|acute|large|overt|pulmonary|cardiac|lung|rib|air ?space|bony|patchy",
        r"heart|silhouette|mediastinum|aorta|(?:hemi)?diaphragm|xxxx",
        r"borderline|upper|lower|middle|both|(?:demonstrate|show|reveal)s",
        r"\w+ing(?<!thickening)(?<!scarring)(?<!blunting)(?<!widening)(?<!finding)",
        r"\w+(?:ly|al|ar|ic|ive|ous|ent|ant|ed|ble)(?<!megaly)(?<!scar)",
    ),
    continuation=either(
        _PREPOSITION,
        _VERB,
        _SEEN,
        r"n?or|and|versus|vs|not|which|that|consistent|compatible|suspicious|likely|persists?|bilaterally",
        r"(?:suggest|concern|represent|reflect|indicat|project|overl|involv|measur|extend)\w*",
        r"resolved|removed|removal|absent|excluded|ruled|effect|no longer|enlarged(?=[.,]|$)|(?:none|negative)(?! for)",
    ),
    closing=either(
        rf"(?:is|are) {_SEEN}|(?<!previously )(?<!or )(?:seen|identified|noted|present|detected|demonstrated)",
        r"clear|unremarkable|intact|limits|abnormalit(?:y|ies)|process|disease|findings|bilaterally",
    ),
    # "Large" alone is often the next item of a denial: "no pneumothorax large effusion".
    opening=either(_DEGREE, rf"large(?= (?:{_SIDE}))|massive|there|no|(?:the )?(?:heart|lungs)"),
)
