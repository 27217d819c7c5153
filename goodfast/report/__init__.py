"""Plots, the HTML report and the reproduction of the papers."""
