"""Reports as single HTML files that need no network. Their templates extend report.html."""

from pathlib import Path

from egoverse.atomic import write_text
from egoverse.extras import needs_extra
from egoverse.study.charts import PALETTE

with needs_extra("reports"):
    import jinja2


def write_page(path: Path, template: str, /, **values: object) -> None:
    """Fill `template`, a path inside this package. Text among the `values` is escaped."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("egoverse.study", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.globals["palette"] = PALETTE
    pages.filters["interval"] = lambda estimate, spec=".2f": format(estimate, spec)
    write_text(path, pages.get_template(template).render(values))
