"""The project's own rules: imports point down, importing is light, and the docs run."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src" / "elmwood"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def layers():
    """Each module's height, from the table in the architecture page."""
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?) \|", text, re.MULTILINE)
    return {name: -i for i, row in enumerate(rows) for name in re.findall(r"`([\w.]+)`", row)}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_down():
    heights = layers()

    def layer(names):
        return next((n for n in (".".join(names[:2]), *names[:1]) if n in heights), None)

    for path in set(SOURCE.rglob("*.py")) - set(SOURCE.glob("__*.py")):
        own = layer(path.relative_to(SOURCE).with_suffix("").parts)
        assert own or path.name == "__init__.py", path
        for package, *inner in imports(path):
            if package == "elmwood" and layer(inner) not in (own, None):
                assert heights[layer(inner)] < heights[own], (path, inner)
            assert package != "torch" or own == "_arrays", path
            assert package != "sklearn" or not any(part.startswith("_") for part in inner), path


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_importing_loads_no_heavy_library():
    code = "import sys, elmwood, elmwood._cli; print({'numpy', 'sklearn'} & set(sys.modules))"
    assert run(code).stdout.strip() == "set()"


def test_it_fits_with_only_the_required_packages():
    result = run(
        "import sys\n"
        "class Absent:\n"
        "    def find_spec(self, name, *_):\n"
        "        if name in ('torch', 'pandas', 'polars', 'dask', 'matplotlib'):\n"
        "            raise ModuleNotFoundError(name)\n"
        "sys.meta_path.insert(0, Absent())\n"
        "import elmwood\n"
        "model = elmwood.ELMClassifier().fit([[i] for i in range(20)], ['a'] * 10 + ['b'] * 10)\n"
        "print(*model.predict([[2], [17]]))\n"
        "model.set_params(device='cuda').fit([[0], [1]], [0, 1])\n"
    )
    assert result.stdout.strip() == "a b"
    assert "-m pip install torch" in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    text, names = page.read_text(encoding="utf-8"), {}
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile(block, page.name, "exec"), names)
