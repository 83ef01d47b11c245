"""Text and marks on a picture."""

from collections.abc import Iterator, Sequence
from functools import cache

from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
Point = tuple[float, float]

WIDTH_PX, BODY_PX, MARGIN_PX = 1024, 800, 16
WHITE, GREY, DIM, YELLOW = (240, 240, 240), (175, 175, 175), (70, 70, 70), (255, 220, 60)


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


class Sheet:
    """A black picture to draw on."""

    def __init__(self, width: int = WIDTH_PX, height: int = BODY_PX) -> None:
        self.image = Image.new("RGB", (width, height))
        self.pen = ImageDraw.Draw(self.image)

    def write(
        self, at: Point, text: str, size: int = 18, colour: Colour = WHITE, anchor: str = "lm"
    ) -> None:
        """`anchor` is Pillow's. A black rim keeps the text legible on any image."""
        self.pen.text(at, text, colour, font(size), anchor, stroke_width=2, stroke_fill="black")

    def write_lines(self, top: float, lines: Sequence[str], size: int, colour: Colour) -> float:
        """Returns where the next line would begin."""
        for number, line in enumerate(lines):
            self.write((MARGIN_PX, top + (number + 0.5) * line_px(size)), line, size, colour)
        return top + len(lines) * line_px(size)

    def mark_sides(self, sides: str, y: float | None = None) -> None:
        """The patient's sides at the left and right edges."""
        y = self.image.height / 2 if y is None else y
        self.write((10, y), sides[0], 28, WHITE, "lm")
        self.write((self.image.width - 10, y), sides[1], 28, WHITE, "rm")


def line_px(size: int) -> int:
    return round(1.35 * size)


def wrapped(texts: Sequence[str], size: int) -> list[str]:
    return [line for text in texts for line in _lines(text, size)]


def _lines(text: str, size: int) -> Iterator[str]:
    line = ""
    for word in text.split():
        if line and font(size).getlength(f"{line} {word}") > WIDTH_PX - 2 * MARGIN_PX:
            yield line
            line = ""
        line = f"{line} {word}".lstrip()
    yield line
