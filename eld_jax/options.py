"""The named choices that commands and calls share. Light to import, so that `--help` is quick."""

from typing import Literal

Precision = Literal["auto", "half", "float32", "float16", "bfloat16"]
TrainingPrecision = Literal["auto", "float32", "tensorfloat32", "bfloat16"]
Resize = Literal["box", "bicubic"]
MixingMethod = Literal["coverage", "quantile"]
ScoreKind = Literal["energy", "logp"]
SelectionMethod = Literal["coverage", "quantile", "histogram", "uniform", "top-likelihood", "fid"]
ExportFormat = Literal["folder", "webdataset", "parquet", "arrayrecord"]
ValueRange = tuple[float, float]

# Samplers overshoot their range. An image is in another range if over `BULK_SHARE` of its values
# lie further outside than `OVERSHOOT` of its width.
OVERSHOOT, BULK_SHARE = 0.125, 0.05
