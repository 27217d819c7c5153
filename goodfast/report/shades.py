"""The bands in which mastery is coloured."""

from goodfast.teaching.mastery import MASTERED, STRUGGLING

# The edges include the statuses'. Red against blue suits colour blindness.
MASTERY_EDGES = (0, 0.35, STRUGGLING, 0.65, MASTERED, 1)
MASTERY_COLOURS = ("#ee8468", "#fbc39c", "#fdf4c8", "#cde6f2", "#7fb4dc")
