"""What a benchmark reports, and the table that it goes into."""

from typing import NamedTuple

HEADING = "| Work | agentdeck | Beside | Ratio | Target |\n|---|---|---|---|---|"
_SCALES = {"ms": 1000, "s": 1, "MB": 1e-6, "MiB/s": 2**-20, "%": 100, "B": 1, "B/s": 1, "kB/s": 1e-3, "": 1}


class Figure(NamedTuple):
    """Values are in seconds, bytes and fractions. The target bounds the ratio, or with no peer the value."""

    work: str
    ours: float
    peer: str | None = None
    theirs: float | None = None
    target: float | None = None
    unit: str = "ms"
    paired_ratio: float | None = None

    @property
    def ratio(self) -> float | None:
        return self.paired_ratio or (self.ours / self.theirs if self.theirs else None)

    @property
    def missed(self) -> bool:
        if self.target is None:
            return False
        reached = self.ours if self.ratio is None else round(self.ratio, 2)
        return reached < self.target if self._more_is_better else reached > self.target

    @property
    def _more_is_better(self) -> bool:
        return self.unit.endswith("/s")

    def row(self) -> str:
        beside = ratio = target = ""
        if self.theirs:
            beside, ratio = f"{self.peer}, {self._amount(self.theirs)}", f"{self.ratio:.2f}x"
        if self.target is not None:
            bound = f"{self.target}x" if self.theirs else self._amount(self.target)
            target = f"{'≥' if self._more_is_better else '≤'} {bound}{', **missed**' * self.missed}"
        return f"| {self.work} | {self._amount(self.ours)} | {beside} | {ratio} | {target} |"

    def _amount(self, value: float) -> str:
        value *= _SCALES[self.unit]
        number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return f"{number}{' ' * (self.unit != '%')}{self.unit}"
