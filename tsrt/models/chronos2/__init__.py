"""Chronos-2: its module, its inputs, its checkpoints and its inference engine."""
