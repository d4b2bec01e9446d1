"""The randomisation null, in which regions are shuffled."""

from collections import Counter

import numpy as np
import pytest
from genes import format_vcf
from scipy import stats

import bychance
from bychance.api.selection.calls import load_protein_regions
from bychance.parallel import open_thread_pool
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.reference.region_matching import RegionMatcher
from bychance.selection.regions.interval_shuffle import IntervalPools, sample_shuffled_sums
from bychance.selection.simulate import SubstitutionSampler, build_spectrum, simulate_genes


def sample_single_pool_sums(residue_values, interval_lengths, draw_count):
    """Shuffle the intervals within one pool, and return each draw's sum of the covered `residue_values`."""
    residue_count = len(residue_values)
    pools = IntervalPools(
        site_types=np.zeros((residue_count, 3), np.uint16),
        capture_weights=np.ones(residue_count, np.float32),
        site_type_values=np.zeros((1, 2)),
        entry_residues=np.arange(residue_count, dtype=np.int32),
        entry_columns=np.zeros(residue_count, np.int8),
        entry_values=np.asarray(residue_values, float),
        residue_offsets=np.array([0, residue_count]),
        interval_offsets=np.array([0, len(interval_lengths)]),
        interval_lengths=np.array(interval_lengths),
    )
    with open_thread_pool(1) as workers:
        return sample_shuffled_sums(pools, draw_count, 0, workers)[:, 0]


def test_shuffle_samples_placements_uniformly():
    draw_count = 30_000
    # Residue k has the value 2**k, so a draw's sum is the bit mask of its covered residues.
    first_masks = [0b11 << start for start in range(8)]
    second_masks = [0b111 << start for start in range(7)]
    placements = [first | second for first in first_masks for second in second_masks if not first & second]
    placement_counts = Counter(placements)
    observed_counts = Counter(sample_single_pool_sums(2 ** np.arange(9), [2, 3], draw_count).astype(int))
    assert observed_counts.keys() == placement_counts.keys()
    observed = [observed_counts[mask] for mask in placement_counts]
    expected = [count * draw_count / len(placements) for count in placement_counts.values()]
    assert stats.chisquare(observed, expected).pvalue > 0.001


def test_shuffle_of_many_intervals_preserves_coverage_and_is_uniform(rng):
    lengths = rng.integers(1, 10, 400)
    covered_counts = sample_single_pool_sums(np.ones(4000), lengths, 50)
    assert (covered_counts == lengths.sum()).all()
    first_quarter_counts = sample_single_pool_sums(np.arange(4000) < 1000, lengths, 1000)
    assert first_quarter_counts.mean() == pytest.approx(lengths.sum() / 4, rel=0.02)


def test_shuffle_is_restricted_to_random_regions(dataset, run_dnds, rng):
    calls = format_vcf(dataset.draw_mutations(rng, 1000))
    random_regions = "".join(f"{gene.name}\t60\t140\n" for gene in dataset.genes)
    result = run_dnds(calls, samples=500, random_regions=random_regions)
    allowed_mutation_count = run_dnds(calls, random_regions).results["ON_Mutations"].item()
    target_residue_count = 11 * 41
    allowed_residue_count = 12 * 80
    expected_on_count = allowed_mutation_count * target_residue_count / allowed_residue_count
    on_counts = result.draws["ON_na"] + result.draws["ON_ns"]
    assert on_counts.mean() == pytest.approx(expected_on_count, rel=0.05)
    on_off_columns = "^O.*$"
    assert result.results.select(on_off_columns).equals(run_dnds(calls).results.select(on_off_columns))


@pytest.mark.parametrize(("spectrum_name", "on_dnds"), [("UV", 1), ("POLE", 1), ("ageing", 0.4)])
def test_pvalues_are_calibrated_under_neutrality_and_detect_selection(rng, spectrum_name, on_dnds):
    gene_count = 300
    genes, epitopes = simulate_genes(rng, gene_count, regions_per_gene=8)
    coding_sequences = {title: genes.alphabet.decode(codes) for title, codes in zip(genes.titles, genes, strict=True)}
    reference = bychance.build_reference(cds=coding_sequences)
    coding_sites = CodingSites.from_reference(reference, np.arange(gene_count))
    covered, _ = coding_sites.compute_coverage([load_protein_regions(epitopes, RegionMatcher(reference, True))])
    sampler = SubstitutionSampler(coding_sites, build_spectrum(spectrum_name))
    rows = []
    for _ in range(15):
        calls = sampler.build_mutation_table(sampler.draw_substitutions(rng, 1200, covered, on_dnds), "S")
        result = bychance.dnds(calls, epitopes, reference, samples=199, cv_log_steps=5)
        rows.append(result.results.row(0, named=True))
    geometric_mean = np.exp(np.mean([np.log(row["ON_dNdS"]) for row in rows]))
    assert geometric_mean == pytest.approx(on_dnds, rel=0.15)
    for column in ("Pvalue", "Pooled_Pvalue", "Empirical_Pvalue"):
        rejection_count = sum(row[column] <= 0.05 for row in rows)
        if on_dnds == 1:
            assert rejection_count <= 3
        else:
            assert rejection_count >= 13
