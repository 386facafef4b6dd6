"""TS-Align: questions about series and captions of them, with every stated number checked."""

MAX_CHANNELS = 32  # that a model reads
HOW_TO_TRAIN = (
    "tsrt comes with no TS-Align weights. Train some with: tsrt train align --out FOLDER "
    "(on a CPU, add --config cpu)."
)
