"""The chart of the ratios."""

import matplotlib.pyplot as plt


def draw(results, path):
    raced = [result for result in results if "peer" in result.details and result.target >= 1][::-1]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 0.3 * len(raced) + 0.8), layout="constrained")
    labels = [f"{result.name} ({result.details['peer']})" for result in raced]
    bars = axes.barh(labels, [result.figure - 1 for result in raced], left=1, color="#2a6fdb")
    axes.bar_label(bars, [f"{result.figure:,.{int(result.figure < 100)}f}x" for result in raced], padding=3)
    axes.set(xscale="log", xlabel="the peer's time over collatekit's", xmargin=0.12, ymargin=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None} if str(path).endswith(".svg") else None)
