"""A timing job for every command and public function.

In a command or call template, `@NAME` is an input that `inputs.py` writes, and `{}` is the placeholder for the size.
"""

import re
import secrets
from typing import Literal, NamedTuple

_OUTPUT_FLAGS = "-o out --threads=1"
_BINDER_FLAGS = "-b @binders_6 --reference @exome_reference"
_ROW_COUNTS = (130, 170_000, 1_700_000)
_SEED_PREFIX = secrets.randbelow(10_000) + 1
"""The leading digits of a seed. A scoring scheme's simulation is cached by seed, so a fixed one would not be timed."""


class Peer(NamedTuple):
    """Another tool that computes the same exact result as a job, or for `motifs find` a comparable one."""

    name: str
    runner: Literal["program", "python", "peer python"]
    """What receives `arguments`: the program `requirement`, the current interpreter, or `get_peer_python()`."""
    requirement: str
    """The program or module that must be installed."""
    arguments: str


class Job(NamedTuple):
    """One row of the benchmark's table."""

    name: str
    sizes: tuple[int, ...]
    command: str | None
    """The template of the arguments to the `bychance` command."""
    call: str | None
    """The template of the equivalent Python call, without its leading `bychance.`."""
    peers: tuple[Peer, ...] = ()
    warm_up_size: int | None = None
    """The size of the untimed first call, where the first of `sizes` will not do, as when its result is cached."""
    requirement: str | None = None
    """A module or program without which the job is skipped."""


def list_input_names(template, sizes):
    """Return the names of the inputs that a command or call `template` reads at each of `sizes`."""
    return [name for size in sizes for name in re.findall(r"@(\w+)", template.replace("{}", str(size)))]


def expand_template(template, size):
    """Return the command line or Python call that `template` describes at `size`."""
    return template.replace("{}", str(size)).replace("@", "")


def _build_exact_peers(alphabet, queries, targets):
    """Return the Smith-Waterman peers for a search of the input `queries` against the input `targets`."""
    module_flag = "-m benchmarks.homology.exact_peers"
    scoring_flags = "-p" if alphabet == "protein" else "-n -r +2/-3 -f -5 -g -2"
    return (
        Peer("parasail", "python", "parasail", f"{module_flag} parasail {alphabet} {queries} {targets}"),
        Peer("pyopal", "peer python", "pyopal", f"{module_flag} pyopal {alphabet} {queries} {targets}"),
        Peer("SSEARCH", "program", "ssearch36", f"-q -T 1 -m 8 {scoring_flags} {queries} {targets}"),
    )


def _build_library_peer(name, module_name, arguments):
    """Return a peer that runs `peers.py` with `arguments`, and requires the module `module_name`."""
    return Peer(name, "python", module_name, f"-m benchmarks.everything.peers {arguments}")


def _build_search_job(name, sizes, peer_alphabet, queries, targets, command="search", **options):
    """Return a `search` or `align` job with `options`. It has no peers if `peer_alphabet` is None."""
    flags = " ".join(f"--{option}={value}" for option, value in options.items())
    keyword_arguments = "".join(f", {option}={value!r}" for option, value in options.items())
    call = f"{command}({queries!r}, {targets!r}, threads=1{keyword_arguments})"
    peers = _build_exact_peers(peer_alphabet, queries, targets) if peer_alphabet else ()
    return Job(name, sizes, f"{command} {queries} {targets} {flags} --threads=1", call, peers)


def _build_scan_job(name, sizes, motif_count):
    """Return a `motifs scan` job for `motif_count` JASPAR motifs over random genomes of `sizes` kilobases."""
    genome = "@chromosomes_{}"
    motifs = f"@known_motifs_{motif_count}"
    peers = tuple(
        Peer(library, "peer python", library, f"-m benchmarks.motifs.scan_peers {library} @pwms_{motif_count} {genome}")
        for library in ("lightmotif", "MOODS")
    )
    command = f"motifs scan {motifs} {genome} --background=uniform --threads=1"
    call = f"scan_motifs('{motifs}', '{genome}', background='uniform', threads=1)"
    return Job(name, sizes, command, call, peers)


def _build_find_job(name, sizes, peaks):
    """Return a `motifs find` job on the input `peaks`, with STREME as its peer."""
    streme = Peer("STREME", "program", "streme", f"--p {peaks} --dna --nmotifs 5 --text --verbosity 1")
    return Job(name, sizes, f"motifs find {peaks} {_OUTPUT_FLAGS}", f"find_motifs('{peaks}', threads=1)", (streme,))


def _build_motifs_job(name, sizes, arguments, call):
    """Return a job for `bychance motifs ARGUMENTS` and the equivalent `call`, both limited to one thread."""
    return Job(name, sizes, f"motifs {arguments} {_OUTPUT_FLAGS}", call.removesuffix(")") + ", threads=1)")


JOBS = [
    _build_search_job(
        "`search`: proteins against a proteome", (1, 7, 70), "protein", "@proteins_{}", "@ecoli_proteome"
    ),
    _build_search_job(
        "`search --score best`", (1, 17, 170), "protein", "@proteins_{}", "@ecoli_proteome", score="best"
    ),
    _build_search_job("`search --iterations 3`", (1, 3, 27), None, "@proteins_{}", "@ecoli_proteome", iterations=3),
    _build_search_job("`search --mode fast`", (1, 130, 1300), None, "@proteins_{}", "@ecoli_proteome", mode="fast"),
    _build_search_job(
        "`search --mode deep`: proteins against as many",
        (2, 5, 14),
        None,
        "@uncached_proteins_{}",
        "@uncached_proteins_{}",
        mode="deep",
    )._replace(warm_up_size=1, requirement="torch"),
    _build_search_job(
        "`search`: proteins against themselves", (23, 110, 350), "protein", "@proteins_{}", "@proteins_{}"
    ),
    _build_search_job(
        "`search`: one protein against millions of residues", (1, 7, 70), "protein", "@proteins_1", "@database_{}"
    ),
    _build_search_job("`search`: the same, in an index", (1, 7, 70), None, "@proteins_1", "@index_{}"),
    _build_search_job(
        "`search`: one protein of so many residues",
        (270, 1900, 19_000),
        "protein",
        "@long_protein_{}",
        "@ecoli_proteome",
    ),
    Job(
        "`search`: profiles against a proteome",
        (1, 4, 37),
        "search @hmms_{} @ecoli_proteome --threads=1",
        "search('@hmms_{}', '@ecoli_proteome', threads=1)",
        (Peer("hmmsearch --max", "program", "hmmsearch", "--max --cpu 0 @hmms_{} @ecoli_proteome"),),
        requirement="hmmbuild",
    ),
    _build_search_job(
        "`search`: so many bases, translated", (430, 1700, 17_000), None, "@contig_{}", "@ecoli_proteome"
    )._replace(peers=_build_exact_peers("protein", "@frames_{}", "@ecoli_proteome")),
    _build_search_job("`search`: genes against a genome", (1, 3, 23), "dna", "@genes_{}", "@bacillus_genome"),
    _build_search_job("`search`: reads against a phage", (37, 430, 4300), "dna", "@reads_{}", "@phage_genome"),
    _build_search_job(
        "`align`: a pair of so many bases", (730, 13_000, 41_000), "dna", "@contig_{}_90", "@contig_{}", "align"
    )._replace(warm_up_size=41_000),
    Job(
        "`index`: millions of residues",
        (1, 7, 70),
        "index @database_{} -o out.idx",
        "index_database('@database_{}', 'out.idx')",
    ),
    Job(
        "`index --deep`: proteins",
        (2, 5, 14),
        "index @uncached_proteins_{} -o out.idx --deep --threads=1",
        "index_database('@uncached_proteins_{}', 'out.idx', deep=True, threads=1)",
        warm_up_size=1,
        requirement="torch",
    ),
    _build_find_job("`motifs find`: peaks of 130 bases", (70, 1300, 13_000), "@peaks_{}_130"),
    _build_find_job("`motifs find`: peaks of 700 bases", (23, 270, 2700), "@peaks_{}_700"),
    _build_motifs_job(
        "`motifs find`: intervals on a 23 Mb genome",
        (170, 1300, 13_000),
        "find @intervals_{} --genome @chromosomes_23000",
        "find_motifs('@intervals_{}', genome='@chromosomes_23000')",
    ),
    _build_scan_job("`motifs scan`: one motif over so many kb", (13, 23_000, 230_000), 1),
    _build_scan_job("`motifs scan`: 430 motifs over so many kb", (13, 1300, 13_000), 430),
    Job(
        "`motifs scan --counts`: 430 motifs in peaks",
        (70, 1300, 13_000),
        "motifs scan @known_motifs_430 @peaks_{}_130 --counts counts.tsv --threads=1",
        "count_sites('@known_motifs_430', '@peaks_{}_130', threads=1)",
    ),
    _build_motifs_job(
        "`motifs enrich`: peaks", (70, 730, 7300), "enrich @peaks_{}_130", "enrich_motifs('@peaks_{}_130')"
    ),
    _build_motifs_job(
        "`motifs enrich --groups`: peaks in 7 groups",
        (170, 1300, 13_000),
        "enrich @peaks_{}_130 --groups @peak_groups_{}",
        "enrich_groups('@peaks_{}_130', '@peak_groups_{}')",
    ),
    _build_motifs_job(
        "`motifs enrich --genes`: genes",
        (23, 170, 1700),
        "enrich --genes @gene_names_{} --gtf @gtf_7000 --genome @gtf_genome_7000 --known @known_motifs_130",
        "enrich_motifs(genes='@gene_names_{}', gtf='@gtf_7000', genome='@gtf_genome_7000', known='@known_motifs_130')",
    ),
    _build_motifs_job(
        "`motifs spacing`: peaks, with 430 partners",
        (170, 1300, 13_000),
        "spacing @peaks_{}_130 --primary HNF4A --secondary @known_motifs_430",
        "motif_spacing('@peaks_{}_130', 'HNF4A', '@known_motifs_430')",
    ),
    Job(
        "`motifs compare`: motifs",
        (1, 130, 1300),
        "motifs compare @known_motifs_{}",
        "compare_motifs('@known_motifs_{}')",
        (_build_library_peer("memelite", "memelite", "tomtom @pwms_{} @pwms_0"),),
    ),
    Job(
        "`motifs convert`: motifs",
        (1, 130, 1300),
        "motifs convert @known_motifs_{} --to jaspar",
        "write_motifs(bychance.load_motifs('@known_motifs_{}'), open('out.txt', 'w'), 'jaspar')",
    ),
    Job(
        "`motifs logo`: motifs",
        (1, 4, 43),
        "motifs logo @known_motifs_{} -o out.svg",
        "plot_logos('@known_motifs_{}').savefig('out.svg')",
    ),
    Job(
        "`dnds reference`: coding sequences",
        (130, 3700, 37_000),
        "dnds reference --cds @cds_{} -o out.ref",
        "build_reference('out.ref', cds='@cds_{}')",
    ),
    Job(
        "`dnds reference`: genes on a genome",
        (130, 1700, 17_000),
        "dnds reference --genome @gtf_genome_{} --gtf @gtf_{} -o out.ref",
        "build_reference('out.ref', genome='@gtf_genome_{}', gtf='@gtf_{}')",
    ),
    Job(
        "`dnds run`: mutations",
        (70, 13_000, 130_000),
        f"dnds run -i @calls_{{}} {_BINDER_FLAGS} {_OUTPUT_FLAGS}",
        "dnds('@calls_{}', '@binders_6', '@exome_reference', threads=1)",
    ),
    Job(
        "`dnds annotate`: calls",
        (130, 23_000, 230_000),
        "dnds annotate @vcf_{} --reference @genome_reference",
        "annotate_mutations('@vcf_{}', '@genome_reference')",
    ),
    Job(
        "`dnds hla2ip`: alleles in the table",
        (6, 50, 370),
        "dnds hla2ip -a A0101 A0102 A0103 --binders @binders_{}",
        "hla_regions(['A0101', 'A0102', 'A0103'], '@binders_{}')",
    ),
    Job(
        "`dnds cohort --hla`: patients",
        (5, 23, 230),
        "dnds cohort -i @calls_130_{} --hla @hla_types_{} --binders @binders_50 --reference @exome_reference "
        f"{_OUTPUT_FLAGS}",
        "dnds_cohort('@calls_130_{}', None, '@exome_reference', hla='@hla_types_{}', binders='@binders_50', threads=1)",
    ),
    Job(
        "`dnds cohort --within`: patients",
        (5, 23, 230),
        f"dnds cohort -i @calls_130_{{}} --within timing {_BINDER_FLAGS} {_OUTPUT_FLAGS}",
        "dnds_cohort('@calls_130_{}', '@binders_6', '@exome_reference', within='timing', threads=1)",
    ),
    Job(
        "`dnds genes`: patients",
        (5, 230, 2300),
        "dnds genes -i @calls_130_{} --reference @exome_reference -o out",
        "dnds_genes('@calls_130_{}', '@exome_reference')",
    ),
    Job(
        "`stats correct`: rows",
        _ROW_COUNTS,
        "stats correct @scores_{}",
        "stats.correct_table('@scores_{}')",
        (_build_library_peer("statsmodels", "statsmodels", "correct @scores_{}"),),
    ),
    Job(
        "`stats roc`: rows",
        _ROW_COUNTS,
        "stats roc @scores_{}",
        "stats.evaluate_table('@scores_{}')",
        (_build_library_peer("scikit-learn", "sklearn", "roc @scores_{}"),),
    ),
    Job(
        "`stats tail`: scores to fit",
        _ROW_COUNTS,
        "stats tail 62 --fit @scores_{}",
        "stats.fit_table('@scores_{}')",
        (_build_library_peer("SciPy", "scipy", "fit @scores_{}"),),
    ),
    Job(
        "`stats threshold`: a length",
        (37, 1700, 17_000),
        f"stats threshold --matrix BLOSUM62 -m {{}} -n {{}} --seed {_SEED_PREFIX}{{}}0",
        f"stats.alignment_null({{}}, {{}}, matrix='BLOSUM62', seed={_SEED_PREFIX}{{}}1)",
        warm_up_size=36,
    ),
    Job(
        "`stats karlin`: a PAM distance",
        (20, 70, 170),
        f"stats karlin --matrix PAM{{}} --seed {_SEED_PREFIX}0",
        f"stats.gapped_statistics(matrix='PAM{{}}', seed={_SEED_PREFIX}1)",
        warm_up_size=10,
    ),
    Job("`stats matches`: a length", (130, 7000, 70_000), "stats matches --length {}", "stats.matches(length={})"),
    Job(
        "`stats.kernel_density`: values",
        _ROW_COUNTS,
        None,
        "stats.kernel_density(numpy.random.default_rng(0).lognormal(size={})).tails(1)",
    ),
    Job("`demo`", (1,), "demo -o tour --threads=1", None),
]
