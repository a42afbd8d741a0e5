"""Renders pages. Each extends templates/base.html, and is one file that works offline."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from tracefold import __version__
from tracefold.files import write_text


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tracefold.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["version"] = __version__
    return environment


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, _environment().get_template(template).render(**values))
