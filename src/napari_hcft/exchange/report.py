"""Filling a report's page. All text is escaped, and all pictures are inside the file."""

from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from napari_hcft.files import write_text


def write_page(path: Path, template: str, **content: Any) -> None:
    environment = Environment(
        loader=PackageLoader("napari_hcft.exchange", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {
        "picture": _data_address,
        "figure": lambda value: "–" if value is None else f"{value:.3f}",
    }
    write_text(path, environment.get_template(template).render(content))


def _data_address(picture: bytes | Image.Image) -> str:
    """Plots come as PNG bytes, and tissue as pictures."""
    if isinstance(picture, bytes):
        return f"data:image/png;base64,{b64encode(picture).decode()}"
    picture.save(encoded := BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{b64encode(encoded.getvalue()).decode()}"
