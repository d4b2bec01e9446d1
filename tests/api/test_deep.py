"""The deep search with the real language model."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import format_fasta, generate_dna, generate_protein, mutate_sequence

import bychance
from benchmarks.homology.deep_kinds import GENES, collect_shared_segments, read_ecoli_proteins
from benchmarks.homology.labels import get_fold
from bychance.api.search import embedding, language_model
from bychance.errors import InputError
from bychance.formats.sequences import read_records
from bychance.homology import scheduler
from bychance.homology.statistics.embedded_null import load_embedded_null
from bychance.homology.workflows import deep, deep_pipeline
from bychance.sequences.alphabet import PROTEIN
from bychance.sequences.sequence_set import SequenceSet
lazy from bychance.homology.profiles.esm import MAX_SEGMENT_LENGTH, Esm, compute_attention, split_into_segments

pytestmark = pytest.mark.deep
torch = pytest.importorskip("torch")
UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"


@pytest.fixture(scope="module", autouse=True)
def isolate_embedding_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(embedding, "get_cache_root", tmp_path_factory.getbasetemp)
        monkeypatch.setattr(embedding, "RESIDUES_PER_PART", 300)
        yield


@pytest.fixture(scope="module")
def short_domains(search_data_directory):
    records = read_records(search_data_directory / "data" / "scop40.fa.gz")
    return {title: residues.upper() for title, residues in records if 70 <= len(residues) <= 150}


@pytest.fixture(scope="module")
def related_domains(short_domains):
    """Six globins, six ubiquitin-like domains and six thioredoxin-like domains."""
    titles = []
    for superfamily in ("/a.1.1.", "/d.15.1.", "/c.47.1."):
        titles += [title for title in short_domains if superfamily in title][::3][:6]
    return {title: short_domains[title] for title in titles}


@pytest.fixture(scope="module")
def unrelated_domains(short_domains, related_domains):
    """One domain of each of forty other folds."""
    related_folds = set(map(get_fold, related_domains))
    titles_by_fold = {get_fold(title): title for title in short_domains if get_fold(title) not in related_folds}
    return {title: short_domains[title] for title in list(titles_by_fold.values())[:40]}


@pytest.fixture
def input_files(run_command, rng):
    """Write the queries to q.fa, and to db.fa the targets, of which one is a homologue."""
    query = generate_protein(rng, 70)
    targets = {f"t{k}": generate_protein(rng, 20 + 5 * k) for k in range(14)}
    targets["homologue"] = mutate_sequence(rng, query, 0.6)
    Path("q.fa").write_text(format_fasta({"q": query, "ambiguous": "MXXU*BZ", "single": "M"}))
    Path("db.fa").write_text(format_fasta(targets))


def collect_pairs(hits):
    """Return the names of the pairs in `hits`, without self hits."""
    return {(query, target) for query, target in hits["qseqid", "sseqid"].rows() if query != target}


def collect_true_pairs(hits):
    return {(query, target) for query, target in collect_pairs(hits) if get_fold(query) == get_fold(target)}


def search_exact_and_deep(queries, targets, evalue):
    return [bychance.search(queries, targets, mode=mode, evalue=evalue).hits for mode in ("exact", "deep")]


@pytest.fixture(scope="module")
def domain_results(related_domains, unrelated_domains):
    """The exact and the deep search of the related domains against all domains."""
    targets = related_domains | unrelated_domains
    return [bychance.search(related_domains, targets, mode=mode, evalue=0.01) for mode in ("exact", "deep")]


def test_deep_search_adds_homologues(domain_results):
    exact_hits, deep_hits = (result.hits for result in domain_results)
    true_pair_count = len(collect_true_pairs(deep_hits))
    assert true_pair_count >= 1.3 * len(collect_pairs(exact_hits))
    assert true_pair_count >= len(collect_pairs(deep_hits)) - 2


def test_deep_search_keeps_every_confident_exact_hit(domain_results):
    exact_hits, deep_hits = (result.hits for result in domain_results)
    joined = exact_hits.join(deep_hits, ["qindex", "sindex", "qstart", "sstart", "cigar", "bitscore"])
    assert len(joined) == len(exact_hits) > 0
    assert (joined["evalue_right"] <= joined["evalue"]).all()


def test_deep_hits_have_consistent_alignments_and_a_report(domain_results, related_domains, unrelated_domains):
    targets = related_domains | unrelated_domains
    _, result = domain_results
    for hit in result.hits.iter_rows(named=True):
        for side in "qs":
            residues = targets[hit[f"{side}seqid"]]
            assert hit[f"{side}seq"].replace("-", "") == residues[hit[f"{side}start"] - 1 : hit[f"{side}end"]]
    assert "ESM-2" in result.html()


@pytest.mark.parametrize("long_side", ["q", "s"])
def test_deep_search_locates_remote_domains_inside_long_proteins(related_domains, unrelated_domains, long_side):
    related_records = list(related_domains.items())
    flanks = list(unrelated_domains.values())
    left_flank = "".join(flanks[20:26])
    right_flank = "".join(flanks[26:28])
    short_proteins = dict(related_records[::2])
    long_proteins = {title: left_flank + residues + right_flank for title, residues in related_records[7::2]}
    inputs = (long_proteins, short_proteins) if long_side == "q" else (short_proteins, long_proteins)
    exact_hits, deep_hits = search_exact_and_deep(*inputs, 0.01)
    added_hits = deep_hits.join(exact_hits, ["qindex", "sindex"], "anti")
    assert len(added_hits) >= 2
    assert collect_true_pairs(added_hits) == collect_pairs(added_hits)
    assert added_hits[f"{long_side}start"].min() > len(left_flank) - 20
    assert (added_hits[f"{long_side}len"] - added_hits[f"{long_side}end"]).min() > len(right_flank) - 20


def test_check_holds_on_real_proteins_and_fails_with_a_shifted_null(related_domains, unrelated_domains, monkeypatch):
    assert bychance.search(related_domains, unrelated_domains, mode="deep").check.verdict == "holds"
    null = load_embedded_null()
    monkeypatch.setattr(deep, "load_embedded_null", lambda: null._replace(tail_evidence=null.tail_evidence - 2))
    assert bychance.search(related_domains, unrelated_domains, mode="deep").check.verdict == "fails"


def test_check_fails_within_one_superfamily(related_domains):
    globins = dict(list(related_domains.items())[:6])
    assert bychance.search(globins, globins, mode="deep").check.verdict == "fails"


@pytest.mark.parametrize(
    "period_symbols",
    [
        ["LLIVAFGMS"],
        ["SPGQTNE"],
        ["KNNIYE"],
        ["ACDEFGHIKLMNPQRSTVWY"],
        ["L", "EKQAR", "EKQAR", "ILV", "EKQ", "EKQAR", "EKQAS"],
    ],
)
def test_shared_composition_or_coiled_coil_adds_no_hits(rng, period_symbols):
    position_symbols = [list(period_symbols[position % len(period_symbols)]) for position in range(140)]
    proteins = ["".join(map(rng.choice, position_symbols)) for _ in range(8)]
    exact_hits, deep_hits = search_exact_and_deep(proteins[:4], proteins[4:], 0.01)
    assert len(deep_hits) <= len(exact_hits) + 1


@pytest.fixture(scope="module")
def carrier_domains(related_domains, unrelated_domains):
    """Six globins, and twelve domains of other folds."""
    return dict(list(related_domains.items())[:6] + list(unrelated_domains.items())[:12])


@pytest.fixture(scope="module")
def carrier_hits(carrier_domains):
    return bychance.search(carrier_domains, carrier_domains, mode="deep", evalue=0.1).hits


@pytest.fixture(
    scope="module",
    params=["signal peptide", "transit peptide", "membrane helix", "charged helix", "disordered stretch"],
)
def segment_type(request):
    return request.param


@pytest.fixture(scope="module")
def fusion_proteins(carrier_domains, segment_type):
    """Each carrier domain after a different real segment of `segment_type`."""
    segments = collect_shared_segments()[f"A {segment_type}"]
    return {title: segment + carrier_domains[title] for title, segment in zip(carrier_domains, segments, strict=False)}


@pytest.fixture(scope="module")
def fusion_hits(fusion_proteins):
    return bychance.search(fusion_proteins, fusion_proteins, mode="deep", evalue=0.1).hits


def test_nonspecific_segment_adds_few_false_hits(fusion_proteins, fusion_hits):
    false_pairs = collect_pairs(fusion_hits) - collect_true_pairs(fusion_hits)
    exact_pairs = collect_pairs(bychance.search(fusion_proteins, fusion_proteins, evalue=0.01).hits)
    # Of 276 pairs. The exact search's own hits are kept, and docs/deep-search.md gives the excess that remains.
    assert len(false_pairs - exact_pairs) <= 16


def test_nonspecific_segment_keeps_true_hits(carrier_hits, fusion_hits, segment_type, request):
    if segment_type in ("signal peptide", "membrane helix"):
        request.applymarker(pytest.mark.xfail(reason="the deep null is not yet fitted to the exact search's evidence"))
    assert len(collect_true_pairs(fusion_hits)) >= 0.9 * len(collect_true_pairs(carrier_hits)) > 15


@pytest.mark.usefixtures("data_directory")
def test_signal_peptides_do_not_relate_periplasmic_proteins():
    proteins = dict(zip(GENES["Periplasmic"].split(), read_ecoli_proteins(GENES["Periplasmic"]), strict=True))
    assert len(collect_pairs(bychance.search(proteins, proteins, mode="deep", evalue=0.1).hits)) <= 4


@pytest.mark.usefixtures("data_directory")
def test_homologous_coiled_coils_keep_their_exact_hit(rng):
    (coiled_coil,) = read_ecoli_proteins("zapB")
    exact_hits, deep_hits = search_exact_and_deep([coiled_coil], [mutate_sequence(rng, coiled_coil, 0.6)], 0.001)
    assert deep_hits["evalue"][0] <= exact_hits["evalue"][0]


def test_residue_weights_are_low_in_a_signal_peptide_and_high_in_a_domain():
    signal_peptide = "MKKTAIAIAVALAGFATVAQA"
    proteins = SequenceSet.pack(PROTEIN, (), [(signal_peptide + UBIQUITIN).encode()])
    weights = language_model.load_embedder(None).embed_queries(proteins).weights
    assert weights[: len(signal_peptide)].mean() < 0.5
    assert weights[len(signal_peptide) :].mean() > 0.75


def test_random_peptides_have_few_significant_pairs(rng):
    queries = [generate_protein(rng, 8 + 2 * k) for k in range(15)]
    targets = [generate_protein(rng, 8 + 2 * k) for k in range(15)]
    assert (bychance.search(queries, targets, mode="deep").hits["pvalue"] <= 0.01).sum() <= 8


def test_esm_matches_the_reference_hidden_states():
    """The expected values are those of EsmModel in transformers, before the last layer norm's gain and shift."""
    weights_path = language_model.locate_weights(None)
    _, float32_states = Esm(weights_path, [12], torch.float32).iter_states(["MKV", UBIQUITIN])
    _, default_states = Esm(weights_path, [12]).iter_states(["MKV", UBIQUITIN])
    assert float32_states[[0, 30, 75], [0, 100, 479]].tolist() == pytest.approx([-2.4799, -0.2942, 0.692], abs=1e-3)
    assert torch.cosine_similarity(float32_states, default_states.float()).mean() > 0.995


def test_compute_attention_handles_logits_that_would_overflow():
    query, key, value = torch.randn(3, 4, 9, 24, generator=torch.Generator().manual_seed(0))
    query[:2] *= 100
    expected_outputs = (query @ key.mT * np.log(2)).softmax(2) @ value
    assert torch.allclose(compute_attention(query, key.mT, value), expected_outputs, atol=1e-3)


def test_segments_tile_a_protein_of_any_length():
    for length in range(1, 2500):
        positions = np.arange(length)
        segments = split_into_segments(length)
        retained_positions = [positions[segment.positions][segment.retained] for segment in segments]
        assert np.array_equal(np.concatenate(retained_positions), positions)
        assert max(len(positions[segment.positions]) for segment in segments) <= MAX_SEGMENT_LENGTH


@pytest.mark.usefixtures("input_files")
def test_index_gives_the_same_table_without_embedding_again(run_command, monkeypatch):
    exit_status, table, _ = run_command("search", "q.fa", "db.fa", "--mode", "deep")
    assert (exit_status, table.split()[:2]) == (0, ["q", "homologue"])
    monkeypatch.setattr(embedding, "_embed_targets", None)
    assert run_command("index", "db.fa", "--deep", "-o", "db.idx")[0] == 0
    monkeypatch.setattr(embedding, "_load_cached_part", None)
    assert run_command("search", "q.fa", "db.idx", "--mode", "deep", "--threads", 2)[:2] == (0, table)
    monkeypatch.setattr(embedding, "model_identity", lambda: "another")
    assert "embedded by another model" in run_command("search", "q.fa", "db.idx", "--mode", "deep")[2]


@pytest.mark.usefixtures("input_files")
def test_table_is_independent_of_chunks_and_files(run_command, monkeypatch):
    Path("more.fa").write_text(format_fasta({"ubiquitin": UBIQUITIN}))
    Path("all.fa").write_text(Path("db.fa").read_text() + Path("more.fa").read_text())
    expected_output = run_command("search", "q.fa", "all.fa", "--mode", "deep")[:2]
    monkeypatch.setattr(bychance.api.search.database, "CHUNK_RESIDUE_COUNT", 300)
    run_command("index", "db.fa", "--deep", "-o", "db.idx")
    assert run_command("search", "q.fa", "db.idx", "more.fa", "--mode", "deep")[:2] == expected_output


@pytest.mark.parametrize(
    ("module", "size_name"), [(deep_pipeline, "_PAIRS_PER_BLOCK"), (scheduler, "_TYPICAL_QUERY_LENGTH")]
)
def test_hits_are_independent_of_query_blocks_and_ranges(rng, monkeypatch, module, size_name):
    proteins = [generate_protein(rng, 100) for _ in range(8)]
    queries = [mutate_sequence(rng, protein, 0.5) for protein in proteins]
    monkeypatch.setattr(deep, "_QUERY_RESIDUES_PER_TASK", 200)
    expected_hits = bychance.search(queries, proteins, mode="deep", evalue=1, threads=1).hits
    monkeypatch.setattr(module, size_name, 1)
    hits = bychance.search(queries, proteins, mode="deep", evalue=1, threads=1).hits
    assert hits["qindex", "sindex", "cigar"].equals(expected_hits["qindex", "sindex", "cigar"])
    assert hits["log10evalue"].to_list() == pytest.approx(expected_hits["log10evalue"].to_list(), abs=1e-4)


def test_search_without_candidates_returns_no_hits():
    assert bychance.search([UBIQUITIN], ["W"], mode="deep", evalue=1e-6).hits.is_empty()


@pytest.mark.usefixtures("input_files")
def test_interrupted_indexing_resumes_and_replaces_a_corrupt_part(monkeypatch, tmp_path):
    monkeypatch.setattr(embedding, "get_cache_root", lambda: tmp_path)
    embed_targets = embedding._embed_targets

    def count_embedded_parts(index_path, max_part_count=None):
        parts = []

        def embed_until_limit(model, part):
            if len(parts) == max_part_count:
                raise InputError("interrupted")
            parts.append(part)
            return embed_targets(model, part)

        monkeypatch.setattr(embedding, "_embed_targets", embed_until_limit)
        bychance.index_database("db.fa", index_path, deep=True, threads=1)
        return len(parts)

    part_count = count_embedded_parts("uninterrupted.idx")
    with pytest.raises(InputError, match="interrupted"):
        count_embedded_parts("db.idx", max_part_count=2)
    assert not Path("db.idx").exists()
    corrupt_path = next(tmp_path.rglob("*.npz"))
    corrupt_path.write_bytes(corrupt_path.read_bytes()[:-50])
    assert count_embedded_parts("db.idx") == part_count - 1
    assert Path("db.idx").read_bytes() == Path("uninterrupted.idx").read_bytes()
    assert not list(tmp_path.rglob("*.npz"))


@pytest.mark.usefixtures("input_files")
def test_cluster_gives_the_same_index_and_table(run_command, dask_cluster, monkeypatch):
    monkeypatch.setattr(embedding, "_load_cached_part", lambda path: None)
    dask_cluster.ensure_two_workers()
    outputs = []
    cluster_flags = ["--cluster", dask_cluster.client.scheduler.address]
    for index_name, flags in (("local.idx", []), ("cluster.idx", cluster_flags)):
        assert run_command("index", "db.fa", "--deep", "-o", index_name, *flags)[0] == 0
        outputs.append(run_command("search", "q.fa", index_name, "--mode", "deep", *flags)[:2])
    assert Path("local.idx").read_bytes() == Path("cluster.idx").read_bytes()
    assert outputs[0] == outputs[1]


def test_model_directory_must_contain_the_expected_weights(run_command, tmp_path):
    arguments = ("align", UBIQUITIN, UBIQUITIN[5:], "--mode", "deep", "--model", tmp_path)
    weights_path = tmp_path / "model.safetensors"
    assert "contains no model.safetensors" in run_command(*arguments)[2]
    weights_path.write_bytes(b"other")
    assert "were trained for" in run_command(*arguments)[2]
    weights_path.unlink()
    weights_path.symlink_to(language_model.locate_weights(None))
    assert run_command(*arguments)[1].startswith("Related")


def test_missing_model_directory_causes_no_download(run_command, monkeypatch):
    monkeypatch.setattr(language_model, "_download_weights", lambda: pytest.fail("the weights were downloaded"))
    stderr = run_command("align", UBIQUITIN, UBIQUITIN[5:], "--mode", "deep", "--model", "esm")[2]
    assert "esm: no such directory" in stderr


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize(
    ("flags", "message"),
    [("--iterations 2", "not both"), ("--reciprocal", "not both"), ("--matrix BLOSUM62", "its own scores")],
)
def test_deep_search_rejects_unsupported_options(run_command, flags, message):
    assert message in run_command("search", "q.fa", "db.fa", "--mode", "deep", *flags.split())[2]


@pytest.mark.usefixtures("input_files")
def test_deep_search_rejects_dna_and_alignments(run_command, rng):
    Path("dna.fa").write_text(format_fasta({"d": generate_dna(rng, 300)}))
    Path("alignment.fa").write_text(format_fasta({"a": UBIQUITIN, "b": "-" + UBIQUITIN[1:]}))
    assert "one input is DNA" in run_command("search", "dna.fa", "db.fa", "--mode", "deep")[2]
    assert "is for proteins" in run_command("index", "dna.fa", "--deep", "-o", "dna.idx")[2]
    assert "not alignments or profiles" in run_command("search", "alignment.fa", "db.fa", "--mode", "deep")[2]


@pytest.mark.usefixtures("input_files")
def test_empty_query_file_gives_no_hits(run_command):
    Path("empty.fa").touch()
    assert run_command("search", "empty.fa", "db.fa", "--mode", "deep", "--report", "report.html")[:2] == (0, "")


@pytest.mark.usefixtures("input_files")
def test_missing_extra_error_names_the_install_command(run_command, monkeypatch):
    monkeypatch.setattr(language_model, "find_spec", lambda name: None)
    assert '".[deep]"' in run_command("search", "q.fa", "db.fa", "--mode", "deep")[2]


def test_exact_search_does_not_import_torch():
    program = "import sys, bychance; bychance.search(['MKWVTFISLL'], ['MKWVTFISLL']); sys.exit('torch' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", program]) == 0
