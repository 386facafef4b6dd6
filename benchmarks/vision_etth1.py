"""MAE on ETTh1, beside the published errors.

    python benchmarks/vision_etth1.py ETTh1.csv [--horizons 96 720] [--stride 13] [--intervals]
    python benchmarks/vision_etth1.py ETTh1.csv --tune --horizons 96 --stride 29

Rows to 8,640 train, to 11,520 validate and to 14,400 test. Each column is scaled by its training
rows, and errors are over all columns. The published figures score every window; a stride that
shares no factor with 24 still starts at every hour of the day.
"""

import argparse

import numpy as np
import pandas as pd

import tsrt

MODEL = "facebook/vit-mae-base"
TRAINING_END, VALIDATION_END, TEST_END = 8640, 11520, 14400
ZERO_SHOT = {96: (0.353, 0.383), 192: (0.392, 0.410), 336: (0.407, 0.423), 720: (0.406, 0.441)}
NORM_TUNED = {96: (0.356, 0.383), 192: (0.395, 0.406), 336: (0.417, 0.424), 720: (0.467, 0.463)}


def score(forecaster, series, horizon, context_length, options):
    """The model's row and seasonal naive's."""
    return tsrt.backtest(
        forecaster,
        series,
        horizon,
        start=VALIDATION_END,
        step=options.stride,
        context_length=context_length,
        quantile_levels=[level / 10 for level in range(1, 10)] if options.intervals else [0.5],
        season=24,
    ).overall


def tune(series, horizon, options):
    from tsrt.study import Recipe, train_forecaster

    tuned = train_forecaster(
        MODEL,
        series,
        horizon,
        Recipe(epochs=options.epochs, batch_size=8, precision=options.precision),
        context_length=336,
        period=24,
        validation=VALIDATION_END - TRAINING_END,
        holdout=TEST_END - VALIDATION_END,
        training_windows=options.training_windows,
        scored_windows=options.scored_windows,
    )
    print(tuned.validation.to_string(index=False))
    return tuned.model


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", help="ETTh1.csv, from github.com/zhouhaoyi/ETDataset")
    parser.add_argument("--horizons", type=int, nargs="+", default=[96, 720], choices=ZERO_SHOT)
    parser.add_argument("--stride", type=int, default=13)
    parser.add_argument("--period", type=int, default=24, help="0 finds it by FFT")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--intervals", action="store_true", help="score the deciles too")
    parser.add_argument("--tune", action="store_true", help="tune the norms at look-back 336")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--training-windows", type=int, default=512)
    parser.add_argument("--scored-windows", type=int, default=256)
    options = parser.parse_args()

    values = pd.read_csv(options.file, index_col=0).to_numpy()[:TEST_END]
    training = values[:TRAINING_END]
    series = np.ascontiguousarray(((values - training.mean(0)) / training.std(0)).T)
    forecaster = tsrt.Forecaster.from_pretrained(
        MODEL, precision=options.precision, period=options.period or None
    )
    for horizon in options.horizons:
        if options.tune:
            runs = {"zero-shot": forecaster, "tuned": tune(series, horizon, options)}
            context_length, published = 336, NORM_TUNED[horizon]
        else:
            runs, context_length, published = {"zero-shot": forecaster}, 2880, ZERO_SHOT[horizon]
        print(f"Horizon {horizon}, look-back {context_length}. Published MSE and MAE: {published}")
        for name, model in runs.items():
            table = score(model, series, horizon, context_length, options)
            print(table.rename(index={"Forecaster": name}).round(4).to_string(), flush=True)


if __name__ == "__main__":
    main()
