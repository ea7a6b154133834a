"""Rewrites the tables and pictures of docs/results.md from experiments/results.

python experiments/write_results.py
"""

import re
from pathlib import Path

from absl import app

import baselines
import dtn
import expert_training
import search
from study import pictures
from study.claims import verdicts
from study.records import Records
from study.tables import SCALES

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "results.md"
_PAPERS = {"expert_training": expert_training.study, "dtn": dtn.study}


def rewritten(page: str, records: Records) -> str:
    """Fills in what stands between `<!-- NAME -->` and `<!-- end -->`."""
    first = baselines.study("cpu").tables.values()
    parts = {"baselines": [table.markdown(records) for table in first]}
    parts["search"] = [table.markdown(records) for table in search.study("cpu").tables.values()]
    shown = {(cell.run, cell.test) for table in first for cell in table.cells()}
    for name, study_at in _PAPERS.items():
        scales = {scale: study_at(scale) for scale in SCALES}
        parts[name] = [verdicts(scales, records)]
        for scale, study in scales.items():
            for table in study.tables.values():
                found = {
                    (cell.run, cell.test) for cell in table.cells() if cell.accuracies(records)
                }
                if found - shown:  # Tables share runs, and one with nothing new is left out.
                    shown |= found
                    parts[name].append(f"At the `{scale}` scale, {table.markdown(records)}")
    return re.sub(
        r"(<!-- (\w+) -->\n).*?(<!-- end -->)",
        lambda found: found[1] + "\n\n".join(parts[found[2]]) + f"\n{found[3]}",
        page,
        flags=re.DOTALL,
    )


def main(_: list[str]) -> None:
    records = Records()
    PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8"), records), encoding="utf-8")
    claims = {
        "Expert Training": expert_training.study("cpu").claims,
        "DTN": dtn.study("cpu").claims,
    }
    pictures.plot_gains(claims, records, DOCS / "pictures/gains.png")
    curves = baselines.study("cpu").tables["cifar_fs"]
    pictures.plot_curves(curves, records, DOCS / "pictures/learning_curves.png")


if __name__ == "__main__":
    app.run(main)
