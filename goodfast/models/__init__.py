"""Backbones, baselines and plug-ins, behind one interface."""
