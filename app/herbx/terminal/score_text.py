"""A model's scores and audit, for people."""

from typing import TYPE_CHECKING

from herbx.terminal.streams import percent, print_table, stdout

if TYPE_CHECKING:
    from herbx_protocol.manifest import Manifest, Scores
    from herbx_vision.evaluate.audit import Audit


def model_name(manifest: "Manifest") -> str:
    return f"{manifest.name} (synthetic)" if manifest.synthetic else manifest.name


def scores_line(scores: "Scores") -> str:
    return (
        f"accuracy {percent(scores.accuracy)}, counterfeits missed {percent(scores.missed)}, "
        f"false alarms {percent(scores.false_alarms)}, referred {percent(scores.referred)}"
    )


def print_confusion(scores: "Scores") -> None:
    labels = next(iter(scores.confusion.values()))
    rows = ((truth, *counts.values()) for truth, counts in scores.confusion.items())
    print_table(("Truly", *(f"Taken for {label}" for label in labels)), rows)


def print_audit(audit: "Audit") -> None:
    stdout.print(
        f"Accuracy {percent(audit.accuracy)}. Size alone would score {percent(audit.size_alone)}, "
        f"and colour alone {percent(audit.colour_alone)}.\n"
        f"Worst class and size group {percent(audit.worst_size_group)}; "
        f"calibration error {percent(audit.calibration_error)}."
    )
    rows = (
        (name.replace("_", " "), *map(percent, (each.flipped, each.accuracy, each.referred)))
        for name, each in audit.shifts.items()
    )
    print_table(("Change", "Verdicts flipped", "Accuracy", "Referred"), rows)
    print_flags(audit)


def print_flags(audit: "Audit") -> None:
    for flag in audit.flags:
        stdout.print(f"Audit flag, {flag}.")
    if not audit.flags:
        stdout.print("The audit found no shortcut.")
