"""What a pool makes of the labels that it holds."""

from herbx_cloud.labelling.pool.freezing import draft
from herbx_cloud.labelling.pool.listing import list_specimens


def learned(pool):
    """Each specimen's class in the next training."""
    return {each.specimen: each.label for each in draft(pool).snapshot.examples}


def states(pool):
    """Each specimen's class, or why it has none."""
    return [row.label or row.state for row in list_specimens(pool)]
