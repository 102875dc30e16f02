import pytest

import radscribe
from radscribe.evaluation.clinical import CODED_FINDINGS, mesh_findings
from radscribe.modeling.configuration_adcnet import CHEXPERT_FINDINGS
from radscribe.processing import label_report
from radscribe.processing.finding_labeller import FINDINGS

SHORT = {
    "atelectasis": "Atelectasis",
    "heart": "Cardiomegaly",
    "consolidation": "Consolidation",
    "edema": "Edema",
    "mediastinum": "Enlarged Cardiomediastinum",
    "fracture": "Fracture",
    "lesion": "Lung Lesion",
    "opacity": "Lung Opacity",
    "effusion": "Pleural Effusion",
    "pleura": "Pleural Other",
    "pneumonia": "Pneumonia",
    "ptx": "Pneumothorax",
    "device": "Support Devices",
}
STATES = {"+": "present", "-": "absent", "?": "uncertain"}

# Each sentence with every finding that it mentions.
SENTENCES = {
    "No effusion, but a small pneumothorax.": "-effusion +ptx",
    "No focal consolidation, large pleural effusion, or pneumothorax.": "-consolidation -effusion -ptx",
    "No pneumothorax, small left effusion.": "-ptx +effusion",
    "No pneumothorax with moderate edema.": "-ptx +edema",
    "No pneumothorax and the heart is enlarged.": "-ptx +heart",
    "Small effusion without pneumothorax.": "+effusion -ptx",
    "Lungs are clear except for basilar atelectasis.": "+atelectasis",
    "No focal opacity to suggest pneumonia.": "-opacity -pneumonia",
    "No opacity consistent with pneumonia.": "-opacity -pneumonia",
    "The lungs are free of infiltrates; there is a 1.5 cm nodule.": "-opacity +lesion",
    "NO PLEURAL\n EFFUSION.Mild cardiomegaly": "-effusion +heart",
    "Effusion or pneumothorax is not seen.": "-effusion -ptx",
    "There is a nodule, not seen on the prior study.": "+lesion",
    "No change in the left pleural effusion.": "+effusion",
    "No significant interval change in cardiomegaly and edema.": "+heart +edema",
    "No change in the effusion and no pneumothorax.": "+effusion -ptx",
    "No degenerative changes or fracture.": "-fracture",
    "The pneumothorax has resolved.": "-ptx",
    "Interval resolution of the pulmonary edema.": "-edema",
    "Resolved left effusion.": "-effusion",
    "The effusion has resolved, atelectasis persists.": "-effusion +atelectasis",
    "The effusion persists and the pneumothorax has resolved.": "+effusion -ptx",
    "Cardiomegaly with resolved edema.": "+heart -edema",
    "The effusion has not resolved.": "+effusion",
    "Nearly resolved pneumonia.": "+pneumonia",
    "The edema has almost completely resolved.": "+edema",
    "Partial resolution of the consolidation.": "+consolidation",
    "Recommend follow-up to document resolution of the pneumonia.": "+pneumonia",
    "Pneumonia cannot be excluded.": "?pneumonia",
    "A small effusion is not entirely excluded.": "?effusion",
    "No effusion, cannot exclude pneumonia.": "-effusion ?pneumonia",
    "No effusion, possible pneumonia.": "-effusion ?pneumonia",
    "Left basilar opacity, pneumonia cannot be ruled out.": "+opacity ?pneumonia",
    "Basilar opacity may represent atelectasis or pneumonia.": "+opacity ?atelectasis ?pneumonia",
    "Opacity representing atelectasis versus consolidation.": "+opacity ?atelectasis ?consolidation",
    "Opacity consistent with pneumonia.": "+opacity +pneumonia",
    "Evaluate for pneumonia.": "",
    "If there is concern for fracture, consider CT.": "",
    "The heart is mildly enlarged.": "+heart",
    "Moderate enlargement of the cardiac silhouette.": "+heart",
    "The heart is not enlarged.": "-heart",
    "The heart may be enlarged.": "?heart",
    "Borderline heart size.": "?heart",
    "Normal heart size with enlarged pulmonary arteries.": "-heart",
    "Heart size is stable with a large hiatal hernia.": "",
    "Large mass behind the heart.": "+lesion",
    "The heart and mediastinum are within normal limits.": "-heart -mediastinum",
    "The heart is enlarged and the mediastinum is normal.": "+heart -mediastinum",
    "The mediastinum is widened.": "+mediastinum",
    "Enlarged mediastinal lymph nodes.": "",
    "Large pericardial effusion.": "",
    "Pleural and pericardial effusions.": "+effusion",
    "Pericardial effusion, no pleural effusion.": "-effusion",
    "Soft tissue edema and mass effect.": "",
    "Fractured sternotomy wire.": "",
    "Old rib fractures and apical pleural thickening.": "+fracture +pleura",
    "The endotracheal tube ends above the carina.": "+device",
    "The chest tube has been removed.": "-device",
    "No pneumothorax after removal of the chest tube.": "-ptx -device",
    "Small pneumothorax after chest tube removal.": "+ptx -device",
    "No pneumothorax, large right pleural effusion.": "-ptx +effusion",
    "No pleural effusion or pneumothorax, cardiomegaly is present.": "-effusion -ptx +heart",
    "No focal or lobar consolidation, effusion, or pneumothorax.": "-consolidation -effusion -ptx",
    "No consolidation, effusion and pneumothorax.": "-consolidation -effusion -ptx",
    "Hyperinflated without consolidation and atelectasis persists.": "-consolidation +atelectasis",
    "Not significantly changed moderate cardiomegaly.": "+heart",
    "Following removal of the chest tube there is a right apical pneumothorax.": "-device +ptx",
    "After removal of the chest tube, pneumothorax has developed.": "-device +ptx",
    "Status post chest tube removal without pneumothorax.": "-device -ptx",
    "No pneumothorax\nLarge effusion\n- cardiomegaly": "-ptx +effusion +heart",
    "No consolidation or\n pleural effusion.": "-consolidation -effusion",
    "Pleural effusion: No. Pneumothorax: negative.": "-effusion -ptx",
    "INDICATION: Cough, pneumonia. FINDINGS: No edema.": "-edema",
    "No large effusion, e.g. loculated effusion.": "-effusion",
    "Heart size is greater than normal.": "+heart",
    "The cardiac silhouette is obscured by a large left pleural effusion.": "+effusion",
    "Stable cardiac silhouette and increased interstitial markings.": "",
    "Heart size is stable and the mediastinum is widened.": "+mediastinum",
    "Findings consistent with CHF.": "+edema",
    "Left basilar opacity, atelectasis or pneumonia.": "+opacity ?atelectasis ?pneumonia",
    "Compared to May 3, consolidation has increased.": "+consolidation",
    "No effusion on the left. Small effusion on the right.": "+effusion",
}


@pytest.mark.parametrize(("text", "expected"), SENTENCES.items())
def test_sentences(text, expected):
    found = {name: label.state for name, label in label_report(text).items() if label.state and name != "No Finding"}
    assert found == {SHORT[word[1:]]: STATES[word[0]] for word in expected.split()}


def test_the_deciding_words_come_with_the_label():
    labels = label_report("There is no large effusion. The heart is mildly enlarged; pneumonia cannot be excluded.")
    assert labels["Pleural Effusion"].evidence == "no large effusion"
    assert labels["Cardiomegaly"].evidence == "heart is mildly enlarged"
    assert labels["Pneumonia"].evidence == "pneumonia cannot be excluded"


@pytest.mark.parametrize(
    ("text", "state"), [("Clear lungs.", "present"), ("A pacemaker.", "present"), ("Possible edema.", None), ("", None)]
)
def test_no_finding(text, state):
    assert label_report(text)["No Finding"].state == state


def test_the_label_set_is_the_models():
    assert FINDINGS == CHEXPERT_FINDINGS


def test_agreement_with_the_indexers_on_the_training_studies(real_data):
    hits = said = coded = 0
    for row in radscribe.load_dataset("iu_xray", real_data / "iu_xray")["train"].remove_columns("images"):
        labels, truth = label_report(f"{row['findings']}\n\n{row['impression']}"), mesh_findings(row["mesh"])
        for name in CODED_FINDINGS:
            found, true = labels[name].state in ("present", "uncertain"), truth[FINDINGS.index(name)]
            hits, said, coded = hits + (found and true), said + found, coded + true
    assert 2 * hits / (said + coded) >= 0.925
