"""ArrayRecord shards of `tf.train.Example`s, described as a prepared TensorFlow Dataset."""

import os
from contextlib import closing

import numpy as np

from eld_jax.curation.export.encoding import for_tfds
from eld_jax.curation.export.formats import columns
from eld_jax.curation.export.formats.base import Format, Layout, Samples
from eld_jax.curation.export.formats.columns import CLASS, DESCRIPTIONS, FILE, IMAGE
from eld_jax.curation.export.work import Receipt

_NAME, _SPLIT = "selection", "train"
# Grain reads one record at a time, and the images are compressed already.
_SETTINGS = "group_size:1,uncompressed"


class ArrayRecord(Format):
    def __init__(self, layout: Layout):
        super().__init__(layout)
        self._others = columns.other_columns(layout)

    def _name(self, shard: int) -> str:
        return f"{_NAME}-{_SPLIT}.array_record-{shard:05d}-of-{self.layout.shards:05d}"

    def write(self, shard: int, samples: Samples) -> Receipt:
        from array_record.python.array_record_module import ArrayRecordWriter
        from tensorflow_datasets.proto import tf_example_pb2

        path = self.layout.folder / (name := self._name(shard))
        try:
            with closing(ArrayRecordWriter(os.fsencode(path.resolve()), _SETTINGS)) as writer:
                for offset, (_, record) in enumerate(samples):
                    features = (example := tf_example_pb2.Example()).features.feature
                    pixels = self.layout.options_of(record)
                    texts = columns.described(record, self.layout) | {FILE: f"{name}:{offset}"}
                    features[CLASS].int64_list.value.append(texts.pop(CLASS))
                    image = for_tfds(record.image_bytes(), record.suffix, pixels)
                    features[IMAGE].bytes_list.value.append(image)
                    for column, text in texts.items():
                        features[column].bytes_list.value.append((text or "").encode())
                    for column, suffix in self._others.items():
                        features[column].bytes_list.value.append(record.files.get(suffix, b""))
                    writer.write(example.SerializeToString(deterministic=True))
        except RuntimeError as error:  # As the library reports a full disk.
            raise OSError(f"{path} cannot be written: {error}") from error
        return self.receipt(name, range(len(self.layout.numbers(shard))))

    def finish(self) -> None:
        from tensorflow_datasets.core import features, splits
        from tensorflow_datasets.core.folder_dataset.write_metadata_utils import write_metadata

        layout = self.layout
        kinds = {name: features.Text() for name in (*DESCRIPTIONS, FILE, *self._others)}
        kinds[IMAGE], kinds[CLASS] = features.Image(), features.Scalar(np.int64)
        if names := layout.classes.names:
            # TFDS keeps a name on each line of a file, and strips it.
            is_kept = all(name == name.strip() and name.isprintable() for name in names)
            about = {"names": names} if is_kept else {"num_classes": len(names)}
            kinds[CLASS] = features.ClassLabel(**about)
        lengths = [len(layout.numbers(shard)) for shard in range(layout.shards)]
        size = sum((layout.folder / self._name(n)).stat().st_size for n in range(layout.shards))
        write_metadata(
            data_dir=layout.folder.resolve(),
            features=features.FeaturesDict(kinds),
            split_infos=[splits.SplitInfo(_SPLIT, lengths, size)],
            check_data=False,  # That takes TensorFlow.
        )
