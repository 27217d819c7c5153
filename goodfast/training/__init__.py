"""The training loop, prediction, metrics, cross-validation and checkpoints."""
