"""Compute Smith-Waterman scores with parasail or pyopal, and print each query's maximum score and sum of scores.

Proteins are scored with BLOSUM62 11/1, and DNA on both strands with +2/-3 5/2.
"""

# BYCHANCE_PEER_PYTHON may run this file. It must therefore stay valid Python 3.13 (no `lazy import`), and import only
# the standard library and the requested peer.

import argparse
from pathlib import Path

_COMPLEMENT_TABLE = str.maketrans("ACGTacgt", "TGCAtgca")
# Both libraries include a gap's first residue in its opening penalty.
_PROTEIN_GAP_PENALTIES = (12, 1)
_DNA_GAP_PENALTIES = (7, 2)
_WINDOW_LENGTH = 50_000
_WINDOW_STRIDE = 45_000


def read_fasta_sequences(path):
    records = f"\n{path.read_text()}".split("\n>")[1:]
    return [record.partition("\n")[2].replace("\n", "") for record in records]


def create_parasail_scorer(targets, is_dna):
    """Return a function that lists a query's Smith-Waterman scores against `targets`, using parasail."""
    import parasail

    matrix = parasail.matrix_create("ACGT", 2, -3) if is_dna else parasail.blosum62
    gap_penalties = _DNA_GAP_PENALTIES if is_dna else _PROTEIN_GAP_PENALTIES

    def score_query(query):
        profile = parasail.profile_create_sat(query, matrix)
        return [parasail.sw_striped_profile_sat(profile, target, *gap_penalties).score for target in targets]

    return score_query


def create_pyopal_scorer(targets, is_dna):
    """Return a function that lists a query's Smith-Waterman scores against `targets`, using pyopal.

    pyopal vectorises across targets, so DNA targets are split into overlapping windows, with one score each.
    """
    import pyopal
    from scoring_matrices import ScoringMatrix

    if is_dna:
        matrix = ScoringMatrix.from_match_mismatch(2, -3, "ACGT")
        gap_open, gap_extend = _DNA_GAP_PENALTIES
        targets = [
            target[start : start + _WINDOW_LENGTH]
            for target in targets
            for start in range(0, len(target), _WINDOW_STRIDE)
        ]
    else:
        matrix = "BLOSUM62"
        gap_open, gap_extend = _PROTEIN_GAP_PENALTIES
    aligner = pyopal.Aligner(matrix, gap_open=gap_open, gap_extend=gap_extend)
    database = pyopal.Database(targets, alphabet=aligner.alphabet)

    def score_query(query):
        return [hit.score for hit in aligner.align(query, database, mode="score", algorithm="sw")]

    return score_query


_SCORER_FACTORY_BY_PEER = {"parasail": create_parasail_scorer, "pyopal": create_pyopal_scorer}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=_SCORER_FACTORY_BY_PEER)
    parser.add_argument("alphabet", choices=["protein", "dna"])
    parser.add_argument("queries", type=Path, help="uncompressed FASTA")
    parser.add_argument("database", type=Path, help="uncompressed FASTA")
    options = parser.parse_args(arguments)

    is_dna = options.alphabet == "dna"
    score_query = _SCORER_FACTORY_BY_PEER[options.peer](read_fasta_sequences(options.database), is_dna)
    for query in read_fasta_sequences(options.queries):
        scores = score_query(query)
        if is_dna:
            scores += score_query(query.translate(_COMPLEMENT_TABLE)[::-1])
        print(max(scores), sum(scores))


if __name__ == "__main__":
    main()
