"""MOMENT's encoder: its module, its token layouts and its checkpoints."""
