"""Films a terminal, with a caption below it, and saves the film as an animated GIF."""

import itertools
import subprocess
import tempfile
import time
from pathlib import Path

from picture import save_png

from agentdeck.api.screen import Attribute, Colors, Cursor, Pen, Row, Run
from tests.support.outer_terminal import PlainTerminal

FRAMES_A_SECOND = 5
_CAPTION = Pen(attributes=Attribute.BOLD)


class Recording:
    def __init__(self, terminal: PlainTerminal, columns: int, colors: Colors) -> None:
        self._terminal, self._columns, self._colors = terminal, columns, colors
        self._frames: list[tuple[list[Row], Cursor]] = []

    def film(self, caption: str, seconds: float) -> None:
        below = [Row(), Row((Run(caption.center(self._columns), _CAPTION),))]
        for _ in range(round(seconds * FRAMES_A_SECOND)):
            time.sleep(1 / FRAMES_A_SECOND)
            self._frames.append(([*self._terminal.rows(), *below], self._terminal.cursor()))

    def save_gif(self, path: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            stills = []
            for number, ((rows, cursor), repeats) in enumerate(itertools.groupby(self._frames)):
                still = Path(scratch, f"{number}.png")
                save_png(still, rows, cursor, self._columns, self._colors)
                hundredths = len(list(repeats)) * 100 // FRAMES_A_SECOND
                stills += ["-delay", str(hundredths), str(still)]
            # A GIF has no soft transparency for the round corners, and dithering makes it larger.
            opaque = ["-background", f"#{self._colors.background:06x}", "-extent", "0x0", "+matte"]
            whole_frames = subprocess.check_output(["gm", "convert", "+dither", *stills, *opaque, "gif:-"])
        shrink = ["gifsicle", "--no-warnings", "--optimize=3", "--colors=256", "--loopcount", "-o", str(path)]
        subprocess.run(shrink, input=whole_frames, check=True)
