"""Draw the README's chart from the file that ``python -m bench --json FILE`` writes."""

import json
import sys
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

TITLES = {
    "warp": "Affine warp",
    "crops": "Crops to a tensor",
    "im2col": "im2col",
    "conv": "conv2d, float32",
    "conv-int8": "conv2d, int8",
    "pool": "Pooling",
    "matmul": "matmul",
    "resnet": "ResNet-18",
    "reduce": "Reductions",
    "dct": "Block DCT",
}
TICKS = (0.5, 1, 2, 4, 8, 16, 32, 64)


def draw(suites: dict[str, list[dict[str, float]]], path: Path) -> None:
    figure = Figure((7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for row, suite in enumerate(TITLES):
        ratios = [case["ratio"] for case in suites[suite]]
        mean = geometric_mean(ratios)
        axes.scatter(ratios, [row] * len(ratios), 14, "#7da7d9", alpha=0.6, linewidths=0)
        axes.scatter(mean, row, 170, "#12355b", marker="|", linewidths=2.5)
        axes.annotate(f"{mean:.1f}x", (mean, row), (5, 5), textcoords="offset points", size=9)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", ylim=(len(TITLES) - 0.5, -0.8))
    axes.set_xlabel("The fastest peer's time over megarray's: each case, and the geometric mean")
    axes.minorticks_off()
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.set_yticks(range(len(TITLES)), TITLES.values())
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    results = json.loads(Path(sys.argv[1]).read_text("utf-8"))
    draw(results["suites"], Path(__file__).with_name("images") / "speed.png")
