"""Plots the first episode in each of some files of --save-episodes.

    python plot_episode.py OUT.png 'LABEL=COLUMN ...' FILE.h5 ...

Each LABEL=COLUMN gets a panel with that feature of the observations.
"""

import sys
from pathlib import Path

import h5py
import matplotlib.pyplot as plt

if __name__ == "__main__":
    out, features, *files = sys.argv[1:]
    columns = dict(feature.split("=") for feature in features.split())
    figure, panels = plt.subplots(1, len(columns), figsize=(7, 2.6), layout="constrained", squeeze=False)
    for path in map(Path, files):
        with h5py.File(path) as file:
            length = (file["terminals"][:] | file["timeouts"][:]).argmax() + 1
            for axes, (label, column) in zip(panels[0], columns.items(), strict=True):
                axes.plot(file["next_observations"][:length, int(column)], label=path.stem)
                axes.set(xlabel="Step", ylabel=label)
    panels[0, 0].legend(frameon=False)
    figure.savefig(out, dpi=110)
