"""Runs an FFCV pipeline on chosen samples.

This stands in for `ffcv.Loader`, which picks its own order, cannot make uneven batches, hangs on an error and
takes 600 MiB to index ImageNet.
"""

import mmap
import os
import weakref
from collections.abc import Callable

import numpy as np
from ffcv.loader.epoch_iterator import select_buffer
from ffcv.pipeline.graph import Graph
from ffcv.pipeline.pipeline_spec import PipelineSpec

from sra_ffcv.beton.reader import Beton
from sra_ffcv.errors import DamagedSampleError
from sra_ffcv.ops.base import KeyedOperation


class Pipeline:
    """A decoder on a beton's image field."""

    def __init__(self, beton: Beton, decoder: KeyedOperation) -> None:
        reader, field = beton.reader, beton.image_field
        self._beton, self._decoder = beton, decoder
        self.descriptor = os.open(reader.file_name, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        content = np.frombuffer(mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ), np.uint8)
        table = reader.alloc_table
        if (table["ptr"][1:] <= table["ptr"][:-1]).any():  # Several of stock FFCV's workers wrote it.
            by_address = beton.images["data_ptr"].argsort(kind="stable")
            table = {"ptr": beton.images["data_ptr"][by_address], "size": beton.sizes[by_address]}
        self._storage = content, table["ptr"], table["size"]
        columns = {name: column for column, name in enumerate(reader.field_names)}
        specs = {field: PipelineSpec(field, decoder)}
        self._graph = Graph(specs, reader.handlers, columns, reader.metadata, None)
        ((self._stage, _),), (self._node,) = self._graph.codegen_all(self._graph.collect_requirements()[1])

    def for_epoch(self, epoch: int) -> Callable[[np.ndarray, np.ndarray], None]:
        """A function of (indices, out) that decodes into `out`."""
        self._decoder.set_epoch(epoch)
        # FFCV's own buffers are overwritten in rotation, so they are left empty and the caller's is used.
        _, stamp = select_buffer(self._graph.allocate_memory(0, 1)["operation"][self._node], 0, 0)

        def decode(indices: np.ndarray, out: np.ndarray) -> None:
            try:
                self._stage(indices, self._beton.reader.metadata, self._storage, (out, stamp), None)
            except DamagedSampleError as error:
                raise DamagedSampleError(f"{self._beton.path}: {error}", error.sample) from None

        return decode
