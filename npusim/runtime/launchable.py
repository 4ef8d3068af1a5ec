"""The spelling of a launch: kernel[blocks](...), or kernel[blocks, stream](...)."""

from collections.abc import Callable

from npusim.errors import InputError, KernelError
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.runtime.launch import Launch
from npusim.runtime.streams import Stream


class Launchable:
    name: str

    def prepare(self, blocks: int, arguments: tuple[object, ...], keywords: dict[str, object]) -> Launch:
        """Stage the kernel for these arguments on the current device, without running it."""
        raise NotImplementedError

    def __getitem__(self, where: int | tuple[int, Stream | None]) -> Callable[..., Run]:
        blocks, stream, *surplus = (*where, None) if isinstance(where, tuple) and where else (where, None)
        if len(surplus) > 1:
            raise InputError(f"launch the kernel as {self.name}[blocks](...) or {self.name}[blocks, stream](...)")

        def launch(*arguments: object, **keywords: object) -> Run:
            try:
                return Device.current().launch(self.prepare(blocks, arguments, keywords), stream)
            except KernelError as error:  # its findings say where; the simulator's frames would only bury them
                raise error.with_traceback(None) from error.__cause__

        return launch
