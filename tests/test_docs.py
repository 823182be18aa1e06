"""The README's and the manual's code runs, a page at a time, and every public name has an example."""

import importlib
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, str(page), "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize(
    "package", ["", ".bounds", ".datasets", ".estimators", ".inference", ".online", ".portfolio", ".studies"]
)
def test_every_public_name_has_an_example(package):
    module = importlib.import_module(f"cvx_expconcave{package}")
    public = {name: getattr(module, name) for name in module.__all__}
    assert [
        name for name, item in public.items() if callable(item) and ">>>" not in (item.__doc__ or "")
    ] == []
