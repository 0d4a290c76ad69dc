"""An image as the answer."""

from netcli.arrays import Array, Sizes, Values, describe, steps_of
from netcli.errors import NetcliError
from netcli.heads.base import Decoder, Head, ImageSpan
from netcli.heads.plain import PlainHead


class ImageDecoder(Decoder, type="image"):
    """An image, [channels, height, width] or [height, width] in 0..1, for `run -o out.png`."""

    def head_type(self) -> type[Head]:
        return ImageHead


class ImageHead(PlainHead):
    takes_sequences = False

    def image_like(self, input: int, sizes: Sizes) -> ImageSpan | None:
        if len(self.sizes) == 2:
            return ImageSpan(slice(None), (1, *self.sizes))
        return super().image_like(input, sizes)

    def images(self, answers: Values) -> Array:
        return as_images(self, answers)


def as_images(head: Head, answers: Values) -> Array:
    sizes = head.sizes
    if len(sizes) == 2 or (len(sizes) == 3 and sizes[0] in (1, 3)):
        return steps_of(answers).reshape(-1, *(1, *sizes)[-3:])
    raise NetcliError(
        f"the output {describe(sizes)} is not an image of 1 or 3 channels. "
        "Set output.shape to [channels, height, width].",
        head.decoder.place() if head.decoder else None,
    )
