import pytest
from genes import SyntheticDataset

import bychance


@pytest.fixture(scope="session")
def dataset():
    return SyntheticDataset()


@pytest.fixture(scope="session")
def dataset_directory(dataset, tmp_path_factory):
    """A directory, with a space in its name, that contains the dataset's input files and its reference, `ref`."""
    directory = tmp_path_factory.mktemp("synthetic dataset")
    text_by_filename = {
        "genome.fa": dataset.fasta,
        "genes.gtf": dataset.gtf,
        "cds.fa": dataset.cds,
        "on.bed": dataset.bed,
    }
    for filename, text in text_by_filename.items():
        (directory / filename).write_text(text)
    bychance.build_reference(directory / "ref", genome=directory / "genome.fa", gtf=directory / "genes.gtf")
    return directory


@pytest.fixture
def run_dnds(dataset, dataset_directory):
    """`bychance.dnds`, by default with the dataset's regions and reference and without the randomised null."""

    def run_with_defaults(mutations, regions=dataset.bed, reference=dataset_directory / "ref", samples=0, **options):
        return bychance.dnds(mutations, regions, reference, samples=samples, **options)

    return run_with_defaults
