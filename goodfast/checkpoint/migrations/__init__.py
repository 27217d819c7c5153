"""Brings a model that an earlier release saved up to the current format, without changing its predictions.

Each subject has a module, whose `STEPS` lists for each format version the steps that lead to the next one.
A step edits a freshly read `Checkpoint` in place. The folder itself is never changed.
"""

from goodfast.checkpoint.folder import FORMAT_VERSION, Checkpoint
from goodfast.checkpoint.migrations import description, mastery, record, schema, tally


def migrate(checkpoint: Checkpoint) -> Checkpoint:
    """Apply every step from the checkpoint's own format version onwards, and return it."""
    for version in range(checkpoint.format_version, FORMAT_VERSION):
        for subject in (description, schema, record, tally, mastery):
            for step in subject.STEPS.get(version, ()):
                step(checkpoint)
    checkpoint.format_version = FORMAT_VERSION
    return checkpoint
