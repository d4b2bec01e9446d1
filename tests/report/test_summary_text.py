"""The summaries and captions of results are accurate, and grammatical for counts of 0 and 1."""

import numpy as np
import pytest
from helpers import generate_protein, mutate_sequence

import bychance
from bychance.inference.background import BackgroundRateModel
from bychance.inference.calibration import CalibrationCheck


@pytest.mark.parametrize(
    ("options", "has_all_hits"), [({}, True), ({"mode": "fast"}, False), ({"min_identity": 30}, False)]
)
def test_evalue_histogram_includes_weak_hits_only_if_none_were_filtered(rng, options, has_all_hits):
    queries = {"q0": generate_protein(rng, 200), "q1": generate_protein(rng, 50)}
    targets = {name: mutate_sequence(rng, query, 0.9) for name, query in queries.items()}
    result = bychance.search(queries, targets, **options)
    histogram = result.build_page(include_check=False).main_figure
    bin_labels = [label.get_text() for label in histogram.draw_figure().axes[0].get_yticklabels()]
    assert ("1 to 10" in bin_labels) == has_all_hits
    assert ("not drawn" not in histogram.caption) == has_all_hits


def test_search_summary_handles_zero_and_singular_counts(rng):
    query = generate_protein(rng, 80)
    result = bychance.search(f">x\n>q\n{query}\n", {"t": query})
    assert result.finding.startswith("1 of 2 queries has 1 hit at E ≤ 0.01 among 1 target;")
    assert [warning.split(": ")[1] for warning in result.warnings] == ["1 query has no residues (x)"]
    empty_result = bychance.search({"a": "W" * 9, "b": "C" * 9}, {"t": query})
    assert empty_result.finding.startswith("None of 2 queries has a hit")


def test_calibration_text_states_smallest_tested_threshold():
    check = CalibrationCheck.from_pvalues(np.linspace(0.005, 1, 200), 200, "x")
    assert "below 0.05 comes from the same calculation" in str(check)


def test_background_model_is_overdispersed_only_if_rates_vary(rng):
    gene_count = 200

    def is_overdispersed(relative_rates):
        observed_counts = rng.poisson(3 * relative_rates).astype(float)
        expected_counts = np.full(gene_count, 3.0)
        covariates = np.empty((gene_count, 0))
        model = BackgroundRateModel.fit(observed_counts, expected_counts, covariates, relative_rates > 0)
        return model.is_overdispersed

    assert sum(is_overdispersed(np.ones(gene_count)) for _ in range(30)) <= 1
    assert all(is_overdispersed(rng.gamma(4, 1 / 4, gene_count)) for _ in range(10))
