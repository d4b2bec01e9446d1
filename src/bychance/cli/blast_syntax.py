"""Detect the commands and flags of BLAST, DIAMOND and similar tools, and suggest the bychance equivalents."""

from collections.abc import Mapping, Sequence

from bychance.errors import InputError

_SEARCH_USAGE = "bychance search QUERIES DATABASE"
_HOMOLOGY_COMMANDS = ("search", "align", "index")
# In both tables, a key is a space-separated list of names that share one suggestion.
_SUGGESTIONS_BY_COMMAND = {
    "blastp blastn blastx tblastn phmmer easy-search": f"run `{_SEARCH_USAGE}`; it detects the sequence type",
    "psiblast jackhmmer": f"run `{_SEARCH_USAGE} --iterations 3`",
    "makedb makeblastdb createdb": "indexing is optional; the equivalent is `bychance index DB -o DB.idx`",
}
_SUGGESTIONS_BY_FLAG = {
    "-query --query -q -db --db -d -subject": f"pass the files as positional arguments: `{_SEARCH_USAGE}`",
    "-out --out": "use -o",
    "-evalue -e": "use --evalue",
    "-outfmt -f": 'use --outfmt, with the columns in quotes: --outfmt "6 qseqid sseqid evalue"',
    "-num_threads -p": "use --threads",
    "-max_target_seqs --max-target-seqs -k -num_alignments -num_descriptions --top": "use --max-hits",
    "-max_hsps": "use --max-hsps",
    "-perc_identity --id": "use --min-identity",
    "-qcov_hsp_perc --query-cover": "use --min-coverage",
    "-matrix": "use --matrix",
    "-gapopen --gapopen": "use --gap-open",
    "-gapextend --gapextend": "use --gap-extend",
    "-reward": "use --match",
    "-penalty": "use --mismatch",
    "-strand": "use --strand",
    "-seg -dust -soft_masking --masking": "masking is enabled unless you specify --no-mask",
    "-comp_based_stats --comp-based-stats": "E-values are always adjusted for composition",
    "-num_iterations": "use --iterations",
    "-inclusion_ethresh": "use --inclusion",
    "-query_gencode -db_gencode --query-gencode": "use --genetic-code",
    "-dbsize --dbsize": "use --db-size, which counts sequences and not residues",
    "-F --frameshift --long-reads": "a translated search always aligns across frameshifts",
    "-task -word_size --fast --sensitive --mid-sensitive --more-sensitive --very-sensitive --ultra-sensitive": (
        "use --mode fast for a seeded search; the default, --mode exact, scores every pair"
    ),
    "-b --block-size -c --index-chunks --tmpdir": "omit it; the database is read in chunks, with no temporary files",
}


def _find_suggestion(name: str, suggestions: Mapping[str, str]) -> str | None:
    """Return the value in `suggestions` whose space-separated key includes `name`, or None."""
    for names, suggestion in suggestions.items():
        if name in names.split():
            return suggestion
    return None


def reject_blast_syntax(arguments: Sequence[str]) -> None:
    """Raise `InputError` with the bychance equivalent if `arguments` use another search tool's command or flags."""
    if not arguments:
        return
    command, *command_arguments = arguments
    if suggestion := _find_suggestion(command, _SUGGESTIONS_BY_COMMAND):
        raise InputError(f"{command} is another tool's command; {suggestion}")
    if command not in _HOMOLOGY_COMMANDS:
        return
    flag_suggestions = []
    for argument in command_arguments:
        flag, _, _ = argument.partition("=")
        if suggestion := _find_suggestion(flag, _SUGGESTIONS_BY_FLAG):
            flag_suggestions.append(f"{flag}: {suggestion}")
    if flag_suggestions:
        raise InputError(f"BLAST and DIAMOND flags are not supported. {'. '.join(flag_suggestions)}")
