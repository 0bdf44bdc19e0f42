"""The trainer's model interface, sampling, validation, early stopping, checkpoints and fold-in."""
