import random
from html import escape
from statistics import median


def interleaved(rounds, contenders):
    """The median of each contender's measurements.

    They take turns, so that a busy minute hurts all alike, and in changing order, so that none always follows the same.
    """
    results, shuffler = {name: [] for name in contenders}, random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample(list(contenders), len(contenders)):
            results[name].append(contenders[name]())
    return {name: median(values) for name, values in results.items()}


def table(header, *rows):
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True)


def chart(title, bars):
    """SVG, on a background of its own so that it reads in a dark theme too."""
    scale, height = 330 / max(bars.values()), 48 + 28 * len(bars)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}" font-size="13">',
        "<style>text { font-family: sans-serif }</style>",
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="16" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, value) in enumerate(bars.items()):
        y = 40 + 28 * row
        lines += [
            f'<text x="290" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="300" y="{y}" width="{value * scale:.0f}" height="20" fill="#4878a8"/>',
            f'<text x="{306 + value * scale:.0f}" y="{y + 14}">{value:.1f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
