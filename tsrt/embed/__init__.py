"""The Encoder: embeddings from MOMENT or Chronos-2."""
