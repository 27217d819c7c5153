"""The backbone alone."""

from goodfast.models.base import Plugin

PLUGIN = Plugin
