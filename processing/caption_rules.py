"""What a caption can claim, and the English words for it."""

from .phrase_patterns import Term, either

# A caption has one of a facet's values when it holds words of that value and of no other.
FACETS = {
    "modality": {
        "CT": r"ct|cect|hrct|cta|mdct|tomograph\w*",
        "MRI": r"mr|mri|mra|mrcp|magnetic|weighted|flair",
        "X-ray": r"radiograph\w*|x-rays?|cxr|roentgen\w*|orthopantomo\w*|panoramic",
        "ultrasound": r"ultraso\w*|sonogra\w*|echocardio\w*|doppler|usg",
        "angiography": r"angiogra\w*|arteriogra\w*|venogra\w*",
    },
    "plane": {
        "axial": r"(?:trans)?axial|transverse(?= (?:view|section|plane|image|scan|slice|ct|mri?|t[12])s?\b)",
        "coronal": r"coronal",
        "sagittal": r"(?:mid|para)?sagg?itt?al",
    },
    "region": {
        "head and neck": either(
            r"head(?! of)(?<!femoral head)(?<!humeral head)(?<!radial head)(?<!pancreatic head)(?<!arrow head)",
            r"neck(?! of)(?<!femoral neck)(?<!bladder neck)",
            r"brain\w*|cerebr(?:al|um)|cerebell\w+|(?:intra)?cranial|skull|orbit(?:s|al)?|facial|pituitary|thalam\w+",
            r"(?:temporal|parietal|occipital|frontal) (?:lobes?|bones?)|pons|subdural|\w*sellar?|nasal|paranasal",
            r"\w*mandib\w+|maxill\w+|t(?:oo|ee)th|dental|\w*molars?|incisors?|periapical|panoramic|orthopantomo\w*",
            r"thyroid|parotid|carotid|laryn\w+|\w*pharyn\w+|sphenoid|ethmoid|mastoid|tongue",
        ),
        "chest": either(
            r"chest|(?:hemi|pneumo)?thorax|thoracic(?! (?:spin|vertebra|cord))|cxr|lungs?|pulmonary|pleura\w*",
            r"mediastin\w+|heart|cardiac|cardiomegaly|echocardio\w*|coronary|pericardi\w+|atri(?:um|al)|myocardi\w+",
            r"(?:left|right) ventric\w+|mitral|tricuspid|aortic (?:arch|valve|root)|ascending aorta",
            r"bronch\w+|breasts?|mammogra\w+|ribs?",
        ),
        "abdomen and pelvis": either(
            r"abdom\w+|pelvi[sc]|liver|\w*hepatic|splee?n\w*|pancrea\w+|kidneys?|renal|adrenal|gall ?bladder|biliary",
            r"bile|stomach|gastric|duoden\w+|jejun\w+|ile(?:um|al)|bowel|intestin\w+|colon(?:ic)?|rect(?:um|al)",
            r"appendi(?:x|citis)|mesenter\w+|\w*peritone\w+|ascites|bladder|ureter\w*|urethra\w*|prostat\w+",
            r"uter(?:us|ine)|ovar(?:y|ies|ian)|transvaginal|portal vein|hydronephrosis",
        ),
        "spine or limb": either(
            r"spin(?:e|al)|\w*vertebra[el]?(?! arter)|lumbar|lumbosacral|thoracolumbar|sacr(?:um|al)|scoliosis",
            r"shoulders?|humer\w+|elbows?|forearms?|radius|ulnar?|wrists?|hands?|fingers?|thumb|\w*carpals?|scapula",
            r"hips?|femur|femoral(?! (?:arter|vein))|acetabul\w+|thighs?|knees?|patella\w*|tibia\w*|fibula\w*|legs?",
            r"ankles?|foot|feet|toes?|\w*tarsals?|calcane\w+|phalan\w+|limbs?|extremit(?:y|ies)|clavicle",
        ),
    },
}

# Each kind of disease. Words of one kind count as the same claim.
DISEASE_TERMS = {
    "mass": Term(
        either(
            r"mass(?:es)?|tumou?r(?:s|al)?|lesions?|nodules?|neoplas\w+|cancers?|malignan\w+|metasta\w+|polyps?",
            r"\w{3,}(?<!hemat)(?<!haemat)(?<!ather)(?<!glauc)(?<!ser)omas?|osteomas?",
        ),
        r"mass[ -]effect|(?:body|muscle|bone) mass",
    ),
    "cyst": Term(r"\w*cysts?|(?:multi|poly)?cystic(?! (?:duct|artery|fibrosis))"),
    "fracture": Term(r"fractur\w+"),
    "dislocation": Term(r"dislocat\w+|sublux\w+|spondylolisthesis"),
    "fluid": Term(r"effusions?|ascites|(?:free|pleural|pericardial) fluid|(?:fluid )?collections?|ha?emothorax"),
    "free air": Term(r"\w*pneumo(?:thora(?:x|ces)|peritoneum|mediastinum|pericardium|cephalus)|free (?:air|gas)"),
    "opacity": Term(r"opacit(?:y|ies)|infiltrates?|consolidations?|ground[ -]glass|pneumonia|atelecta\w+"),
    "bleeding": Term(r"ha?ematomas?|ha?emorrhag\w+|bleed(?:ing)?|extravasation"),
    "infection": Term(r"abscess(?:es)?|infect\w+|inflamm\w+|\w{3,}itis|empyema|tubercul\w+"),
    "edema": Term(r"o?edema(?:tous)?|swelling"),
    "aneurysm": Term(r"\w*aneurysm\w*"),
    "dissection": Term(r"dissection"),
    "clot": Term(r"thromb(?:us|i|osis|osed)|embol(?:us|i|ism)|clots?|filling defects?"),
    "narrowing": Term(r"steno(?:sis|ses|tic)|narrow(?:ing|ed)|strictures?"),
    "blockage": Term(r"occlu(?:sions?|ded)|obstruct\w+"),
    "dilatation": Term(r"dilat(?:ed|ation|ion)|disten(?:ded|[st]ion)|hydronephrosis|hydrocephalus|bronchiectasis"),
    "enlargement": Term(r"enlarge(?:d|ment)|\w+megaly|hypertroph\w+|\w*adenopathy"),
    "thickening": Term(r"thicken(?:ed|ing)"),
    "calcification": Term(r"calcifi\w+|calcul(?:us|i)|\w*stones?|\w+lithiasis"),
    "hernia": Term(r"hernia\w*"),
    "infarct": Term(r"infarct\w*|ischa?emi\w+|necro(?:sis|tic)"),
    "tear": Term(r"tears?|ruptur\w+|perforat(?:ion|ed)|lacerations?"),
    "fistula": Term(r"fistul\w+"),
    "bone loss": Term(r"osteoly\w+|lytic|erosions?|resorption|destruction|bone loss|radiolucen\w+"),
    "atrophy": Term(r"atroph\w+|hypoplas\w+"),
    "deformity": Term(r"deformit\w+|malformations?|\w*scoliosis|kyphosis"),
    "degeneration": Term(r"degenerat\w+|osteophyt\w+|\w*arthrosis|spondylosis"),
    "fibrosis": Term(r"fibro(?:sis|tic)|scar(?:s|ring)?|cirrho\w+"),
    "emphysema": Term(r"emphysema\w*|bullae?"),
    "foreign body": Term(r"foreign bod(?:y|ies)"),
}
