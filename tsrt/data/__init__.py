"""Files and frames to series, and back. Nothing here imports torch."""
