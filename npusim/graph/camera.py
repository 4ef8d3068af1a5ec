"""A model behind cameras: DVPP decodes and resizes their frames, and the AI Core takes them in batches."""

from collections.abc import Sequence
from typing import NamedTuple

from npusim.graph.settings import OnnxSettings
from npusim.hardware.system import System
from npusim.isa.op import round_up
from npusim.runtime import media
from npusim.runtime.streams import Activity
from npusim.system.cluster import Cluster

_FRAMES_OF_A_CHANNEL = 32  # so many that a last, partly filled turn of the decoders weighs little


class CameraPipeline(NamedTuple):
    channels: int
    frames_per_s: float
    busy: dict[str, float]  # each unit's share, of as many of it as the channels can use
    activities: list[Activity]

    @property
    def limit(self) -> str:
        return max(self.busy, key=self.busy.__getitem__)


def run_cameras(system: System, settings: OnnxSettings, image_shape: Sequence[int], batch_us: float) -> CameraPipeline:
    """Frames arrive as fast as they are taken. `image_shape` is that of the model's input, as NCHW."""
    cluster, dvpp, (batch, _, height, width) = Cluster(system), system.chip.dvpp, image_shape
    device, channels = cluster.devices[0], settings.channels
    decode = media.decode_jpeg if settings.camera == "jpeg" else media.decode_video
    decoded, resized, inferred = list[Activity](), list[Activity](), list[Activity]()
    with device.graph():
        compute = device.stream("model")
        streams = [[device.stream(f"{work} {number}") for work in ("decode", "resize")] for number in range(channels)]
        for frame in range(round_up(_FRAMES_OF_A_CHANNEL * channels, batch)):
            decoder, resizer = streams[frame % channels]
            decoded.append(decode(decoder, settings.frame))
            resizer.wait(decoder.record())
            resized.append(media.resize(resizer, settings.frame, (width, height)))
            compute.wait(resizer.record())
            if (frame + 1) % batch == 0:
                inferred.append(compute.hold("model", batch_us))
    cluster.synchronize()

    decoders = (
        ("JPEG decoder", dvpp.jpeg_decoders) if settings.camera == "jpeg" else ("video decoder", dvpp.video_decoders)
    )
    units = [(*decoders, decoded), ("resizer", dvpp.resizers, resized), ("AI Core", 1, inferred)]
    span_us = max(max(task.end_us for task in tasks) - tasks[0].start_us for _, _, tasks in units)
    busy = {name: sum(task.time_us for task in tasks) / min(count, channels) / span_us for name, count, tasks in units}
    return CameraPipeline(channels, len(decoded) / span_us * 1e6, busy, cluster.activities)
