"""A vocabulary that adds a finding, and one that is German throughout."""

AZYGOS = """\
findings:
  Azygos Lobe: [azygos lobe, azygos fissure, lobus venae azygos]
"""
GERMAN = """\
language: de
findings:
  Kardiomegalie:
    phrases: [Kardiomegalie, Herz ... vergrößert]
    denied_by: [Herz ... normal groß]
    sided: false
  Pleuraerguss:
    phrases: ["*erguss", "*ergüsse"]
    except: [Perikarderguss]
  Pneumothorax: [Pneumothorax]
  Katheter:
    phrases: [Katheter, ZVK]
    device: true
words:
  denial: [kein*, nicht, ohne]
  denial_after: [nicht nachweisbar, nein]
  hedge: [Verdacht auf]
  left: [links, linke*]
  right: [rechts, rechte*]
"""


def german_report(heart, fluid):
    return f"Das Herz ist {'vergrößert' if heart else 'normal groß'}. {'Ein' if fluid else 'Kein'} Erguss links."


def write_vocabulary(folder, text):
    (file := folder / "vocabulary.yaml").write_text(text, encoding="utf-8")
    return file
