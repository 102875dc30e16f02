"""A vocabulary: which claims a text can make, and the words for them. It is the built-in one, or a user's data.

The names of things are in `lexicon`. Here are the words around them, the check of a text's language, a user's file,
and `Vocabulary`, which joins them.
"""

import dataclasses
import functools
import hashlib
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .lexicon import (
    BROAD_STATEMENTS,
    CHEXPERT_LABELS,
    CHEXPERT_ONLY_TERMS,
    DISEASE_TERMS,
    FACETS,
    FINDING_TERMS,
    FINER_FACETS,
    MORE_MODALITIES,
    NEVER,
    NO_FINDING,
    NORMAL_STUDY,
    PLANE_NEEDS,
    RULES_VERSION,
    WELL,
    BroadStatement,
    Term,
    either,
    gap,
)

RULES_NAME = "radscribe's rules"
VOCABULARY_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Cues:
    """The words of a language that say whether a finding is there, where, and where a statement ends.

    A vocabulary file can add to those that `WORD_LISTS` names.
    """

    # Before a finding. At one place in the text, the first of these that matches wins.
    unchanged: str = NEVER  # looks like a denial, and says that the finding is still there
    hedge: str = NEVER
    history: str = NEVER  # what is asked about or remembered is not stated
    denial: str = NEVER
    removal: str = NEVER  # denies a device, and nothing else
    scope_end: str = NEVER  # none of those reaches over this
    new_statement: str = ""  # nor over a comma with this after it, unless an "or" shows that a list goes on
    barrier: str = NEVER  # nor over this, once it has had something to be about: "no air after ..."
    turn: str = NEVER  # a barrier that also ends a history, and after which a new subject may come
    verb: str = NEVER
    later: str = NEVER  # a barrier of time
    list_end: str = NEVER  # a comma after this is no list's
    list_opening: str = NEVER  # ends a heading whose cue covers the list below it
    hedged_heading: str = NEVER  # hedges the list below it, as "Possible findings" does
    denied_heading: str = NEVER
    filler: str = NEVER  # is nothing to be about: "no evidence of the ..."
    inference: str = NEVER  # takes a cue up again after a barrier: "no air in the apex to suggest ..."
    # After a finding.
    hedge_after: str = NEVER
    history_after: str = NEVER
    date: str = NEVER  # directly after a finding, it makes it history
    denial_after: str = NEVER
    removal_after: str = NEVER
    blocks_after: str = NEVER  # none of those reaches back over this
    # Answers, as in "Pneumothorax: no".
    yes: str = "true|1"
    no: str = "false|0"
    maybe: str = "-1"
    unknown: str = "null|n/a"
    besides: str = NEVER  # denies something else, and so leaves the finding standing
    # Joining words.
    clause_break: str = NEVER
    and_words: str = NEVER
    or_words: str = NEVER
    exception: str = NEVER  # excuses what the text states from its broad statement
    # Sides, zones and grades.
    left: str = NEVER
    right: str = NEVER
    both: str = NEVER
    no_side: str = NEVER  # holds one of those words and means something else
    organ_side: str = NEVER  # part of an organ's name, and so not where a finding beside it lies
    another_thing: str = NEVER  # a side after this is not that of the finding before it
    explanation: str = NEVER  # the finding after this lies where the one before it does
    place: str = NEVER  # may stand between two sides of one finding
    fronted: str = NEVER  # a place that opens its clause
    other_side: str = NEVER  # leaves out the finding; has the groups `lead` and `side`
    zones: Mapping[str, str] = field(default_factory=dict)
    grades: Mapping[str, str] = field(default_factory=dict)
    ends_phrase: str = NEVER  # a grade before this is not that of the finding after it
    before_grade: str = NEVER  # stands between a finding and the grade after it
    after_grade: str = NEVER
    # What no single image supports.
    comparison: str = NEVER
    no_comparison: str = NEVER
    # What a text is about.
    background_headings: str = NEVER  # they say why the study was made, and not what it shows
    report_headings: str = NEVER
    list_heading: str = NEVER  # heads a list even without a colon
    request: str = NEVER  # speaks of the patient, or of what is wanted
    description: str = NEVER  # speaks of the image
    no_statement: str = NEVER  # a placeholder, a refusal or a general remark
    # Whether a line break ends a statement.
    dangling: str = NEVER  # a statement cannot end with this
    continuation: str = NEVER  # nor start with this
    closing: str = NEVER  # it often ends with this, as it does with a finding
    opening: str = NEVER  # and often starts with this


_EXCLUDE = r"(?:\w+ly )?(?:confirm(?:ed)? n?or )?(?:excluded?|ruled? (?:in or )?out|r/o|discount(?:ed)?|dismiss(?:ed)?)"
_CANNOT = (
    r"(?:cannot|can neither|(?:can ?|could )?not(?: \w+ to)?|(?:difficult|hard|tough|challenging|impossible|unable) to)"
)
_SEEN = r"(?:seen|identified|visuali[sz]ed|visible|present|evident|appreciated|apparent|demonstrated|detect(?:ed|able)"
_SEEN += r"|noted|observed|found|shown|discernible|appreciable|identifiable|confirmed)"
_ASSESS = r"(?:\w+ly )?(?:assess|evaluat|determin|comment|confirm(?!ed))\w*"
_DEGREE = r"small|tiny|trace|minimal|mild|moderate|severe|stable|unchanged|persistent|new|increased|increasing"
_SIDE = r"left|right|[lr]t?|[lr][uml][lz]|bilat(?:eral)?|(?:bi)?bas(?:il)?a[lr]"
_PREPOSITION = r"of|in|on|at|to|for|from|with|without|within|by|as|than|over|along|into|near|since|throughout"
_VERB = r"is|are|was|were|be|been|has|have|had|may|might|can|cannot|could|appears?|remains?|represents?|suggests?"
_EARLIER = r"(?:prior|previous|earlier|last|old|outside|preceding|recent|comparison)"
_STUDY = r"(?:stud(?:y|ies)|exam\w*|films?|radiographs?|x-?rays?|imag\w+|ct|scans?|chest)"
_CHANGE = either(
    r"change|difference|improvement|increase|decrease|progression|regression|worsening|deterioration|enlargement",
    r"growth|expansion|extension|reduction|resolution|clearing|healing|displacement|migration|movement|complications?",
)
_HOW_MUCH = (
    r"(?:(?:\w+ly|significant|interval|further|appreciable|substantial|definite|obvious|(?:evidence|signs?) of"
    r"|any|radio(?:graphic|logical)|visible|convincing|notable|major|meaningful) ){0,3}"
)
_LUNG = r"(?:lobes?|lobar|zones?|lungs?|(?:lung )?fields?|chest|hemithorax)"
_SAID_OF = (  # makes a side of a single letter
    r"(?=[ -](?:lung|bas|ap[ei]|lower|upper|mid|pl\b|pleur|side|hil|hemi|cp|costo|rib|clav|chest|ij|sub|jug|picc|cv"
    r"|peri|eff|ptx|pn[ae]|cons|at[xe]|opac|nod|mass|infil|coll|shadow|tension))"
)
_ZONE_GOES_ON = (
    rf"(?=(?:(?:,| and| or| to|/|-to-) ?(?:left |right )?(?:upper|mid(?:dle)?|lower))*[ -](?:left |right )?{_LUNG}\b)"
)

ENGLISH = Cues(
    unchanged=either(
        rf"(?:no|not|without|n?or) {_HOW_MUCH}(?:{_CHANGE}|changed|changes(?! of))"
        r"(?! of (?:the )?(?:heart|cardi|mediast))(?: (?:in|of|to|from|since|compared|involving|regarding)\b|(?=,|$))",
        rf"(?:no|without) {_HOW_MUCH}(?:(?:change|worsening|enlarging|increasing)(?! or\b)|(?:tension|shift)$)",
        r"(?:neither|nor|none of)(?=(?: (?!and )\w+){1,8} ha(?:s|ve) (?:\w+ly )?(?:chang|\w+creas|improv|resolv)ed)",
        r"(?:partial|incomplete|near|nearly|almost|some|slight)(?:[ -]complete)?(?: interval)? (?:resolution|clearing)",
        r"(?:partially|partly|incompletely|nearly|almost|largely|mostly|not)(?: \w+ly| yet)? (?:resolved|cleared)",
        r"(?:document|ensure|confirm|verify|demonstrate|for|until|without|no) " + gap(1) + r"(?:resolution|clearing)",
        r"not (?:\w+ly )?(?:changed|improved|increased|worsened|progressed)(?! \w*(?:mark|vasc|inter))|not only"
        r"|(?<=but )not(?= left| right)",
        rf"not previously {_SEEN}|not {_SEEN}(?! (?:is|are)\b|$)",
        r"not (?:\w+ly |well[ -])?\w+(?=, (?:which )?(?:suggest|indicat|consistent|in keeping|likely|probabl|rais))",
    ),
    hedge=either(
        rf"{_CANNOT} {_EXCLUDE}|(?:not|un) ?(?:clear|certain|sure) (?:if|whether)|less likely|with or without"
        r"|conceivabl[ey]|(?:probability|likelihood|chance) of",
        r"(?:uncertain|doubtful)(?! (?:significance|a?etiology|age|cause|chronicity))|not (?:sure|certain)(?: there)?"
        r"|exclusion of(?=.*\bnot\b)",
        r"maybe|poss(?:ibl[ey])?|possibilit(?:y|ies)|perhaps|question(?:able|ed)?|equivocal|quer(?:y|ied)"
        r"|potential(?:ly)?",
        r"(?:may(?! \d)|might|could)(?! obscure| hide| mask| not (?:demonstrate|show|detect|see|identify))",
        r"borderline(?= (?:cardio|enlarge|mild))|(?:indeterminate|inconclusive) for"
        r"|consider(?:ations?)?(?! (?:\w+ ){0,3}(?:ct|for|to)\b)",
        r"suspicio(?:us|n)|susp(?:ect(?:ed)?)?|concern(?:s|ing)? (?:for|of|about)|worr\w+ for"
        r"|suggest(?:s|ing|ive|ion)?",
        rf"{_CANNOT} (?:say|tell|know|be (?:sure|certain)) (?:if|whether)|more likely(?= (?:\w+ ){{1,4}}than\b)",
        r"can (?:also )?(?:represent|reflect|indicate|be (?:seen (?:with|in(?! the))|due to|a sign of))",
        r"prob(?:abl[ey])?|favou?r(?:s|ed|ing)?|presum(?:ed|ably|ptive)|versus|vs|differentials?|ddx|impression of",
    ),
    history=either(
        r"if|^should(?! be)|in case|whether|(?:evaluat\w+|eval|assess\w*|check\w*|screen\w*|\w*sensitiv\w+|correlat\w+"
        r"|look\w*|search\w*|monitor\w*|watch|observe|investigat\w+|work-?up)(?: \w+ly)? for",
        r"for (?:the )?(?:evaluation|detection|assessment|exclusion) of(?! the)"
        r"|(?:may|might|could|can) (?:obscure|hide|mask)",
        r"(?:to |please )?(?:rule[ -]out|exclude|detect(?<=to detect))|r/o"
        r"|(?:may|might) not (?:demonstrate|show|detect)",
        rf"{_CANNOT} {_ASSESS}|(?:limit|preclud)\w+ (?:the )?(?:assessment|evaluation|detection) (?:of(?! the)|for)",
        r"history of|(?:medical|past|family|clinical) history|(?:history|hx) (?:is )?(?:\w+ )?(?:for|includes)",
        r"(?:p|pm|f)?hx|h/o|pmh|previously had|used to have|risk (?:of|for)|prevent|(?:mimick?|simulat)\w*",
        r"(?:treated|treatment|admitted|referred|hospitali[sz]ed|\w+ectomy|resection|surgery|\w*therapy) for",
    ),
    denial=either(
        r"no|not|without|neither|nor|never|neg(?:ative)? for|absence of|absent|lack of|rather than|nil|none of",
        r"(?:free|devoid) (?:of|from)|zero(?= evidence| signs?)",
        r"clear(?: of|(?= air ?space))|nothing(?= .{0,40}\b(?:suggest|indicat|suspic))",
        r"(?:resolution|clearing|clearance|disappearance) of|resolved(?!,| and\b)"
        r"|(?:cannot|unable to|fail(?:s|ed)? to) (?:see|identify|find|show|demonstrate|reveal|detect|appreciate)",
        r"(?:rules|ruling) out|excludes|argues? against|unlikely that|unlikely to (?:be|represent|reflect)",
    ),
    removal=r"(?:removal|withdrawal|discontinuation) of|removed(?!,| and\b)",
    scope_end=r"and (?:the|an?|(?:\w+ )?(?:placement|insertion|development) of)|despite|given|now (?:has|shows?)",
    new_statement=either(
        r"possibl[ey]|probabl[ey]|questionable|query|(?:more |most )?likely|now|just|some|definite|findings"
        r"|appearances",
        _DEGREE,
        r"mildly|residual|continued|ongoing|known|worsening|improving|old|a|an|the|only|heart|lungs|patchy|extensive",
        rf"(?!n?or )(?:\w+ )?(?:{_SIDE})",
        gap(4)
        + either(
            r"persists?|(?:is|are|remains?) (?:again|still)|stable|unchanged|(?:has|have) (?:increased|developed)",
            r"in (?:situ|place|\w+ position)|tip|terminates|ends|projects|remains?",
        ),
    ),
    barrier=either(
        r"after|upon|following|post|s/p|since|from|within|inside|around",
        r"(?:secondary|due|related|attributable|owing|adjacent|next|prior) to|because of|caused by|as a result of|by",
        r"surrounding|beside|near|along(?:side)?|behind|beneath|beyond|complicating|accompanying|besides",
        rf"in(?! (?:keeping|part)\b)|of(?= (?:{_SIDE})\b)"
        r"|(?<=cavitation )of|(?<=loculation )of|(?<=kinking )of|(?<=component )to",
        r"(?:setting|context|background|presence|site|region) of|superimposed (?:up)?on|in (?:spite|view) of",
        r"(?:of|in|to|at|on|for|over|under|above|below|through|about|\w+ing) (?:the|this|these|that|his|her|known)",
    ),
    turn=r"(?<!consistent )(?<!compatible )(?<!keeping )with|show(?:s|ed|ing)?|demonstrate[sd]?|reveal\w*|confirms?|is"
    r"|are|the",
    hedged_heading=r"(?:possible|probable|uncertain|equivocal|suspected|indeterminate)(?! significance)",
    denied_heading=r"absent|negatives?|negated|false",
    verb="is|are",
    later=r"after|following|post|since|s/p",
    list_end=r"\w+ed|seen|present|evident|visible|acute (?:\w+ )?(?:abnormalit\w+|disease|process|findings?)",
    list_opening=r"of|for|following|suggests?|represents?|includes?|be|are|diagnos[ie]s",
    filler=either(
        r"\w+ly|be|been|is|are|also|still|longer|in|part|at|least|a|an|the|any|of|or|and|to|for|there|xxxx|other"
        r"|further",
        r"large|small|tiny|new|focal|early|areas?|foc(?:us|i)|amount|degree|combination|visible|left|right|apical"
        r"|pleural",
        r"evidence|signs?|findings?|features?|changes|appearances?|suggestion|indication|trace|visuali[sz]ation",
        r"recurrence|re-?accumulation|return|residu\w+|remnant|persistence|development|presence|component|element",
        r"definite|convincing|obvious|clear|radiographic|radiological|typical|specific|acute|significant|\w+ed",
        r"cxr|x-ray|imaging",
        r"represents?|reflects?|includes?|diagnosis|appears?|seems?|see|seen|shows?|demonstrates?|reveals?|sequelae?"
        r"|result|relate|that|this|it|when|suggests?|indicates?|supports?|think|believe|well|very",
    ),
    inference=either(
        r"suggest\w*|indicat\w+|to represent|suspicious|concerning|worrisome|like|eg|for example",
        r"(?:consistent|compatible|keeping) with|(?:evidence|signs?) of|such as|including"
        r"|(?:that|which) (?:may|might|would|could)",
    ),
    hedge_after=either(
        rf"{_CANNOT}(?: \w+ly)?(?: be)? {_EXCLUDE}|(?:has|have) not been {_EXCLUDE}",
        r"(?:is|are|remains?|seems?|would be) (?:also |\w+ly |(?:thought|considered|felt) (?:to be )?)?"
        r"(?:possible|probable|suspected|questioned|questionable|queried|suggested|favou?red|equivocal|uncertain"
        r"|doubtful|less likely|(?:an?|another) (?:\w+ )?(?:possibility|consideration|concern|differential))"
        r"(?! to\b| that\b)",
        r"(?:may|might|could) (?:also |well )?"
        r"(?:be (?:present|considered|developing|there)|coexist|be (?:seen|visible|evident)$)",
        r"(?:may|might|can|could) (?:also )?(?:have|give|produce|cause) (?:a similar|this|the same)",
        r"(?:should|must|to) (?:also )?be (?:considered|excluded|ruled out)"
        r"|(?:is|are|remains?) (?:with)?in the differential",
        r"versus|vs|(?:possible|probable|suspected|questionable|equivocal|less likely)(?=\)?$|\)?,)",
    ),
    history_after=either(
        r"(?:(?:may|might|can) (?:not )?be (?:\w+ly )?(?:occult|missed|obscured|hidden)"
        r"|(?:(?:may|might) not be |(?:is |are )?not well[ -])" + _SEEN + ")",
        rf"{_CANNOT}(?: be)? {_ASSESS}|if (?:present|any)|in the past|in childhood|by history|(?:history|hx)(?=$|,)",
    ),
    date=r"in (?:19|20)\d\d|(?:\w+ ){1,2}(?:years?|months?) ago|last year",
    denial_after=either(
        r"(?!(?<=, )not \w+ on the (?:left|right))(?:(?:is|are|was|were|could|can|does|do) (?:(?:\w+ly|also|now) )?)?"
        r"(?:not|neither|no longer|cannot) "
        r"(?:(?:(?!previously)\w+ly|be|been|xxxx|(?:appear|seem|thought|felt) to) ){0,2}"
        + _SEEN
        + r"(?! previously| before| (?:on|in) (?:the )?(?:prior|previous|earlier|comparison|lateral|frontal))",
        r"(?:has|have|did) not (?:been " + _SEEN + r"|recur(?:red)?|developed|re-?accumulated?)",
        r"(?:(?:has|have|is|are|was|were|been|now|since|completely|fully|entirely|appears? to|all|both|also) ){1,4}"
        r"(?:resolved|cleared|disappeared|resected|absent|lacking|gone|subsided|(?<=ly )(?:drained|evacuated))",
        r"(?:is|are|was|were|ha(?:s|ve) been|can be) (?:\w+ly |very |considered |thought |all |both |also )?"
        r"(?:excluded|ruled out|unlikely|not suspected|not a feature)|(?<=-)free",
        r"(?:resolved|absent|none|nil|neg(?:ative)?|excluded|ruled out|unlikely)(?: " + _SEEN + r")?(?=\)?$|\)?,)",
    ),
    removal_after=r"(?:(?:has|have|is|are|was|were|been|now|since) ){0,4}(?:removed|discontinued|taken out|out$"
    r"|(?:withdrawn|pulled)(?=$|,| and))|removal(?! of)|no longer in (?:place|situ)",
    blocks_after=either(
        r"with|without|no|is|are|was|were|has|have|persists?|remains?|in (?:situ|place)|unchanged|stable",
        r"nearly|almost|partially|partly|incompletely|largely|mostly|not|and (?:the|a|an)|(?:should|can|to) be",
        r"may|might|could|likely|represent\w*|reflect\w*|(?<!the )tips?|side[ -]?(?:ports?|holes?)",
    ),
    yes=rf"yes|y|x|true|positive|pos|{_SEEN}|1(?:\.0)?|0\.[5-9]\d*(?! ?[cm]m)|\++",
    no=either(
        rf"none(?: {_SEEN})?|no|nope|undetected|n|false|negative|neg|nil|absent|resolved|removed|excluded|ruled out"
        r"|unlikely"
        r"|normal",
        rf"not (?:\w+ly )?{_SEEN}|no (?:evidence|signs?)|0(?:\.[0-4]\d*)?(?![.\d]| ?[cm]m)",
    ),
    besides=r"no (?:other|additional|associated|loculation|tension|cavitation|(?:\w+ )?shift)",
    maybe=r"possibl[ey]|probabl[ey]|questionable|uncertain|unclear|equivocal|indeterminate|suspected|maybe|borderline"
    r"|unsure|low (?:probability|likelihood)|-1(?:\.0)?",
    unknown=r"n/?a|null|nan|unknown|not (?:applicable|mentioned|reported|stated|specified)|tb[cd]|pending$|awaited"
    rf"|{_CANNOT}(?: be)? {_ASSESS}",
    clause_break=either(
        r"but(?! (?:\w+ )?clear$| not (?:left|right))|however|although|though|whereas|so(?= [a-z]{4})|while|whilst"
        r"|except"
        r"|yet(?! (?:resolved|cleared))",
        r"(?:aside|apart) from|other than|save for|with the exception of",
        r"(?<!if )(?<!nor )(?<!whether )(?<!that )(?<!sure )(?<!think )(?<!believe )there"
        r"(?= (?:is|are|has|have|may)\b)",
    ),
    and_words="and",
    or_words=r"(?:and/)?n?or",
    exception=r"otherwise|except\w*|(?:aside|apart) from|other|remain(?:der|ing)|rest of|elsewhere|save for|besides",
    left=rf"left|lt|l{_SAID_OF}|l[uml][lz]|lij|lingular?|levo(?!card|fl)\w*",
    right=rf"right|rt|r{_SAID_OF}|r[uml][lz]|rij|dextro(?!card|se)\w*",
    both=either(
        r"bilat(?:eral(?:ly)?)?|both|b/l|bi-?(?:basilar|basal|apical|hilar)|[lr] ?[<>] ?[lr]"
        r"|(?:each|either) (?:side|lung|base)",
        r"bases|apices|(?<!and )(?<!left )(?<!right )(?:lower|upper) (?:lobes|lungs|zones)",
    ),
    no_side=either(
        r"(?:left|right) (?:panel|image|figure|column|picture)s?|both(?= (?:the )?\w+ and )",
        r"(?:left|right)[ -]to[ -](?:left|right)|right (?:angles?|setting|clinical|context)"
        r"|(?:none|not|nothing|absent)(?: \w+)?(?: on)?(?: the)? (?:left|right)",
        r"(?:rotat|shift|deviat)\w* (?:\w+ )?to(?:wards?)? the (?:left|right)",
        r"both (?:views|projections)|compared (?:to|with) the (?:left|right)|(?:left|right) (?:\w+ )?decubitus",
    ),
    organ_side=either(
        r"(?:left|right) (?:atri\w+|ventric\w+|heart(?! border))",
        r"(?:left|right)(?: \w+)? (?:shift|deviation)"
        r"|(?:left|right)(?: \w+){0,2} (?:(?:is|are|appears?|remains?) )?"
        r"(?:clear|normal|sharp|unremarkable|(?:re-?)?expanded)",
    ),
    another_thing=either(
        r"with|without|no|not|none|nil|tip|terminat\w+|ends?|ending|from|due to|secondary to|after|following|post",
        r"shift\w*|deviat\w+|displac(?:es|ing|ement)|push\w+|pull\w+|rotat\w+|caus\w+|spar\w+|clear",
    ),
    explanation=either(
        r"represent\w*|reflect\w*|suggest\w*|(?:consistent|compatible|keeping|associated) with|associated|adjacent",
        r"may|could|might|likely|probabl[ey]|possibl[ey]|due to|secondary to|indicat\w+|versus|vs",
        r"favou?r\w*|concern\w*|suspici\w+",
    ),
    place=either(
        rf"{_DEGREE}|{_SIDE}|{_LUNG}|large|upper|mid\w*|lower|bas\w+|ap(?:ex|ic\w+)|\w*hilar|lingula\w*|\w+ior|lateral",
        r"and|or|than|as|well|also|in|on|at|of|within|the|an?|one|sided?|greater|\w+er|more|less|worse|to a|extent"
        r"|degree|\w+ly",
        r"pleural|costophrenic|angles?|ribs?|regions?|areas?|segments?|\d+\w*|\w+th|xxxx|both|possible|probable",
        r"present|yes|true",
    ),
    fronted=r"bilaterally|(?:\w+ed |\w+ly )?(?:on|in|at|within|over|overlying|throughout) "
    rf"{gap(3)}(?:{_SIDE}|both)(?:[ -]\w+){{0,4}}?",
    zones={
        "upper": rf"upper{_ZONE_GOES_ON}(?! \w+ (?:\w+ )?diversion)|(?:bi-?)?apical|ap(?:ex|ices)|[lr]u[lz]"
        r"|upper(?=$|,)",
        "middle": rf"mid(?:dle)?{_ZONE_GOES_ON}|mid(?:lungs?|zones?)|lingular?|[lr]m[lz]|mid(?:dle)?(?=$|,)",
        "lower": rf"lower{_ZONE_GOES_ON}|(?:bi-?)?bas(?:al|ilar)|bases?|[lr]l[lz]|retro-?cardiac|lower(?=$|,)",
        "hilar": r"(?:peri|para|infra|supra|bi)?-?hilar|hil(?:um|a|us)",
    },
    grades={
        "mild": r"mild(?:ly)?|small|tiny|trace|minimal(?:ly)?|slight(?:ly)?|minor|sm",
        "moderate": r"moderate(?:ly)?|mod|medium",
        "severe": r"severe(?:ly)?|large|marked(?:ly)?|massive(?:ly)?|extensive|huge|advanced|lg"
        r"|gross(?:ly(?= enlarged))?",
    },
    ends_phrase=r"with|without|no|and (?!left|right|mid|lower|upper)\w+|is|are|in|at|on|to(?! mod| sev| lar)|from"
    r"|which|that|may|patient|larger|smaller|worse\w*|better|improv\w+|decreas\w+|(?:represent|suggest|caus|overly)\w+",
    before_grade=r"(?: (?:is|are|remains?|appears?)\b[\w ]{0,20}?|(?: \w+){1,3}(?=,| \())?"
    r"(?:,[\w ]{1,25}){0,4}?[ ,(]*(?:which (?:is|are) )?(?:(?:now|still|very|of|\w+ to) )?",
    after_grade=r"(?:[ -]sized?| in \w+| (?:on the )?(?:left|right|bilateral)(?:[ -]sided)?| to \w+| and \w+)?"
    r"(?:$|[,)])",
    other_side=r"(?:^|,| and) ?(?:there is )?(?:an? )?(?P<lead>small|tiny|trace|mild|moderate|large|present)? ?"
    r"(?:one )?(?(lead)on the|the) (?P<side>left|right)(?: one)?(?(lead)| (?:persists|remains"
    rf"|(?:is|has) (?:\w+ly )?(?:{_DEGREE}|large|larger|smaller|decreased|grown|enlarged|worsened)))$",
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
    list_heading=r"(?:pertinent |relevant )?(?:negatives?|absent|uncertain|possible|positive|present) findings"
    r"|pertinent negatives|differential(?: diagnos[ie]s)?",
    request=either(
        r"\w+(?=\?)|query|eval\w*|assess\w*|rule out|r/o|exclude|please|check|history|hx|known|concern\w*"
        r"|suspected",
        r"years?|y/?o|patient|pt|pain|cough\w*|fevers?|febrile|dyspn\w+|sob|breath\w*|smoker|fall|trauma|s/p",
    ),
    description=either(
        rf"there (?:is|are)|{_SEEN}|{WELL}|no|shows?|demonstrates?|{_DEGREE}|large|enlarged|in situ|lungs|heart size"
    ),
    no_statement=either(
        r"(?:i|we)(?: am|'m| are)? (?:\w+ ){0,2}?(?:cannot|can not|not|unable)(?: able)?(?: to)? (?:\w+ly )?"
        r"(?:diagnos|interpret|provid|analy[sz]|give|offer|read|view|access|help|assist|make|generat|review|process"
        r"|have|tell|say|a )\w*",
        r"diagnos(?:e|ing)|be diagnosed|(?:replace|requires?) an? (?:\w+ )?(?:radiologist|doctor|physician)"
        r"|(?:i|we)(?: \w+){0,2} (?:not|unable) (?:be able )?to (?!exclude|rule|see|identify)\w+",
        r"as an? (?:ai|language model|text)|(?:i am|i'm) (?:sorry|an? )\w*"
        r"|please (?:consult|upload|provide|attach|share|resend)",
        r"consult (?:with )?(?:an?|your)|(?:educational|informational) purposes|medical advice|let me know"
        r"|not a substitute",
        r"(?:report|result|dictation|read|interpretation|image|film|findings)s? (?:is |are |was |were |still )*"
        r"(?:pending|awaited|withheld|to follow|unavailable|missing"
        r"|not (?:yet )?(?:available|provided|attached|dictated|found|clear))",
        r"no (?:\w+ ){0,2}(?:report|image|text|data)s?(?! (?:evidence|finding|sign))"
        r"|not (?:a|an) (?:\w+ )?(?:x-?ray|radiograph)",
        r"(?:x-?rays|radiographs|radiography|radiologists?) (?:can|would|will|(?:is|are) (?:\w+ )?used)",
        r"apolog\w+|beyond my|qualified|(?:cannot|not) (?:\w+ ){1,2}(?:diseases|conditions)"
        r"|common\w* (?:[\w-]+ ){1,5}includes?",
        r"(?:see|refer to) (?:\w+ ){0,3}reports?|^please refer to the",
        r"(?:could|can|would|if) you (?!look|see)\w+|(?:possible|appropriate) for me to|template",
        r"(?:happy|glad) to|only an? (?:\w+ )?(?:radiologist|doctor|physician)|please (?:make sure|try again)",
        rf"i(?: am|'m)? {_CANNOT} {_ASSESS} (?:if|whether)|an? (?:\w+ )?(?:x-?ray|radiograph) can (?:show|reveal|help)",
        r"(?:image|picture|photo|resolution|quality) (?:\w+ )?is too",
        r"(?:is|are) an? (?:\w+ )?(?:condition|term|infection (?:of|that))|refers to"
        r"|(?:typically|usually) (?:appears?|shows?|presents?)",
    ),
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
        r"clear|unremarkable|intact|limits|abnormalit(?:y|ies)|process|disease|findings|bilaterally|in situ|in place",
        r"(?:(?<=\w )(?<!there )(?:is|are)|not|\w+:|heart|size) (?:\w+ly )?(?:normal|enlarged|stable|unchanged|absent)"
        r"|resolved|removed|excluded",
    ),
    # "Large" alone is often the next item of a denial: "no pneumothorax large effusion".
    opening=either(
        _DEGREE, rf"large(?= (?:{_SIDE})\b)|massive|there|no", r"(?:the |(?<!clear )(?<!able )(?<!mal ))(?:heart|lungs)"
    ),
)

# Whether a text is in a vocabulary's language. Reports can be two words long, so this goes by lists of words.

# For each language, its "and", its "or", and then words that are common in its reports and rare in English ones.
_MARKERS = {
    "cs": "a nebo bez není jsou vlevo vpravo plíce srdce nález",
    "da": "og eller ingen ikke uden venstre højre lunger hjerte",
    "de": "und oder kein keine keinen keiner keinem nicht ohne nein der das dem ein eine einer eines mit von bei im ist"
    " sind nach zum zur auf links rechts beidseits linken rechten linksseitig rechtsseitig herz lunge lungen erguss"
    " befund nachweis nachweisbar ausgeschlossen verdacht regelrecht unauffällig groß infiltrat",
    "es": "y o sin hay del los las una con por derecho derecha izquierdo izquierda derrame pulmón pulmones"
    " corazón hallazgos ausencia observa evidencia",
    "fi": "ja tai ei eikä oikealla vasemmalla keuhkot sydän",
    "fr": "et ou pas sans aucun aucune une du les est dans avec sur droit droite gauche montrant poumon poumons coeur"
    " thoracique pulmonaire",
    "id": "dan atau tidak tak tanpa tampak kanan kiri paru jantung dalam",
    "it": "e o senza nessun nessuna assenza della dei di segni destro destra sinistro sinistra versamento cuore",
    "nl": "en of geen niet zonder het een zijn hart longen links rechts beiderzijds afwijkingen",
    "no": "og eller ingen ikke uten venstre høyre lunger hjerte",
    "pl": "i lub bez nie brak cech oraz prawej lewej serce płuca",
    "pt": "e ou sem não ausência sinais uma com direito direita esquerdo esquerda derrame pulmões coração",
    "ro": "și sau fără nu drept stâng cord",
    "sv": "och eller ingen inga inget inte utan vänster höger lungor hjärta",
    "tr": "ve veya yok yoktur izlenmedi saptanmad\u0131 sağ sol akciğer kalp",
}
_ENGLISH = """
a an the and or nor no not none nothing of in on at to for from with without within by as than is are was were be been
has have had there this that these it its which but also both other otherwise any some all may can cannot could after
before during following above below between over under through along around near due again still now well very more most
seen show shows showing shown showed noted note identified demonstrated demonstrates demonstrating revealed reveals
revealing appear appears appearance remain remains visible present absent evidence signs consistent suggest suggesting
normal abnormal abnormality abnormalities unremarkable clear free intact negative positive good fine poor limits grossly
acute chronic active stable unchanged new old prior previous change changes mild mildly moderate severe minimal slightly
small large big low high enlarged increased decreased size sized multiple single possible probable likely significant
left right bilateral upper lower middle anterior posterior lateral frontal medial proximal distal basilar apical focal
chest heart cardiac cardiopulmonary cardiomediastinal silhouette contour contours lung lungs lobe pleural pulmonary
bone bones bony osseous rib ribs soft tissue tissues air fluid wall artery vein body space spaces area level base bases
disease process findings finding impression exam examination study view views image images imaging film scan figure
patient case year years month months arrow arrows white black contrast enhanced preoperative postoperative pre post
nad wnl ok gross wires post status line lines device hardware
fetal age week weeks day days hours dose type group picture sign bar scale operative ventricle ventricles
initial final first second follow up treatment surgery measurement angle section plain
"""
_ENGLISH_ENDINGS = ("ing", "ed", "ly", "ity", "ness", "ous", "omy", "athy", "aphy", "gram", "enia", "osis", "oma")
_WORD = re.compile(r"[^\W\d_]+")
_LEAST_KNOWN_SHARE = 0.2


def _joining_words(language: str) -> dict[str, list[str]]:
    """A language's "and" and "or", if they are known."""
    return {key: [word] for key, word in zip(("and", "or"), _MARKERS.get(language, "").split(), strict=False)}


class WordCounts(NamedTuple):
    words: int = 0
    native: int = 0
    foreign: int = 0
    familiar: int = 0

    @classmethod
    def total(cls, parts: Iterable["WordCounts"]) -> "WordCounts":
        return cls(*map(sum, zip(*parts, strict=True)))

    @property
    def is_foreign(self) -> bool:
        return self.foreign > self.native


class Language:
    """The words of one language: those known here, and a vocabulary's.

    Args:
        grammar: The vocabulary's denials, sides and other words that only this language has.
        names: Its words for findings, which many languages share.
    """

    def __init__(self, code: str, grammar: Iterable[str], names: Iterable[str]) -> None:
        lists = {name: text.casefold().split()[2:] for name, text in _MARKERS.items()} | {"en": _ENGLISH.split()}
        self.is_english = code == "en"
        self.native = {*lists.get(code, ()), *(word for phrase in grammar for word in _WORD.findall(phrase))}
        named = {word for phrase in names for word in _WORD.findall(phrase)}
        shared = {"a", "an", "in", "normal", "bilateral", "lateral", "frontal", "anterior", "posterior", "apical"}
        self.foreign = {word for words in lists.values() for word in words} - self.native - named - shared
        self.scripts = set(map(_script, self.native | named))
        self._counts_of = functools.lru_cache(maxsize=20_000)(self._count_word)

    def count(self, text: str) -> WordCounts:
        return WordCounts.total(map(self._counts_of, _WORD.findall(text)))

    def _count_word(self, word: str) -> WordCounts:
        if not word.strip("x"):  # an anonymiser's XXXX
            return WordCounts()
        is_native, is_foreign = word in self.native, word in self.foreign or self._is_spelt_otherwise(word)
        return WordCounts(1, is_native, is_foreign, is_native or word.endswith(_ENGLISH_ENDINGS))

    def is_unknown(self, counts: WordCounts, claims: int) -> bool:
        """Hardly a word of it is known. Only the list of English words is long enough to tell."""
        return self.is_english and claims + counts.familiar < _LEAST_KNOWN_SHARE * counts.words

    def _is_spelt_otherwise(self, word: str) -> bool:
        if self.is_english:
            return len(word) > 2 and not word.isascii() and word not in self.native
        return _script(word) not in self.scripts


def _script(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]


_SIGNS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc\u00b4`", "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u201c\u201d", '"')
    | {"\u2014": " - ", "_": " "}
)


def plain_text(text: str) -> str:
    """In lower case, with plain signs. Ligatures become their letters."""
    if text.isascii():
        return text.lower().replace("_", " ")
    return unicodedata.normalize("NFKC", text.translate(_SIGNS)).casefold()


# A vocabulary as users write it and as a model stores it: plain phrases in nested lists. See docs/vocabulary.md.


# The lists under `words`, each with the field of `Cues` that it adds to.
WORD_LISTS = {name: name for name in ("denial", "denial_after", "hedge", "hedge_after", "history", "unchanged")}
WORD_LISTS |= {name: name for name in ("left", "right", "both", "comparison", "background_headings", "report_headings")}
WORD_LISTS |= {"but": "clause_break", "and": "and_words", "or": "or_words", "no_report": "no_statement"}

_MOST_PHRASES, _LONGEST_PHRASE, _MOST_GAPS = 5000, 100, 2
_PHRASE_WORD = re.compile(r"\*?\w+(?:['/]\w+)*\*?")


def check_definition(given: Any) -> dict[str, Any]:
    """The definition in its full form, with every phrase as the reader sees text. `ValueError` names what is wrong."""
    keys = ("version", "language", "replace", "findings", "broad", "words", "captions", "sentences")
    entries = _mapping(given, "the vocabulary", keys)
    if str(entries.get("version", VOCABULARY_FORMAT_VERSION)) != str(VOCABULARY_FORMAT_VERSION):
        raise ValueError(f"its version is {entries['version']}, and this radscribe reads {VOCABULARY_FORMAT_VERSION}")
    if not (code := re.fullmatch(r"([a-z]{2,3})(?:[-_]\w+)?", str(entries.get("language", "en")).strip().lower())):
        raise ValueError(f"language must be a code such as en or de, not {entries['language']!r}")
    language = code[1]
    replace = _flag(entries.get("replace", language != "en"), "replace")
    if language != "en" and not replace:
        raise ValueError("replace must be true, since the built-in findings are English")

    findings = {name: _finding(entry, name) for name, entry in _mapping(entries.get("findings"), "findings").items()}
    built_in = [] if replace else [*FINDING_TERMS, *CHEXPERT_ONLY_TERMS]
    _check_names(list(findings), built_in)
    statements = _mapping(entries.get("broad"), "broad")
    broad = {name: _broad(entry, name, [*findings, *built_in], language) for name, entry in statements.items()}
    words = _lists(entries.get("words"), "words", WORD_LISTS)
    if language != "en":
        words = _joining_words(language) | words
        if missing := [name for name in ("denial", "or") if name not in words]:
            raise ValueError(f"words.{missing[0]} is needed, since the built-in words are English")
    facets = _mapping(entries.get("captions"), "captions", (*FACETS, "disease"))
    captions = {facet: _lists(values, f"captions.{facet}") for facet, values in facets.items()}
    own = _mapping(entries.get("sentences"), "sentences", [*findings, *built_in])
    sentences = {name: _sentences(entry, f"sentences.{name}") for name, entry in own.items()}
    if not (findings or any(captions.values())) and (replace or not (words or broad or sentences)):
        raise ValueError("it lists no findings")

    lists = [*words.values(), *(phrases for values in captions.values() for phrases in values.values())]
    lists += [entry["phrases"] for entry in broad.values()]
    lists += [entry[key] for entry in findings.values() for key in ("phrases", "except", "denied_by")]
    if sum(map(len, lists)) > _MOST_PHRASES:
        raise ValueError(f"it has more than {_MOST_PHRASES} phrases")
    parts = {"language": language, "replace": replace, "findings": findings, "words": words, "captions": captions}
    if broad:  # only then, so that a definition without any keeps the digest under which it was stored
        parts["broad"] = broad
    if sentences:
        parts["sentences"] = sentences
    return {"version": VOCABULARY_FORMAT_VERSION, **parts}


def pattern_of(phrases: Sequence[str]) -> str:
    """`*` stands for the rest of a word, and `...` for up to three words. The longest phrase wins."""

    def one(phrase: str) -> str:
        words = (gap(3) if word == "..." else re.escape(word) + "[ -]" for word in phrase.split())
        return "".join(words).removesuffix("[ -]").replace(r"\*", r"\w{0,30}")

    return either(*map(one, sorted(phrases, key=len, reverse=True)))


def _mapping(given: Any, place: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    if given is None or given == "":
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(key, str) and key.strip() for key in given):
        raise ValueError(f"{place} must hold names, each with a colon and its value")
    if keys is not None and (unknown := [key for key in given if key not in keys]):
        raise ValueError(f"{place} has no key {unknown[0]!r}; its keys are {', '.join(keys)}")
    return {" ".join(key.split()): given[key] for key in sorted(given)}


def _lists(given: Any, place: str, keys: Collection[str] | None = None) -> dict[str, list[str]]:
    return {name: _phrases(listed, f"{place}.{name}") for name, listed in _mapping(given, place, keys).items()}


def _finding(given: Any, name: str) -> dict[str, Any]:
    place, keys = f"findings.{name}", ("phrases", "except", "denied_by", "sided", "device")
    entry = _mapping(given if isinstance(given, Mapping) else {"phrases": given}, place, keys)
    lists = {key: _phrases(entry[key], f"{place}.{key}") if entry.get(key) else [] for key in ("except", "denied_by")}
    flags: dict[str, bool] = {key: _flag(entry[key], f"{place}.{key}") for key in ("sided", "device") if key in entry}
    return {"phrases": _phrases(entry.get("phrases"), place), **lists, **flags}


def _broad(given: Any, name: str, findings: Collection[str], language: str) -> dict[str, list[str]]:
    """A built-in statement needs only one of its keys: more `phrases`, or more findings that it `denies`."""
    place, is_built_in = f"broad.{name}", language == "en" and name in BROAD_STATEMENTS
    entry = _mapping(given if isinstance(given, Mapping) else {"phrases": given}, place, ("phrases", "denies"))
    denies = entry.get("denies") or []
    denies = [finding.strip() for finding in denies.split(",")] if isinstance(denies, str) else denies
    if not isinstance(denies, list | tuple) or not (denies or is_built_in):
        raise ValueError(f"{place}.denies must list the findings that it denies")
    if unknown := [finding for finding in denies if finding not in findings]:
        raise ValueError(f"{place}.denies: the vocabulary has no finding {unknown[0]!r}")
    needs_phrases = entry.get("phrases") or not (is_built_in and denies)
    return {"phrases": _phrases(entry.get("phrases"), place) if needs_phrases else [], "denies": list(denies)}


def _sentences(given: Any, place: str) -> dict[str, str]:
    sentences = _mapping(given, place, ("present", "possible", "absent"))
    if ("present" in sentences) != ("possible" in sentences):
        raise ValueError(f"{place} needs both present and possible, or neither")
    for key, sentence in sentences.items():
        if not (isinstance(sentence, str) and re.search(r"\w", sentence) and len(sentence) <= 2 * _LONGEST_PHRASE):
            raise ValueError(f"{place}.{key} must be a sentence of up to {2 * _LONGEST_PHRASE} characters")
    return {key: " ".join(sentence.split()).removesuffix(".") + "." for key, sentence in sentences.items()}


def _check_names(names: Sequence[str], built_in: Sequence[str]) -> None:
    spellings = {name.casefold(): name for name in built_in}
    for name in names:
        if name.casefold() == NO_FINDING.casefold():
            raise ValueError(f"findings.{name}: it follows from the other findings, and takes no phrases")
        if (known := spellings.setdefault(name.casefold(), name)) != name:
            raise ValueError(f"findings.{name}: write {known!r} to add to that finding, or choose another name")


def _flag(given: Any, place: str) -> bool:
    if (flag := {"true": True, "yes": True, "false": False, "no": False}.get(str(given).lower())) is None:
        raise ValueError(f"{place} must be true or false, not {given!r}")
    return flag


def _phrases(given: Any, place: str) -> list[str]:
    listed = given.split(",") if isinstance(given, str) and given.strip() else given
    if not isinstance(listed, list | tuple) or not listed or not all(isinstance(phrase, str) for phrase in listed):
        raise ValueError(f"{place} must be a list of phrases")
    phrases = []
    for phrase in listed:
        words = plain_text(phrase[: _LONGEST_PHRASE + 1]).replace("...", " ... ").replace("-", " ").split()
        if len(phrase) > _LONGEST_PHRASE or words.count("...") > _MOST_GAPS:
            raise ValueError(f"{place}: a phrase may have up to {_LONGEST_PHRASE} characters and {_MOST_GAPS} gaps")
        inner = [word for word in words[1:-1] if word != "..."]
        if not words or not all(map(_PHRASE_WORD.fullmatch, [words[0], *inner, words[-1]])):
            raise ValueError(
                f"{place}: {phrase!r} is not a phrase; write plain words, with * at a word's start or end, "
                "and ... between words"
            )
        phrases.append(" ".join(words))
    return phrases


class Vocabulary:
    """The findings and caption claims that texts are read for. Without a `definition` it is the built-in English one.

    Attributes:
        definition: The user's data in its full form, which is what a model stores.
        name: It differs whenever the rules or the definition do. Results record it.
        findings: What a report's scores count: the 26 built-in findings, and the user's.
        labels: The keys of `label_report`: CheXpert's 14, and the user's findings.
        terms, diseases: Every finding of a report, and every kind of disease in a caption, with its patterns.
        broad, groups: Each broad statement, such as "Clear Lungs": its patterns, and the findings that it denies.
        sentences: By finding, the user's own sentence for it when it is `present`, `possible` and `absent`.
        facets: The words for each value of a caption's modality, plane and region.
        head_facets, facet_needs: The values that a captioner's heads learn, and what each facet needs of the others.
    """

    def __init__(self, definition: Mapping[str, Any] | None = None) -> None:
        self.definition = None if definition is None else check_definition(definition)
        self.name = f"{RULES_NAME}, version {RULES_VERSION}"
        if self.definition:
            digest = hashlib.sha256(json.dumps(self.definition, sort_keys=True).encode()).hexdigest()
            self.name += f", with the vocabulary {digest[:8]}"
        given = self.definition or {"language": "en", "replace": False}
        findings, broad, words, captions = (given.get(key, {}) for key in ("findings", "broad", "words", "captions"))
        self.language: str = given["language"]
        self.sentences: dict[str, dict[str, str]] = given.get("sentences", {})
        is_english = self.language == "en"

        self.terms = {} if given["replace"] else FINDING_TERMS | CHEXPERT_ONLY_TERMS
        self.terms |= {name: _extended(self.terms.get(name), entry) for name, entry in findings.items()}
        self.findings = tuple(name for name in self.terms if name not in CHEXPERT_ONLY_TERMS or name in findings)
        first = () if given["replace"] else CHEXPERT_LABELS
        self.labels = tuple(dict.fromkeys([*first, *findings, NO_FINDING]))

        self.broad = dict(BROAD_STATEMENTS) if is_english else {}
        for name, entry in broad.items():
            base = self.broad.get(name, BroadStatement(NEVER, ()))
            phrases = either(pattern_of(entry["phrases"]), base.phrases)
            self.broad[name] = BroadStatement(phrases, (*base.denies, *entry["denies"]))
        groups = {name: frozenset(self.terms).intersection(each.denies) for name, each in self.broad.items()}
        if is_english:
            groups[NORMAL_STUDY] = frozenset(self.terms).difference(self.devices)
        self.groups = {name: group for name, group in groups.items() if group}

        self.facets = {facet: dict(values) if is_english else {} for facet, values in FACETS.items()}
        self.diseases = dict(DISEASE_TERMS) if is_english else {}
        for facet, values in captions.items():
            for name, phrases in values.items():
                if facet == "disease":
                    self.diseases[name] = _extended(self.diseases.get(name), {"phrases": phrases})
                else:
                    self.facets[facet][name] = either(pattern_of(phrases), self.facets[facet].get(name, NEVER))
        self.head_facets = {facet: list(values) for facet, values in self.facets.items() if len(values) > 1}
        self.facet_needs: dict[str, dict[str, list[str]]] = {}
        if is_english:
            self.head_facets["modality"] = list(dict.fromkeys([*self.facets["modality"], *MORE_MODALITIES]))
            self.head_facets |= {facet: list(finer.values) for facet, finer in FINER_FACETS.items()}
            self.facet_needs = {"plane": PLANE_NEEDS} | {facet: finer.needs for facet, finer in FINER_FACETS.items()}

        self.cues = _cues(ENGLISH if is_english else Cues(), words)
        names = [entry["phrases"] + entry["denied_by"] for entry in findings.values()]
        names += [entry["phrases"] for entry in broad.values()]
        names += [phrases for values in captions.values() for phrases in values.values()]
        self.words = Language(self.language, map(" ".join, words.values()), map(" ".join, names))

    @property
    def devices(self) -> tuple[str, ...]:
        return tuple(name for name, term in self.terms.items() if term.device)

    @property
    def tracked(self) -> tuple[str, ...]:
        """The findings on which a model's text is held to its label head: all but CheXpert's catch-all for devices."""
        return tuple(name for name in self.terms if name != "Support Devices")

    def __repr__(self) -> str:
        return f"<Vocabulary: {self.name}>"


def vocabulary_of(definition: Mapping[str, Any] | None = None) -> Vocabulary:
    """One shared object for each definition, so that its patterns are compiled once."""
    return _shared(json.dumps(definition, sort_keys=True))


@functools.lru_cache(maxsize=16)
def _shared(definition: str) -> Vocabulary:
    return Vocabulary(json.loads(definition))


def _extended(term: Term | None, entry: Mapping[str, Any]) -> Term:
    term = term or Term(NEVER)
    return dataclasses.replace(
        term,
        phrases=either(pattern_of(entry["phrases"]), term.phrases),
        near_misses=either(pattern_of(entry.get("except", ())), term.near_misses),
        denials=either(pattern_of(entry.get("denied_by", ())), term.denials),
        **{key: entry[key] for key in ("sided", "device") if key in entry},
    )


def _cues(base: Cues, words: Mapping[str, list[str]]) -> Cues:
    added = {WORD_LISTS[name]: pattern_of(phrases) for name, phrases in words.items()}
    changes: dict[str, Any] = {key: either(pattern, getattr(base, key)) for key, pattern in added.items()}
    return dataclasses.replace(base, **changes)
