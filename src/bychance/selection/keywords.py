"""`TypedDict`s for `**options`, generated from `options.py` by `python -m tools.keywords`."""

from typing import Literal, TypedDict

from bychance.inference.keywords import DensityKeywords


class CallKeywords(TypedDict, total=False):
    all_calls: bool
    tumour_sample: str | None


class CountKeywords(CallKeywords, total=False):
    model: Literal["192", "7", "ssb192", "ssb7"]
    keep_drivers: bool
    count_recurrent: bool
    max_mutations: int | None
    force: bool
    level: float
    seed: int
    threads: int | None


class BinderKeywords(TypedDict, total=False):
    max_rank: float


class DndsKeywords(DensityKeywords, BinderKeywords, CountKeywords, total=False):
    samples: int
    whole_genome: bool


class CohortKeywords(BinderKeywords, CountKeywords, total=False):
    resamples: int
    within: str | None
    threshold: float | None


class GenesKeywords(CallKeywords, total=False):
    max_coding: int
    max_per_gene: int | None
    force: bool
    level: float
    seed: int
    threads: int | None
