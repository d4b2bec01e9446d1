"""Detection of purification tags, which unrelated proteins share because of a common expression vector."""

import re

import numpy as np

from bychance.arrays import BoolArray
from bychance.sequences.alphabet import PROTEIN
from bychance.sequences.sequence_set import SequenceSet

# Regular expressions for each tag's optional prefix, required core and optional suffix.
_TAG_PARTS = {
    "thrombin site": ("SSG", "LVPRGS", "HM?"),
    "TEV site": ("SSGVDLGT|SSGR|DYDIPTT", "ENLYFQ", "SNA|GAM|[GS]M?"),
    "3C site": ("SSG", "LEVLFQ", "GP(?:LGS)?"),
    "FLAG": ("DYKDHDGDYKDHDI", "DYKDDDDK", ""),
    "Xpress": ("", "DLYDDDDK", ""),
    "HA": ("", "YPYDVPDYA", ""),
    "Myc": ("", "EQKLISEEDL", "NSAVD"),
    "Strep II": ("SA", "WSHPQFEK", ""),
    "T7": ("M", "ASMTGGQQMG", "RGS"),
    "S": ("", "KETAAAKFERQHMDS", ""),
    "V5": ("", "GKPIPNPLLGLDST", "RTG"),
    "Avi": ("", "GLNDIFEAQKIEWHE", ""),
}
# The residues that flank a His tag vary between vectors, so the few between the tag and a terminus also match.
_HISTIDINE_TAG_PATTERN = r"(?:^.{0,10}?|MGSS|LE)?H{5,}(?:.{0,5}$|SSG(?!VDLGT|RENL))?"
_OTHER_TAG_PATTERNS = [f"(?:{prefix})?{core}(?:{suffix})?" for prefix, core, suffix in _TAG_PARTS.values()]
_TAG_PATTERN = re.compile("|".join([_HISTIDINE_TAG_PATTERN, *_OTHER_TAG_PATTERNS]))
_TAG_CORES = ("HHHHH", *(core for _, core, _ in _TAG_PARTS.values()))


def find_purification_tags(proteins: SequenceSet) -> BoolArray:
    """Return a mask over `proteins.codes` of the residues that belong to a common tag or protease cleavage site."""
    is_tag = np.zeros(len(proteins.codes), np.bool_)
    text = PROTEIN.decode(proteins.codes)
    # Searching for the literal cores first is ten times faster than the regular expression.
    core_starts = [match.start() for core in _TAG_CORES if core in text for match in re.finditer(core, text)]
    for protein_index in np.unique(np.searchsorted(proteins.offsets, core_starts, "right") - 1):
        start, end = proteins.offsets[protein_index : protein_index + 2]
        for match in _TAG_PATTERN.finditer(text[start:end]):
            is_tag[start + match.start() : start + match.end()] = True
    return is_tag
