"""Reads a cohort's inputs, and assigns calls, groups and regions to its patients."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import polars as pl

from bychance.api.common.table_inputs import TableInput, is_path, open_table
from bychance.api.selection.calls import (
    expand_mutation_inputs,
    fill_missing_sample_names,
    load_protein_regions,
    rename_samples,
)
from bychance.api.selection.hla import add_default_peptides, load_binders, read_hla_typing
from bychance.errors import InputError, format_count, format_truncated_list, require
from bychance.formats.hla import find_alleles_without_binders, get_presenting_molecules, is_expressed
from bychance.formats.hla_types import UNNAMED_PATIENT
from bychance.formats.mutations import (
    derive_sample_name,
    find_mutations_header,
    is_vcf,
    list_input_files,
    read_mutations,
)
from bychance.formats.sample_sheets import (
    SampleSheetRow,
    derive_patient_id,
    derive_patient_key,
    normalize_name,
    read_name_mapping,
    read_sample_sheet,
)
from bychance.formats.tables import Table, drop_invalid_rows, raise_on_invalid_row
from bychance.progress import track_stage
from bychance.selection.cohort.analysis import Patient
from bychance.selection.cohort.class_contrasts import assign_mutation_classes
from bychance.selection.cohort.tables import ALL_PATIENTS_GROUP
from bychance.selection.options import CohortOptions
from bychance.selection.reference.region_matching import ProteinRegions, RegionMatcher, RegionSet
from bychance.sequences.mutations import cast_strings_to_categorical, is_candidate_substitution

_MAX_GROUPS = 40
_MAX_LISTED_ALLELES = 12
_TYPING_FILENAME_PATTERN = r"(?i)^[^.].*(result\.tsv|hla\.txt|final\.result\.txt|\.genotype\.json)$|^result\.tsv$"
"""Matches the output files of OptiType, Polysolver, HLA-HD and arcasHLA."""


def _convert_mapping_to_frame(table_input: TableInput, column: str) -> TableInput:
    """Convert a mapping to a table with its keys in `sample` and its values in `column`; return other input as it is.

    A value that is a collection is joined with commas.
    """
    if not isinstance(table_input, Mapping):
        return table_input
    samples = [str(sample) for sample in table_input]
    values = [
        ",".join(value) if isinstance(value, list | tuple | set) else str(value) for value in table_input.values()
    ]
    return pl.DataFrame({"sample": samples, column: values}).cast(pl.String)


def _open_metadata_table(table_input: TableInput, role: str, column: str) -> Table:
    """Open a table or mapping that gives each sample a value in `column`. `role` names it in error messages."""
    return open_table(_convert_mapping_to_frame(table_input, column), role)


def _read_mutation_file(path: Path, tumour_sample: str | None, label_column: str | None) -> pl.DataFrame:
    """Read the calls in `path`. With a `label_column` (--within), all samples in the file belong to one patient."""
    table = open_table(path, "mutations")
    header = find_mutations_header(table, tumour_sample, is_single_patient=bool(label_column))
    return read_mutations(table, header, label_column)


def _drop_calls_without_sample(calls: pl.DataFrame, source: str) -> pl.DataFrame:
    """Drop the `calls` whose sample is null, but raise `InputError` if one of them could have been counted."""
    lacks_sample = pl.col("sample").is_null()
    raise_on_invalid_row(
        calls,
        lacks_sample & is_candidate_substitution(),
        source,
        "the sample name is missing; fill it in or remove the row",
    )
    return drop_invalid_rows(calls, lacks_sample, source, "without a sample or a usable substitution")


def _split_regions_by_allele(regions: ProteinRegions, alleles: pl.Series) -> dict[str, ProteinRegions]:
    """Split `regions` into one slice per allele. `alleles` has the allele of each region, and is sorted."""
    runs = alleles.rle().struct.unnest()
    regions_by_allele = {}
    start = 0
    for region_count, allele in runs.select("len", "value").rows():
        regions_by_allele[allele] = regions.select_rows(slice(start, start + region_count))
        start += region_count
    return regions_by_allele


@dataclass
class CohortBuilder:
    """Collects each patient's calls, group and regions from a cohort's inputs. Call `read_calls` first.

    Patients and samples are identified by the `derive_patient_key` of their names, so spellings may differ by input.
    """

    matcher: RegionMatcher
    options: CohortOptions
    patient_names: dict[str, str] = field(default_factory=dict)
    """The display name for each patient key."""
    patient_by_sample: dict[str, str] = field(default_factory=dict)
    """The patient key for each sample key."""
    group_by_patient: dict[str, str] = field(default_factory=dict)
    regions_by_patient: dict[str, list[ProteinRegions]] = field(default_factory=dict)
    alleles_without_binders: Counter[str] = field(default_factory=Counter)
    """The number of patients who have each such allele."""
    warnings: list[str] = field(default_factory=list)
    files: dict[str, list[TableInput]] = field(default_factory=dict)
    """The files that were read, by role, after directories and sample sheets have been expanded."""

    def _register_patient(self, name: str) -> str:
        """Add the patient called `name` if new, and return the display name, which is the first spelling seen."""
        return self.patient_names.setdefault(derive_patient_key(name), derive_patient_id(name))

    def _resolve_patient_key(self, key: str) -> str:
        """Return the patient key for `key`, since a metadata table may name either a patient or one of the samples."""
        if key in self.patient_names:
            return key
        return self.patient_by_sample.get(key, key)

    def _format_patient_names(self) -> str:
        return format_truncated_list(self.patient_names.values())

    def _read_sample_sheet_calls(self, sheet: list[SampleSheetRow]) -> list[pl.DataFrame]:
        """Return the calls of each row of a sample sheet, and register each row's patient, group and regions."""
        # A file that several rows name is read once.
        read_file = cache(_read_mutation_file)
        load_regions = cache(lambda path: load_protein_regions(path, self.matcher))
        self.files["mutations"] += [row.mutations_path for row in sheet]
        region_files: list[TableInput] = [row.regions_path for row in sheet if row.regions_path]
        if region_files:
            self.files["regions"] = region_files

        sample_calls = []
        for row in sheet:
            calls = read_file(row.mutations_path, row.tumour_sample or self.options.tumour_sample, self.options.within)
            if calls["sample"].n_unique() > 1:
                calls = calls.filter(pl.col("sample").cast(pl.String).str.to_lowercase() == row.sample.lower())
                require(
                    len(calls),
                    f"{row.mutations_path}: contains several samples, and none has the sample sheet's name "
                    f"{row.sample!r}",
                )
            if row.label:
                calls = calls.with_columns(label=pl.lit(row.label))
            patient_name = self._register_patient(row.patient)
            sample_calls.append(calls.with_columns(sample=pl.lit(row.sample), patient=pl.lit(patient_name)))

            patient_key = derive_patient_key(row.patient)
            self.patient_by_sample[derive_patient_key(row.sample)] = patient_key
            if row.group:
                previous_group = self.group_by_patient.setdefault(patient_key, row.group)
                require(
                    previous_group.lower() == row.group.lower(),
                    f"patient {row.patient} has two groups in the sample sheet, {previous_group} and {row.group}; "
                    "expected one",
                )
            if row.regions_path:
                self.regions_by_patient.setdefault(patient_key, []).append(load_regions(row.regions_path))
        return [cast_strings_to_categorical(calls) for calls in sample_calls]

    def _read_table_calls(
        self, table: Table, patient_overrides: Mapping[str, str], is_only_input: bool, has_patient_table: bool
    ) -> tuple[pl.DataFrame, list[str]]:
        """Read the calls in one VCF, MAF or table, add their `patient` column, and register those patients.

        `patient_overrides` maps normalised sample names to patients; any other sample is its own patient. Also return
        the names that were looked up in it: the samples, or the file's name if the file is one patient.
        """
        label_column = self.options.within
        header = find_mutations_header(table, self.options.tumour_sample, is_single_patient=bool(label_column))
        calls = read_mutations(table, header, label_column)
        if calls["sample"].count():
            calls = _drop_calls_without_sample(calls, table.source)
        elif is_only_input and len(calls) and not is_vcf(header):
            raise InputError(
                f"{table.source}: has no column of samples, which is required to distinguish patients; name that "
                "column 'sample', or for one patient use `dnds run`"
            )
        calls = fill_missing_sample_names(calls, table.source)
        samples = calls["sample"].unique(maintain_order=True).to_list() or [derive_sample_name(table.source)]

        # Among several VCFs each file is a patient, since all of them may have a sample with the same name, such as R1.
        is_one_patient = is_vcf(header) and (not is_only_input or (label_column and not has_patient_table))
        file_sample_name = derive_sample_name(table.source) if is_one_patient else None
        patient_name_by_sample = {}
        for sample in samples:
            lookup_name = file_sample_name or sample
            patient_name = self._register_patient(patient_overrides.get(normalize_name(lookup_name), lookup_name))
            patient_name_by_sample[sample] = patient_name
            self.patient_by_sample[derive_patient_key(sample)] = derive_patient_key(patient_name)
        calls = calls.with_columns(patient=rename_samples(calls["sample"], patient_name_by_sample))
        return calls, [file_sample_name] if file_sample_name else samples

    def _check_patient_table(self, source: str, patient_overrides: Mapping[str, str], samples: list[str]) -> None:
        """Warn about the `samples` that the --patients table `source` omits; raise `InputError` if it omits all."""
        unlisted_samples = [sample for sample in samples if normalize_name(sample) not in patient_overrides]
        require(
            len(unlisted_samples) < len(samples),
            f"{source}: contains none of the samples in the mutations ({format_truncated_list(samples)})",
        )
        if unlisted_samples:
            subject = format_count(len(unlisted_samples), "sample is", "samples are")
            self.warnings.append(
                f"{subject} not in --patients; each is treated as a separate patient "
                f"({format_truncated_list(unlisted_samples)})"
            )

    def read_calls(self, mutations: TableInput, patients: TableInput | None) -> pl.DataFrame:
        """Read the calls in `mutations` (files, a directory or a sample sheet), and add their `patient` column.

        `patients` assigns samples to patients. With `options.within`, the `label` column has each call's class.
        """
        patient_table = None if patients is None else _open_metadata_table(patients, "patients", "patient")
        patient_overrides = read_name_mapping(patient_table, "patient") if patient_table else {}
        label_column = self.options.within
        mutation_inputs = expand_mutation_inputs(mutations)
        self.files["mutations"] = list(mutation_inputs)
        call_tables = []
        all_samples = []
        for mutation_input in mutation_inputs:
            table = open_table(mutation_input, "mutations")
            base_directory = Path(mutation_input).parent if is_path(mutation_input) else Path()
            sheet = read_sample_sheet(table, base_directory, label_column)
            if sheet:
                sheet = [
                    row._replace(patient=patient_overrides.get(normalize_name(row.sample), row.patient))
                    for row in sheet
                ]
                call_tables += self._read_sample_sheet_calls(sheet)
                all_samples += [row.sample for row in sheet]
            else:
                calls, samples = self._read_table_calls(
                    table,
                    patient_overrides,
                    is_only_input=len(mutation_inputs) == 1,
                    has_patient_table=patient_table is not None,
                )
                call_tables.append(calls)
                all_samples += samples
        if patient_table:
            self._check_patient_table(patient_table.source, patient_overrides, all_samples)

        calls = pl.concat(call_tables)
        if not label_column:
            return calls
        if label_column.lower() == "sample":
            calls = calls.with_columns(label="sample")
        return assign_mutation_classes(calls, label_column, self.options.threshold)

    def read_groups(self, groups: TableInput) -> None:
        """Read each patient's group from `groups`, which names patients or samples, replacing the sample sheet's."""
        table = _open_metadata_table(groups, "groups", "group")
        self.group_by_patient = {}
        for name, group in read_name_mapping(table, "group").items():
            patient_key = self._resolve_patient_key(name)
            previous_group = self.group_by_patient.setdefault(patient_key, group)
            patient_name = self.patient_names.get(patient_key, name)
            require(
                normalize_name(previous_group) == normalize_name(group),
                f"{table.source}: patient {patient_name} has two groups, {previous_group} and {group}; expected one",
            )
        require(
            self.group_by_patient.keys() & self.patient_names.keys(),
            f"{table.source}: contains none of the patients in the mutations ({self._format_patient_names()})",
        )

    def read_regions(self, regions: TableInput) -> None:
        """Read the patients' regions from one file for all, or from a directory or mapping with one per patient."""
        named_inputs: Iterable[tuple[str, TableInput]]
        if is_path(regions) and Path(regions).is_dir():
            named_inputs = [(derive_sample_name(path), path) for path in list_input_files(regions, "bed")]
        elif isinstance(regions, Mapping):
            named_inputs = regions.items()
        else:
            shared_regions = load_protein_regions(regions, self.matcher)
            self.regions_by_patient = {patient_key: [shared_regions] for patient_key in self.patient_names}
            return

        keyed_inputs = [(derive_patient_key(name), region_input) for name, region_input in named_inputs]
        patient_inputs = [(key, region_input) for key, region_input in keyed_inputs if key in self.patient_names]
        self.files["regions"] = [region_input for _, region_input in patient_inputs]
        with track_stage("Reading regions", len(patient_inputs)) as progress:
            for patient_key, region_input in patient_inputs:
                patient_regions = load_protein_regions(region_input, self.matcher)
                self.regions_by_patient.setdefault(patient_key, []).append(patient_regions)
                progress.completed_count += 1

    def _infer_patient_from_path(self, path: Path) -> str | None:
        """Return the key of the patient after whom (or whose sample) `path` is named, or None.

        The prefixes of the filename that end before "-", "_" or "." are tried, longest first, and then the names of
        its directories, innermost first.
        """
        filename = normalize_name(path.name)
        prefixes = [filename[: separator.start()] for separator in re.finditer(r"[-_.]", filename)]
        for name in (*reversed(prefixes), *reversed(path.parent.parts)):
            patient_key = self._resolve_patient_key(derive_patient_key(name))
            if patient_key in self.patient_names:
                return patient_key
        return None

    def _infer_typing_patient(self, typing_input: TableInput, directory: Path | None, input_count: int) -> str | None:
        """Return the key of the patient to whom an HLA typing without a patient name belongs, or None.

        The patient is inferred from the path below `directory`, or from the filename if that is None. Failing that, a
        single typing (`input_count` is 1) belongs to a single patient.
        """
        if is_path(typing_input):
            path = Path(typing_input)
            patient_key = self._infer_patient_from_path(path.relative_to(directory or path.parent))
            if patient_key:
                return patient_key
        if input_count == 1 and len(self.patient_names) == 1:
            return next(iter(self.patient_names))
        return None

    def _read_alleles_by_patient(self, hla: TableInput) -> dict[str, set[str]]:
        """Return the HLA alleles by patient key, from a table, a mapping, or a directory of typing tools' outputs."""
        directory = Path(hla) if is_path(hla) and Path(hla).is_dir() else None
        typing_inputs: list[TableInput]
        if directory:
            paths = sorted(directory.rglob("*"))
            typing_inputs = [path for path in paths if re.search(_TYPING_FILENAME_PATTERN, path.name)]
            require(typing_inputs, f"{hla}: contains no output file of OptiType, Polysolver, HLA-HD or arcasHLA")
            self.files["hla"] = typing_inputs
        else:
            typing_inputs = [_convert_mapping_to_frame(hla, "alleles")]

        alleles_by_patient: dict[str, set[str]] = {}
        for typing_input in typing_inputs:
            for name, alleles in read_hla_typing(typing_input).items():
                if name == UNNAMED_PATIENT:
                    patient_key = self._infer_typing_patient(typing_input, directory, len(typing_inputs))
                else:
                    patient_key = self._resolve_patient_key(name)
                if patient_key in self.patient_names:
                    alleles_by_patient.setdefault(patient_key, set()).update(alleles)
        source = hla if is_path(hla) else "hla"
        require(
            alleles_by_patient,
            f"{source}: contains none of the patients in the mutations ({self._format_patient_names()}); specify a "
            "table with their names, or a directory of HLA typing files that are named after them",
        )
        return alleles_by_patient

    def read_hla_regions(self, hla: TableInput, binders: TableInput | None) -> None:
        """Set each patient's regions to the peptides that their alleles in `hla` bind, according to `binders`.

        If `binders` is None, SOPRANO's table is used. Null alleles and alleles without binders add to `warnings`.
        """
        alleles_by_patient = self._read_alleles_by_patient(hla)
        reference = self.matcher.reference
        molecules = set.union(*map(get_presenting_molecules, alleles_by_patient.values()))
        binder_rows, source = load_binders(binders, molecules, reference, self.options)
        if binders is None:
            binder_rows = add_default_peptides(binder_rows, reference)
        binder_rows = binder_rows.sort("allele", maintain_order=True)
        regions, matched_rows = self.matcher.match_regions(binder_rows, source)
        regions_by_allele = _split_regions_by_allele(regions, binder_rows["allele"].gather(matched_rows))

        for patient_key, alleles in alleles_by_patient.items():
            binding_alleles = sorted(get_presenting_molecules(alleles) & regions_by_allele.keys())
            self.regions_by_patient[patient_key] = [regions_by_allele[allele] for allele in binding_alleles]
            missing_alleles = find_alleles_without_binders(alleles, regions_by_allele)
            self.alleles_without_binders.update(filter(is_expressed, missing_alleles))

        all_alleles = set.union(*alleles_by_patient.values())
        null_alleles = sorted(allele for allele in all_alleles if not is_expressed(allele))
        if null_alleles:
            self.warnings.append(f"null alleles present no peptides ({format_truncated_list(null_alleles)})")
        patient_counts = self.alleles_without_binders
        if patient_counts:
            most_frequent_first = sorted(patient_counts, key=lambda allele: (-patient_counts[allele], allele))
            alleles_text = format_truncated_list(most_frequent_first, _MAX_LISTED_ALLELES)
            self.warnings.append(f"{source}: contains no binders for {alleles_text}")

    def _normalize_groups(self, patient_keys: Collection[str]) -> dict[str, str]:
        """Return the group of each of `patient_keys` that has one, in the first spelling seen, ignoring case.

        Raise `InputError` if a group has the reserved name, or if there are more than `_MAX_GROUPS`.
        """
        spellings: dict[str, str] = {}
        groups = {}
        for patient_key, group in self.group_by_patient.items():
            if patient_key in patient_keys:
                groups[patient_key] = spellings.setdefault(group.lower(), group)
        require(
            ALL_PATIENTS_GROUP not in spellings,
            f"the group name {ALL_PATIENTS_GROUP!r} is reserved for the whole cohort; rename that group",
        )
        require(
            len(spellings) <= _MAX_GROUPS,
            f"the patients are in {len(spellings)} groups; expected at most {_MAX_GROUPS}",
        )
        return groups

    def build_patients(self) -> list[Patient]:
        """Return the patients who have regions, sorted by key, and add warnings for those without regions or group."""
        region_sets: dict[str, RegionSet] = {
            patient_key: region_set
            for patient_key, region_set in self.regions_by_patient.items()
            if any(len(regions.start) for regions in region_set)
        }
        require(
            region_sets,
            f"no patient has regions ({self._format_patient_names()}); check that patient names match in all inputs",
        )
        names_without_regions = [name for key, name in self.patient_names.items() if key not in region_sets]
        if names_without_regions:
            count_text = format_count(len(names_without_regions), "patient")
            self.warnings.append(
                f"excluded {count_text} with no regions ({format_truncated_list(names_without_regions)})"
            )
        ungrouped_names = [self.patient_names[key] for key in region_sets if key not in self.group_by_patient]
        if self.group_by_patient and ungrouped_names:
            subject = format_count(len(ungrouped_names), "patient has", "patients have")
            self.warnings.append(
                f"{subject} no group, and will be included only in {ALL_PATIENTS_GROUP!r} "
                f"({format_truncated_list(ungrouped_names)})"
            )
        groups = self._normalize_groups(region_sets)
        return [Patient(self.patient_names[key], groups.get(key), region_sets[key]) for key in sorted(region_sets)]
