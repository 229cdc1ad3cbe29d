"""Draw the README's chart from the tables in docs/performance.md: `python benchmarks/chart.py`."""

from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
# Each bar's label, and the first cell of its row.
BARS = {
    "ImageNet, JPEGs in folders": "Training, uint8",
    "ImageNet, lossless pack": "exact",
    "ImageNet, pack in a bucket": "A pack, `shuffle=blocks`",
    "Hugging Face Parquet": "Parquet",
    "DeiT's recipe": "DeiT",
    "SimCLR": "SimCLR",
    "YOLO's recipe": "yolo",
    "SSD on COCO": "Training, matched",
    "Segmentation": "segmentation",
    "CIFAR-10, in memory": "Crop, flip, Cutout",
}
LEFT, UNIT, PITCH, TOP = 190, 44, 24, 34


def main() -> None:
    lines = (DOCS / "performance.md").read_text().splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| ")]
    ratios = {row[0]: row[-1] for row in rows if len(row) > 3}
    height = TOP + PITCH * len(BARS) + 22
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    parts.append('<text x="10" y="20" font-weight="bold">Training speed, over the fastest other loader</text>')
    for number, (label, name) in enumerate(BARS.items()):
        y, length = TOP + PITCH * number, UNIT * float(ratios[name].partition("x")[0])
        parts.append(f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(label)}</text>')
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="19" fill="#d9622b"/>')
        parts.append(f'<text x="{LEFT + length + 6:.0f}" y="{y + 14}">{escape(ratios[name])}</text>')
    parts.append(f'<path d="M{LEFT + UNIT} {TOP - 4}V{height - 22}" stroke="black" stroke-dasharray="3"/>')
    parts.append(f'<text x="{LEFT + UNIT}" y="{height - 8}" text-anchor="middle">1x</text>')
    style = 'font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{height}" {style}>'
    (DOCS / "speed.svg").write_text("\n".join([opening, *parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
