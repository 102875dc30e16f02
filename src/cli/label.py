"""`radscribe label`."""

import argparse
import json

from radscribe.dataset_scripts.tables import read_table, rows_by_id
from radscribe.evaluation.case_files import text_cell
from radscribe.processing import label_report


def run(arguments: argparse.Namespace) -> int:
    rows = rows_by_id(read_table(arguments.reports, ["id", "text"]))
    for report_id, text in {key: text_cell(row, "text") for key, row in rows.items()}.items():
        labels = label_report(text)
        evidence = {name: label.evidence for name, label in labels.items() if label.evidence}
        if arguments.json:
            states = {name: label.state for name, label in labels.items()}
            print(json.dumps({"id": report_id, "labels": states, "evidence": evidence}))
            continue
        print(report_id)
        for name, label in labels.items():
            if label.state is not None:
                print(f"  {name:<28}{label.state:<11}{label.evidence}".rstrip())
    return 0
