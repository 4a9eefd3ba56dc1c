"""PIL images, as raw pixels: the host runs no image decoder on what a worker sends."""

from typing import Any

from actwarden.runtime_guard.wire.codec import CodecContext
from actwarden.runtime_guard.wire.kinds.registry import Parts, builds, reduces, require

_BITS_PER_PIXEL = {
    "1": 1,
    **dict.fromkeys(["L", "P"], 8),
    **dict.fromkeys(["LA", "La", "PA", "I;16", "I;16L", "I;16B"], 16),
    **dict.fromkeys(["RGB", "YCbCr", "LAB", "HSV"], 24),
    **dict.fromkeys(["RGBA", "RGBa", "RGBX", "CMYK", "I", "F"], 32),
}
_Transparency = int | bytes | tuple | None  # type: ignore[type-arg]


@reduces("PIL.Image")
def _reduce(image: Any, context: CodecContext) -> Parts:
    if image.mode not in _BITS_PER_PIXEL:
        return None
    context.make_room(_raw_size(image.mode, image.width, image.height, context))
    pixels = memoryview(image.tobytes())
    palette_mode = image.palette.mode if image.mode in ("P", "PA") and image.palette else None
    palette = bytes(image.getpalette(palette_mode) or ()) if palette_mode else b""
    transparency = image.info.get("transparency")
    return "image", image.mode, *image.size, pixels, palette_mode, palette, transparency


@builds("image", str, int, int, memoryview, str | None, bytes, _Transparency)
def _build(
    context: CodecContext,
    mode: str,
    width: int,
    height: int,
    pixels: memoryview,
    palette_mode: str | None,
    palette: bytes,
    transparency: object,
) -> object:
    require(_raw_size(mode, width, height, context) == len(pixels))
    image = context.library("PIL.Image").frombytes(mode, (width, height), pixels)
    if palette_mode is not None:
        require(palette_mode in ("RGB", "RGBA", "L") and len(palette) <= 1024)
        image.putpalette(palette, palette_mode)
    if transparency is not None:
        image.info["transparency"] = transparency
    return image


def _raw_size(mode: str, width: int, height: int, context: CodecContext) -> int:
    """Also charges what PIL takes beyond that: padded pixels, and a pointer for each row."""
    require(0 <= width < 2**31 and 0 <= height < 2**31)
    bits = _BITS_PER_PIXEL[mode]
    raw = (width * bits + 7) // 8 * height
    context.charge(max(width, 1) * max(height, 1) * (1 if bits <= 8 else 4) + height * 8 - raw)
    return raw
