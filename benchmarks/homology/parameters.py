"""Compare the Karlin-Altschul parameters λ and K with the values that BLAST tabulates."""

import argparse
import csv

import numpy as np

from benchmarks.common import format_target_status, get_data_path, print_table_header, print_table_row
from bychance import stats

_MAX_ERROR_BY_PARAMETER = {"Ungapped λ": 0.01, "Ungapped K": 0.01, "Gapped λ": 0.03, "Gapped K": None}
# A scheme is listed by name if the relative error of its λ is larger than this.
_OUTLIER_LAMBDA_ERROR = 0.02


def parse_scoring_options(row):
    """Return the scoring keyword arguments that a `row` of `oracles.tsv` describes."""
    if "/" in row["scheme"]:
        match_score, mismatch_score = row["scheme"].split("/")
        scoring_options = {"match": int(match_score), "mismatch": int(mismatch_score)}
    elif row["scheme"] == "BLOSUM80":
        # BLAST's BLOSUM80 is in half bits, unlike the third-bit matrix of the same name.
        scoring_options = {"matrix": get_data_path("search", "data", "odd", "BLOSUM80_half_bit.gz")}
    else:
        scoring_options = {"matrix": row["scheme"]}
    if row["gap_open"] != "inf":
        scoring_options |= {"gap_open": int(row["gap_open"]), "gap_extend": int(row["gap_extend"])}
    return scoring_options


def read_expected_parameters():
    """Return `(scoring options, λ, K)` for each scheme that BLAST tabulates."""
    lines = get_data_path("search", "oracles.tsv").read_text().splitlines()
    rows = csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t")
    return [(parse_scoring_options(row), float(row["lambda"]), float(row["K"])) for row in rows]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gapped-schemes", type=int, help="simulate only this many gapped schemes (default: all)")
    options = parser.parse_args(arguments)

    errors_by_parameter = {parameter: [] for parameter in _MAX_ERROR_BY_PARAMETER}
    for scoring_options, expected_lambda, expected_k in read_expected_parameters():
        is_gapped = "gap_open" in scoring_options
        if is_gapped and len(errors_by_parameter["Gapped λ"]) == options.gapped_schemes:
            continue
        compute_statistics = stats.gapped_statistics if is_gapped else stats.ungapped_statistics
        statistics = compute_statistics(**scoring_options)
        lambda_error = abs(statistics.lambda_ / expected_lambda - 1)
        prefix = "Gapped" if is_gapped else "Ungapped"
        errors_by_parameter[f"{prefix} λ"].append(lambda_error)
        errors_by_parameter[f"{prefix} K"].append(abs(statistics.k / expected_k - 1))
        if lambda_error > _OUTLIER_LAMBDA_ERROR:
            print(f"{scoring_options}: λ {statistics.lambda_:.4f}, tabulated {expected_lambda}")

    print_table_header("Parameter", "Schemes", "Median error", "Largest error", "Target")
    for parameter, errors in errors_by_parameter.items():
        max_error = _MAX_ERROR_BY_PARAMETER[parameter]
        target_cell = f"{max_error:.0%}: {format_target_status(max(errors) <= max_error)}" if max_error else ""
        print_table_row(parameter, len(errors), f"{np.median(errors):.1%}", f"{max(errors):.1%}", target_cell)


if __name__ == "__main__":
    main()
