"""The report as one HTML page, which embeds its figures and so needs no other file."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape

from rl_mpi.studies.analysis.markup import TextTable

CAPTIONS = {
    "curves": "Training episodes, with exploration noise: the mean over seeds and its 95% interval.",
    "tradeoff": "The final policies. Faint marks are seeds, and bars are 95% intervals of their mean.",
    "aggregate": "Interquartile means over all tasks, with their 95% intervals.",
    "limits": "The final policies under each limit: the mean over seeds and its 95% interval. With a range of limits, "
    "each seed has a curve, shaded for its return's interval and up to its cost's upper bound.",
}
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Report</title><style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; font-size: 1.2rem }
h3 { font-size: 1rem }
h2, h3, li { overflow-wrap: anywhere }
p, figcaption { color: #555; font-size: 0.87rem }
.table { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: 0.9rem; font-variant-numeric: tabular-nums }
table { border-block: 2px solid }
th { border-bottom: 1px solid }
th, td { padding: 0.35rem 0.6rem; text-align: right; white-space: nowrap }
.text { text-align: left; white-space: normal; min-width: 7rem }
.over td { color: #9c2f1f }
.figures { display: flex; flex-wrap: wrap; gap: 1.5rem; margin-top: 1.5rem }
figure { margin: 0; flex: 3 1 26rem }
figure + figure { flex: 2 1 17rem }
img { width: 100%; max-width: 46rem; display: block }
</style></head><body>
<h1>Report</h1>
"""


def section(title: str, tables: Sequence[TextTable], pictures: Mapping[str, bytes]) -> str:
    """Returns the HTML of some tables and their figures. `pictures` maps each figure's name to a PNG."""
    figures = "".join(
        f'<figure><img alt="{name}" src="data:image/png;base64,{b64encode(png).decode()}">'
        f"<figcaption>{CAPTIONS[name]}</figcaption></figure>\n"
        for name, png in pictures.items()
    )
    parts = "".join(f"<h3>{escape(table.title)}</h3>\n" * (table.title != title) + table.html() for table in tables)
    return f'<h2>{escape(title)}</h2>\n{parts}<div class="figures">{figures}</div>\n'


def page(paragraphs: Sequence[str], sections: Sequence[str]) -> str:
    """Returns the whole page, with `paragraphs` of plain text above the sections."""
    introduction = "".join(f"<p>{escape(paragraph)}</p>\n" for paragraph in paragraphs)
    return f"{_HEAD}{introduction}{''.join(sections)}</body></html>\n"
