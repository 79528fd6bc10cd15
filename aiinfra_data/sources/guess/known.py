"""Finds the shipped layouts whose markers are in a source."""

import fnmatch
import re

import numpy as np

from aiinfra_data.sources.description.shipped import ShippedLayout, layouts
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.names import with_parents
from aiinfra_data.sources.survey.names import firsts_of_groups

_MOST_NAMES = 20_000


def marked_layouts(listing: Listing) -> list[ShippedLayout]:
    """Looks at all folders and at the first files of each. The layout with the most markers comes first."""
    files = listing.files.names.take(firsts_of_groups(listing, np.arange(len(listing)), _MOST_NAMES)).texts()
    names = [f"/{name.lower()}" for name in (*with_parents(group.folder for group in listing.groups), *files)]
    all_names = "\n".join(names)

    def is_there(marker: str) -> bool:
        if not all(text in all_names for text in re.split(r"\*|\?|\[.*?\]", marker.lower())):
            return False
        return bool(fnmatch.filter(names, f"*/{marker.lower()}"))

    marked = [layout for layout in layouts() if all(map(is_there, layout.markers))]
    return sorted(marked, key=lambda layout: -len(layout.markers))
