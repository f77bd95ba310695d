"""How many firings to put in one transaction, so that it stays short."""


class Pace:
    def __init__(self, target: float, least: int, first: int) -> None:
        self.size = first
        self._target = target
        self._least = least

    def observe(self, firings: int, seconds: float) -> None:
        """Shrink at once, and grow no further than four times what has been seen to fit."""
        fits = int(firings * self._target / max(seconds, 1e-6))
        if seconds > self._target:
            self.size = max(self._least, min(self.size, fits))
        else:
            self.size = max(self.size, min(fits, 4 * firings))
