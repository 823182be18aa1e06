"""Draw the ratios that have a target: `python picture.py OUT.png RESULTS.json ...`, from `run.py --json`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from harness import Comparison


def main(picture, *files):
    results = [Comparison(**result) for file in files for result in json.loads(Path(file).read_text())]
    results = [result for result in results if result.target is not None]
    _, ax = plt.subplots(figsize=(9, 0.25 * len(results) + 1), layout="constrained")
    places = range(len(results))
    peers = [result.peer.split(",")[0] for result in results]
    for colour, peer in enumerate(dict.fromkeys(peers)):
        chosen = [place for place in places if peers[place] == peer]
        ax.barh(
            chosen, [results[place].ratio - 1 for place in chosen], left=1, color=f"C{colour}", label=peer
        )
    for place, result in zip(places, results):
        text = f" {result.ratio:,.0f}×" if result.ratio >= 10 else f" {result.ratio:.1f}×"
        ax.text(max(result.ratio, 1), place, text, va="center", fontsize=8)
    ax.set_yticks(places, [result.work for result in results], fontsize=8)
    ax.set(
        xscale="log", xlabel="Times faster than the peer, at equal accuracy", ylim=(len(results) - 0.4, -0.6)
    )
    ax.set_xlim(0.5, 4 * max(result.ratio for result in results))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(title="Peer", frameon=False)
    plt.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
