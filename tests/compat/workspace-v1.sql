CREATE TABLE studies (key TEXT PRIMARY KEY, entry TEXT NOT NULL, review TEXT NOT NULL);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO settings VALUES ('secret', '00'), ('position', 'k1');
INSERT INTO studies VALUES (
  'k1',
  '{"key": "k1", "files": ["uploads/5f/1-a.png"], "study": "", "patient": "", "split": "", "stamp": "", "is_upload": true}',
  '{"label": "Bed 7", "state": "accepted", "indication": "Cough", "operating_point": "specific",
    "overruled": {"Pleural Effusion": "left"},
    "model": {"name": "chest-small", "text": {"findings": "There may be cardiomegaly."},
      "flagged": {"Cardiomegaly": {"certainty": "possible", "side": null}},
      "probabilities": {"Cardiomegaly": 0.3, "Pleural Effusion": 0.1, "No Finding": 0.4},
      "warnings": [], "removed": [], "abnormal": 0.4, "unsure": 0.4},
    "written": {"findings": "There may be cardiomegaly. There is a left pleural effusion."},
    "written_for": {"overruled": {"Pleural Effusion": "left"}, "operating_point": "specific", "indication": "Cough", "views": 1},
    "text": {"findings": "A small left effusion."}}'
);
PRAGMA user_version = 1;
