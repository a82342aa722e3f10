"""Draw the README's chart from the files that runs of ``python -m bench --json FILE`` write."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

# A row for each suite and group.
TITLES = {
    ("resize", "uint8"): "Antialiased resize, uint8",
    ("resize", "uint16 and float32"): "Antialiased resize, uint16 and float32",
    ("resize", "photo crops"): "Random crops to a normalised batch",
    ("warp-sizes", "linear, uint8"): "Linear warp, uint8",
    ("warp-sizes", "linear, uint16 and float32"): "Linear warp, uint16 and float32",
    ("warp-sizes", "nearest"): "Nearest warp",
    ("deformations", "perspective, linear, uint8"): "Linear perspective warp, uint8",
    ("deformations", "remap, linear, uint8"): "Linear remap, uint8",
    ("conv-plain", "3x3 stride 1"): "conv2d, float32, 3 x 3 at stride 1",
    ("conv-plain", "other dense"): "conv2d, float32, other dense",
    ("conv-plain", "depthwise, grouped"): "conv2d, float32, depthwise or grouped",
    ("matmul", "float32"): "matmul, float32",
    ("matmul", "8-bit"): "matmul, 8-bit",
    ("reduce", "uint8 sum, mean"): "Sum and mean, uint8",
    ("reduce", "float32 sum, mean"): "Sum and mean, float32",
    ("dct", "8 x 8"): "8 x 8 DCT",
    ("idct", "8 x 8"): "Its inverse",
}
TICKS = (0.5, 1, 2, 4, 8)
Ratios = dict[tuple[str, str], dict[str, float]]  # of each case, by suite and group


def load(files: list[str]) -> Ratios:
    found: Ratios = defaultdict(dict)
    for file in files:
        for suite, cases in json.loads(Path(file).read_text("utf-8"))["suites"].items():
            for case in cases:
                for group in case["groups"]:
                    found[suite, group][case["name"]] = case["ratio"]
    if missing := sorted({suite for suite, _ in TITLES.keys() - found.keys()}):
        sys.exit(f"the chart also needs a run of: {' '.join(missing)}")
    return found


def draw(groups: Ratios, path: Path) -> None:
    figure = Figure((8, 5.6), layout="constrained")
    axes = figure.subplots()
    for row, key in enumerate(TITLES):
        ratios = list(groups[key].values())
        mean = geometric_mean(ratios)
        axes.scatter(ratios, [row] * len(ratios), 14, "#7da7d9", alpha=0.6, linewidths=0)
        axes.scatter(mean, row, 170, "#12355b", marker="|", linewidths=2.5)
        axes.text(1.01, row, f"{mean:.1f}x", transform=axes.get_yaxis_transform(), va="center")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", ylim=(len(TITLES) - 0.5, -0.8))
    axes.set_xlabel("Fastest peer's time over megarray's: each case, and geometric mean")
    axes.minorticks_off()
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.set_yticks(range(len(TITLES)), TITLES.values())
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    draw(load(sys.argv[1:]), Path(__file__).with_name("images") / "speed.png")
