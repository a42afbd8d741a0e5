"""Renders pages. Each extends templates/base.html, and is one file that works offline."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from tracefold import __version__
from tracefold.core.files import public_json, write_text
from tracefold.core.findings import counted, duration, memory_size, rate
from tracefold.core.text import signed

_HERE = Path(__file__).with_name("web")

# eslint.config.js allows no other form of import.
_IMPORT = re.compile(r'^(import [^";]*)"\./(\w+\.js)"', re.MULTILINE)
# Only what a URL would lose or misread. Escaping everything, or base64, adds a third or more.
_URL_ESCAPES = "%#\t\n\r"


_HAS_TOP_PAGE = ContextVar("has_top_page", default=False)


@contextmanager
def under_top_page(has_one: bool = True) -> Iterator[None]:
    """The pages written in this block are a workflow's, and link up to its top page."""
    token = _HAS_TOP_PAGE.set(has_one)
    try:
        yield
    finally:
        _HAS_TOP_PAGE.reset(token)


def write_page(path: Path, template: str, **values: Any) -> None:
    """A value `up` is the text and the target of the link to the page above."""
    values.setdefault("up", ("All results", "../index.html") if _HAS_TOP_PAGE.get() else None)
    write_text(path, _environment().get_template(template).render(**values))


def compile_templates(*names: str) -> None:
    """Ahead of their first page, with those that they name."""
    for name in names:
        _environment().get_template(name)
        text = (_HERE / "templates" / name).read_text(encoding="utf-8")
        compile_templates(*re.findall(r'\{% \w+ "(\w+\.html)"', text))


def script_json(value: Any) -> bytes:
    """JSON in which no text can end the script element that holds it. NaN becomes null."""
    return public_json(value).replace(b"<", rb"\u003c")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # compiling takes longer than rendering
    )
    environment.globals.update(
        version=__version__,
        styles=_styles,
        scripts=_scripts,
        data_script=_data_script,
        chart_library=_chart_library,
    )
    environment.filters.update(duration=duration, counted=counted, rate=rate, signed=signed)
    environment.filters.update(memory_size=memory_size)
    return environment


@cache
def _styles(*names: str) -> Markup:
    return Markup(f"<style>\n{_joined(_HERE / 'styles', names, '.css')}</style>")


@cache
def _scripts(entry: str) -> Markup:
    """Runs a module. An import map holds it and all that it imports, as data: URLs."""
    urls: dict[str, str] = {}
    wanted = [entry]
    while wanted:
        if (name := wanted.pop()) not in urls:
            code = (_HERE / "scripts" / name).read_text(encoding="utf-8")
            wanted += (found[2] for found in _IMPORT.finditer(code))
            urls[name] = _module_url(name, code)
    return Markup(
        f'<script type="importmap">{script_json({"imports": urls}).decode()}</script>\n'
        f'<script type="module">import "{entry}";</script>'
    )


def _module_url(name: str, code: str) -> str:
    # No path is relative to a data: URL, so imports become bare names, which the map resolves.
    code = _IMPORT.sub(r'\1"\2"', code)
    # Stack traces would otherwise quote the whole URL.
    code += f"//# sourceURL={name}"
    for letter in _URL_ESCAPES:
        code = code.replace(letter, f"%{ord(letter):02X}")
    return f"data:text/javascript;charset=utf-8,{code}"


def _data_script(value: Any) -> Markup:
    return Markup(
        f'<script type="application/json" id="data">{script_json(value).decode()}</script>'
    )


def _chart_library() -> Markup:
    """BokehJS, as text that the page runs when it first draws."""
    code = _joined(_HERE / "vendor/bokehjs", ("bokeh", "bokeh-api"), ".min.js")
    return Markup(f'<script type="text/plain" id="chart-library">{code}</script>')


def _joined(folder: Path, names: tuple[str, ...], suffix: str) -> str:
    return "\n".join((folder / f"{name}{suffix}").read_text(encoding="utf-8") for name in names)
