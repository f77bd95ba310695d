"""How many firings to put in one transaction, so that it stays short."""

LONGEST_TARGET = 0.3


class Pace:
    def __init__(self, target: float, least: int, first: int) -> None:
        self.size = first
        self._target = target
        self._least = least

    def observe(self, firings: int, seconds: float, overhead: float) -> None:
        """Shrink at once, and grow no further than four times what has been seen to fit.

        `overhead` is what opening the transaction took. On a distant or busy server even one
        firing misses the target, and smaller transactions would only make us fall behind.
        """
        target = max(self._target, min(4 * overhead, LONGEST_TARGET))
        fits = int(firings * target / max(seconds, 1e-6))
        if seconds > target:
            self.size = max(self._least, min(self.size, fits))
        else:
            self.size = max(self.size, min(fits + 1, 4 * firings))
