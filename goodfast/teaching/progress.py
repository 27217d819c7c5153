"""The earlier names of `goodfast.teaching.profile`, until their users have moved."""

from goodfast.teaching.profile import Profile as Progress
from goodfast.teaching.tables import mastery_over_time, mastery_table

__all__ = ["Progress", "mastery_over_time", "mastery_table"]
