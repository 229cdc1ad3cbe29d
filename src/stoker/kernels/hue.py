"""Change hue, saturation and value, by way of 8-bit HSV as torchvision does with Pillow."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import subroutine

_ZERO, _ONE, _HALF = np.float32(0), np.float32(1), np.float32(0.5)
_SIX, _TOP = np.float32(6), np.float32(255)


@subroutine
def _hue_level(red: np.float32, green: np.float32, blue: np.float32, value: np.float32, chroma: np.float32) -> np.int32:
    """0-255. One level moves a colour by up to six, so this rounds at the very points at which Pillow does."""
    is_red, is_green = red == value, green == value
    lead = green - blue if is_red else blue - red if is_green else red - green
    sector, sign = np.float32(0 if is_red else 2 if is_green else 4), _ONE if lead >= 0 else -_ONE
    sixths = sector + sign - sign * ((chroma - abs(lead)) / chroma)
    # Below 0, Pillow goes round the circle in float64, which rounds as whole numbers do. float32 is twice as fast.
    wraps = sixths < 0
    turn = ((_SIX * chroma + lead) * _TOP if wraps else sixths) / (_SIX * chroma if wraps else _SIX)
    return np.int32(turn if wraps else turn * _TOP)


@subroutine
def _channel(sixths: np.float32, phase: float, value: np.float32, chroma: np.float32) -> np.uint8:
    """Each channel is the same trapezoid over the hue, a third of the circle on from the last."""
    place = sixths + np.float32(phase)
    place = place - _SIX if place >= _SIX else place
    depth = min(max(min(place, np.float32(4) - place), _ZERO), _ONE)
    return np.uint8(np.int32(value - chroma * depth + _HALF))


@subroutine
def change_hsv(planes: NDArray[np.uint8], turn: float, saturation_gain: np.float32, value_gain: np.float32) -> None:
    """In place on 3 x (H * W). The hue turns by a share of the circle, and the other two are multiplied."""
    reds, greens, blues = planes[0], planes[1], planes[2]
    shift = np.int32(turn * 255)
    for at in range(reds.size):
        red, green, blue = np.float32(reds[at]), np.float32(greens[at]), np.float32(blues[at])
        value = max(red, max(green, blue))
        chroma = value - min(red, min(green, blue))
        level = np.uint8(_hue_level(red, green, blue, value, max(chroma, _ONE)) + shift)
        saturation = min(np.float32(np.int32(chroma * _TOP / max(value, _ONE))) * saturation_gain, _TOP)
        value = min(value * value_gain, _TOP)
        sixths, chroma = np.float32(level) * np.float32(6 / 255), value * saturation * np.float32(1 / 255)
        reds[at] = _channel(sixths, 5, value, chroma)
        greens[at] = _channel(sixths, 3, value, chroma)
        blues[at] = _channel(sixths, 1, value, chroma)
