"""A small valid file in every input format, and a command that reads each."""

from pathlib import Path

import numpy as np
from genes import SyntheticDataset, format_mutation_table, format_vcf
from helpers import format_fasta, generate_dna, generate_protein, mutate_sequence

import bychance

_DNDS_OPTIONS = "--reference genes.ref -o out --no-report"
_RUN_COMMAND = f"dnds run {_DNDS_OPTIONS} -z 0"
_COHORT_COMMAND = f"dnds cohort {_DNDS_OPTIONS} -z 100"
_ENRICH_COMMAND = "motifs enrich -o out --no-report --known jaspar.txt"
SAMPLE_COMMANDS = {
    "proteins.fa": "search {} proteins.fa -o out",
    "targets.fa": "search proteins.fa {} -o out",
    "reads.fq": "search {} peaks.fa -o out",
    "family.sto": "search {} proteins.fa -o out",
    "family.a3m": "search {} proteins.fa -o out --profile",
    "family.hmm": "search {} proteins.fa -o out",
    "matrix.txt": "search peaks.fa reads.fq --matrix {} -o out",
    "peaks.fa": _ENRICH_COMMAND + " {}",
    "peaks.bed": _ENRICH_COMMAND + " {} --genome genome.fa",
    "jaspar.txt": "motifs scan {} peaks.fa -o out --pvalue 0.01",
    "meme.txt": "motifs compare {} jaspar.txt -o out",
    "homer.txt": "motifs convert {} -o out",
    "transfac.txt": "motifs convert {} -o out",
    "background.txt": "motifs scan jaspar.txt peaks.fa -o out --pvalue 0.01 --background {}",
    "genome.fa": "dnds reference --genome {} --gtf genes.gtf -o out",
    "genes.gtf": "dnds reference --genome genome.fa --gtf {} -o out",
    "cds.fa": "dnds reference --cds {} -o out",
    "calls.vcf": _RUN_COMMAND + " -i {} -b regions.bed",
    "calls.vep": _RUN_COMMAND + " -i {} -b regions.bed",
    "calls.tsv": _COHORT_COMMAND + " -i {} -b regions.bed",
    "regions.bed": _RUN_COMMAND + " -i calls.vcf -b {}",
    "callable.bed": _RUN_COMMAND + " -i calls.vcf -b regions.bed --callable {}",
    "sheet.csv": _COHORT_COMMAND + " -i {} -b regions.bed",
    "groups.tsv": _COHORT_COMMAND + " -i calls.tsv -b regions.bed --groups {}",
    "types.tsv": _COHORT_COMMAND + " -i calls.tsv --hla {} --binders binders.bed",
    "binders.bed": "dnds hla2ip -a A0201 --binders {} -c . -o out",
    "predictions.csv": "dnds hla2ip -a A0201 --binders {} --reference genes.ref -o out",
    "pvalues.csv": "stats correct {} -o out",
    "scores.tsv": "stats roc {} -o out",
}
"""Maps each sample file's name to a command that reads it, with `{}` as the placeholder for its path."""


def _generate_hmmer_text(rng):
    """Return a minimal HMMER3 protein profile of 8 nodes with random match emissions."""
    lines = ["HMMER3/f", "NAME f", "LENG 8", f"HMM {' '.join('ACDEFGHIKLMNPQRSTVWY')}", "m->m"]
    for node_number in range(1, 9):
        match_scores = -np.log(rng.dirichlet([0.2] * 20) + 1e-3)
        match_text = " ".join(f"{score:.2f}" for score in match_scores)
        lines += [f"{node_number} {match_text}", "3", "0.1 3 3 1 1 1 1"]
    return "\n".join([*lines, "//\n"])


def write_sample_files():
    """Write every file in `SAMPLE_COMMANDS`, and the reference `genes.ref`, to the current directory."""
    rng = np.random.default_rng(0)
    dataset = SyntheticDataset(gene_count=3)
    query = generate_protein(rng, 40)
    gapped_rows = [query[:gap_index] + "-" + generate_protein(rng, 39 - gap_index) for gap_index in (20, 30)]
    alignment_rows = [query, *gapped_rows]
    hmmer_text = _generate_hmmer_text(rng)
    peaks = [generate_dna(rng, 40) for _ in range(12)]
    mutations = dataset.draw_mutations(rng, 60)
    peptide = bychance.build_reference(cds=dataset.cds).translate_cds()[20:29].decode()
    stockholm_rows = "".join(f"s{index} {row}\n" for index, row in enumerate(alignment_rows))
    first_patient_calls = format_mutation_table(mutations[:30], "A")
    second_patient_calls = format_mutation_table(mutations[30:], "B", include_header=False)
    text_by_filename = {
        "proteins.fa": format_fasta({"a": query, "b": generate_protein(rng, 50)}),
        "targets.fa": format_fasta({"t": mutate_sequence(rng, query, 0.7), "u": generate_protein(rng, 50)}),
        "reads.fq": "".join(f"@r{index}\n{peak}\n+\n{'I' * 40}\n" for index, peak in enumerate(peaks[:2])),
        "family.sto": f"# STOCKHOLM 1.0\n{stockholm_rows}//\n",
        "family.a3m": "".join(
            f">s{index}\n{row[:5]}{'g' * index}{row[5:]}\n" for index, row in enumerate(alignment_rows)
        ),
        "family.hmm": hmmer_text,
        "matrix.txt": "  A C G T\nA 2 -3 -3 -3\nC -3 2 -3 -3\nG -3 -3 2 -3\nT -3 -3 -3 2\n",
        "peaks.fa": format_fasta({f"p{index}": peak for index, peak in enumerate(peaks)}),
        "peaks.bed": "".join(f"chr1\t{100 * index}\t{100 * index + 40}\tp\t{index}\t+\n" for index in range(8)),
        "jaspar.txt": ">M1 f\nA [ 9 0 0 1 9 ]\nC [ 0 9 0 1 0 ]\nG [ 0 0 9 1 0 ]\nT [ 1 1 1 7 1 ]\n",
        "meme.txt": "MEME version 4\nMOTIF m\nletter-probability matrix: w= 2 nsites= 9\n0.7 0.1 0.1 0.1\n0 0 1 0\n",
        "homer.txt": ">AG\tm(x)\t5.1\n0.7\t0.1\t0.1\t0.1\n0\t0\t1\t0\n",
        "transfac.txt": "AC m\nP0 A C G T\n01 7 1 1 1 A\n02 0 0 9 1 G\nXX\n//\n",
        "background.txt": "A 0.3\nC 0.2\nG 0.2\nT 0.3\n",
        "genome.fa": dataset.fasta,
        "genes.gtf": dataset.gtf,
        "cds.fa": dataset.cds,
        "calls.vcf": format_vcf(mutations, "\tFORMAT\tNORMAL\tTUMOR"),
        "calls.vep": dataset.format_vep(mutations),
        "calls.tsv": first_patient_calls + second_patient_calls,
        "regions.bed": dataset.bed,
        "callable.bed": "chr1\t0\t1500\n",
        "sheet.csv": "sample,file,group\nA,calls.vcf,x\nB,calls.vep,y\n",
        "groups.tsv": "patient\tgroup\nA\tx\nB\ty\n",
        "types.tsv": "A\tHLA-A0201,HLA-B0702\nB\tA*02:01\n",
        "binders.bed": dataset.bed.replace("\n", "\tHLA-A0201\n"),
        "predictions.csv": f"allele,peptide,mhcflurry_affinity_percentile\nHLA-A0201,{peptide},0.1\n",
        "pvalues.csv": "gene,p\na,0.001\nb,0.5\nc,0.04\n",
        "scores.tsv": "score\tlabel\n3\t1\n2\t0\n2.5\t1\n1\t0\n",
    }
    for filename, text in text_by_filename.items():
        Path(filename).write_text(text)
    bychance.build_reference("genes.ref", genome="genome.fa", gtf="genes.gtf")


def build_sample_arguments(sample_name, input_path):
    """Return the command-line arguments that read `input_path` in place of the sample file `sample_name`."""
    return [str(input_path) if argument == "{}" else argument for argument in SAMPLE_COMMANDS[sample_name].split()]
