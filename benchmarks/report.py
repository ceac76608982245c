from statistics import median


def interleaved(rounds, contenders):
    """The median of each contender's measurements. They take turns, so that a busy minute hurts all alike."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return {name: median(values) for name, values in results.items()}


def table(header, *rows):
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True)
