"""Do one job with the library that is commonly used for it, as a process that can be timed."""

import argparse
import json
import sys
from pathlib import Path

# Lazy, so that the process's time includes the imports of its own job only.
lazy import memelite
lazy import numpy as np
lazy import polars as pl
lazy from scipy.stats import gumbel_r
lazy from sklearn.metrics import average_precision_score, roc_auc_score
lazy from statsmodels.stats.multitest import multipletests


def adjust_pvalues(table_path):
    """Print the TSV table at `table_path` with the Benjamini-Hochberg q-values of its column `p`, by statsmodels."""
    table = pl.read_csv(table_path, separator="\t")
    qvalues = multipletests(table["p"].to_numpy(), method="fdr_bh")[1]
    table.with_columns(q=qvalues).write_csv(sys.stdout, separator="\t")


def evaluate_scores(table_path):
    """Print the ROC AUC and average precision of a TSV table's columns `score` and `label`, by scikit-learn."""
    table = pl.read_csv(table_path, separator="\t")
    print(roc_auc_score(table["label"], table["score"]), average_precision_score(table["label"], table["score"]))


def fit_gumbel(table_path):
    """Print the Gumbel location and scale that SciPy fits to a TSV table's column `score`."""
    table = pl.read_csv(table_path, separator="\t")
    print(*gumbel_r.fit(table["score"].to_numpy()))


def read_probability_matrices(pwms_path):
    """Return a `(4, width)` probability matrix for each log2-odds PWM in a file written by `inputs.write_pwms`."""
    pwms, _ = json.loads(pwms_path.read_text())
    return [2 ** np.array(pwm).T / 4 for pwm in pwms]


def compare_motifs(queries_path, targets_path):
    """Print the index of each query PWM's most significant target, by memelite's Tomtom."""
    queries = read_probability_matrices(queries_path)
    targets = read_probability_matrices(targets_path)
    pvalues = memelite.tomtom(queries, targets, n_jobs=1)[0]
    print(pvalues.argmin(axis=1))


_FUNCTION_BY_JOB = {"correct": adjust_pvalues, "roc": evaluate_scores, "fit": fit_gumbel, "tomtom": compare_motifs}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=_FUNCTION_BY_JOB)
    parser.add_argument("paths", nargs="+", type=Path, help="one table, or for tomtom the query and target PWMs")
    options = parser.parse_args(arguments)
    _FUNCTION_BY_JOB[options.job](*options.paths)


if __name__ == "__main__":
    main()
