"""Random choices for the sweep."""

import math
import random
from typing import TypeVar

T = TypeVar("T")


class Draw:
    """Choices that follow from a seed. Sizes lie from ``least`` to ``reach`` times the usual."""

    def __init__(self, seed: int, reach: float, least: float = 0) -> None:
        self._random = random.Random(seed)
        self._reach, self._least = reach, least

    def pick(self, *options: T) -> T:
        return self._random.choice(options)

    def one_in(self, count: int) -> bool:
        return self._random.randrange(count) == 0

    def between(self, low: float, high: float) -> int:
        """An integer, with every order of magnitude equally likely."""
        return round(math.exp(self._random.uniform(math.log(low), math.log(max(low, high)))))

    def elements(self, usual: float) -> int:
        """A size from 100 elements up; the larger of two, since small cases say the least."""
        low, high = max(100, usual * self._least), usual * self._reach
        return max(self.between(low, high) for _ in range(2))

    def images(self, pixels: float, least: int = 1) -> tuple[int, int, int]:
        """A batch size, height and width that hold about so many pixels."""
        batch = self.pick(1, self.between(1, min(64, pixels / least**2)))
        side, aspect = math.sqrt(pixels / batch), 2 ** self._random.uniform(-1, 1)
        return batch, max(least, round(side / aspect)), max(least, round(side * aspect))
