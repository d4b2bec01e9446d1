"""Reading the queries of a search: sequences, multiple alignments or HMMER3 profiles."""

import io
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from bychance.api.common.sequence_inputs import SequenceInput, collect_records, open_records, reject_index_file
from bychance.api.search.database import list_empty_record_names
from bychance.errors import InputError, format_count, format_truncated_list, require, warn
from bychance.formats.hmmer import HmmerProfile, parse_hmmer
from bychance.formats.input_files import REPLACEMENT_CHARACTER, SAVE_AS_UTF8_HINT, is_readable_path, open_text
from bychance.formats.profiles import (
    FastaEntry,
    TextAlignment,
    parse_fasta_alignments,
    parse_fasta_entries,
    parse_stockholm,
)
from bychance.formats.sequences import RecordBatch
from bychance.homology.model.query_set import QuerySet
from bychance.homology.profiles.emissions import build_alignment_queries
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.sequences.alignment import MultipleAlignment
from bychance.sequences.alphabet import Alphabet
from bychance.sequences.sequence_set import get_sequence_name

MAX_QUERY_LENGTH = 1_000_000
MAX_QUERY_CHARACTERS = 400_000_000
PROFILE_COLUMN_TYPES = {
    "accession": pl.String,
    "gathering_threshold": pl.Float64,
    "trusted_cutoff": pl.Float64,
    "noise_cutoff": pl.Float64,
}
"""The attributes of `HmmerProfile` that the table of queries has for HMMs."""
_ARGUMENT_NAME = "query"
_PROFILE_HEADER = re.compile(
    r"(?im)^[ \t]*(?:(?P<stockholm>#[ \t]*STOCKHOLM[ \t]*(?:\d|\r?$))|(?P<hmmer>HMMER[23][/.]))"
)
_FASTA_HEADER = re.compile(r"(?m)^[ \t]*[>@]")
_MAX_PREAMBLE_LENGTH = 10_000


def _detect_profile_format(text: str) -> str | None:
    """Return `stockholm` or `hmmer` if the first line of that format precedes any FASTA or FASTQ record in `text`."""
    preamble = _FASTA_HEADER.split(text[:_MAX_PREAMBLE_LENGTH], maxsplit=1)[0]
    header = _PROFILE_HEADER.search(preamble)
    return header.lastgroup if header else None


def _read_query_text(queries: SequenceInput) -> tuple[str, str] | None:
    """Return the text of `queries` and its name for messages, if it is a file, a stream or the content of a file."""
    if is_readable_path(queries):
        reject_index_file(queries)
        with open_text(queries) as handle:
            text = handle.read(MAX_QUERY_CHARACTERS + 1)
        require(
            len(text) <= MAX_QUERY_CHARACTERS,
            f"{queries}: exceeds the limit of {MAX_QUERY_CHARACTERS:,} characters for queries; split it, or swap the "
            "inputs",
        )
        return text, os.fspath(queries)
    if hasattr(queries, "read"):
        return queries.read(), _ARGUMENT_NAME
    if isinstance(queries, str) and "\n" in queries and queries.lstrip().upper().startswith(("#", ">", "HMMER")):
        return queries, _ARGUMENT_NAME
    return None


def _require_valid_names(titles: Iterable[str], source: str) -> None:
    for name in map(get_sequence_name, titles):
        require(
            REPLACEMENT_CHARACTER not in name, f"{source}: the name {name!r} is not valid UTF-8; {SAVE_AS_UTF8_HINT}"
        )


@dataclass(frozen=True)
class RawQueries:
    """Queries whose alphabet is not yet known. At most one of `alignments` and `profiles` is non-empty."""

    records: RecordBatch
    """The query sequences, the consensus sequences of `profiles`, or rows of `alignments` that show their alphabet."""
    alignments: list[TextAlignment] = field(default_factory=list)
    profiles: list[HmmerProfile] = field(default_factory=list)

    @classmethod
    def read(cls, queries: SequenceInput, is_alignment: bool | None) -> Self:
        """Read `queries` in any format. `is_alignment` says whether FASTA records are aligned; None detects that."""
        named_text = _read_query_text(queries)
        if named_text is None:
            records, source = open_records(queries, _ARGUMENT_NAME)
            return cls._from_fasta_entries([FastaEntry(list(records))], source, is_alignment)
        text, source = named_text
        profile_format = _detect_profile_format(text)
        if profile_format is None:
            return cls._from_fasta_entries(parse_fasta_entries(text, source), source, is_alignment)
        lines = io.StringIO(text, newline=None)
        if profile_format == "hmmer":
            profiles = list(parse_hmmer(lines, source))
            titles = [profile.title for profile in profiles]
            _require_valid_names(titles, source)
            return cls(RecordBatch(source, titles, [profile.consensus for profile in profiles]), profiles=profiles)
        alignments = list(parse_stockholm(lines, source))
        for alignment in alignments:
            _require_valid_names([alignment.title, *alignment.names], source)
        return cls(alignments[0].to_ungapped_batch(), alignments)

    @classmethod
    def _from_fasta_entries(cls, entries: list[FastaEntry], source: str, is_alignment: bool | None) -> Self:
        records = [record for entry in entries for record in entry.records]
        if not records:
            return cls(RecordBatch(source, [], []))
        alignments = parse_fasta_alignments(entries, source, is_alignment)
        batch = collect_records(records, source)
        if alignments:
            if is_alignment is None:
                alignment_count = "one alignment" if len(alignments) == 1 else f"{len(alignments):,} alignments"
                warn(
                    f"{source}: its {len(records)} records are read as {alignment_count}; --no-profile searches with "
                    "each record"
                )
            return cls(alignments[0].to_ungapped_batch(), alignments)
        empty_names = list_empty_record_names(batch)
        if empty_names:
            subject = format_count(len(empty_names), "query has", "queries have")
            warn(f"{source}: {subject} no residues ({format_truncated_list(empty_names)})")
        return cls(batch)

    def encode(self, alphabet: Alphabet, scoring: ScoringModel) -> tuple[QuerySet, list[MultipleAlignment]]:
        """Return the queries in `alphabet`, and the alignments that they were built from, if any."""
        is_translated = alphabet is not scoring.alphabet
        require(
            not (is_translated and (self.alignments or self.profiles)),
            f"{self.records.source}: a DNA profile cannot be translated; search DNA with it, or use its sequences",
        )
        alignments = [alignment.encode(alphabet) for alignment in self.alignments]
        if alignments:
            queries = build_alignment_queries(scoring, alignments)
        elif self.profiles:
            queries = self._encode_profiles(alphabet)
        else:
            queries = QuerySet(self.records.pack(alphabet))
        lengths = queries.sequences.lengths
        if not is_translated and lengths.max(initial=0) > MAX_QUERY_LENGTH:
            name = get_sequence_name(queries.sequences.titles[int(lengths.argmax())])
            raise InputError(
                f"{self.records.source}, record {name}: {lengths.max():,} residues exceeds the limit of "
                f"{MAX_QUERY_LENGTH:,} for a query; if the other input is shorter, swap the two"
            )
        return queries, alignments

    def _encode_profiles(self, alphabet: Alphabet) -> QuerySet:
        for profile_index, profile in enumerate(self.profiles):
            require(
                profile.alphabet is alphabet,
                f"{self.records.format_location(profile_index)}: is a {profile.alphabet.label} profile, but the "
                f"queries are read as {alphabet.label}; search DNA and proteins in separate runs, or set --alphabet",
            )
        emissions = np.concatenate([profile.emissions for profile in self.profiles])
        transitions = np.concatenate([profile.transitions for profile in self.profiles])
        return QuerySet(self.records.pack(alphabet), emissions, transitions, is_hmm=True)

    def build_profile_columns(self) -> pl.DataFrame:
        """Return `PROFILE_COLUMN_TYPES` for each HMM, or a table without columns if the queries are not HMMs."""
        if not self.profiles:
            return pl.DataFrame()
        columns = {name: [getattr(profile, name) for profile in self.profiles] for name in PROFILE_COLUMN_TYPES}
        return pl.DataFrame(columns, PROFILE_COLUMN_TYPES)
