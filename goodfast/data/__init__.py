"""The canonical log, vocabularies, splits and the simulator."""
