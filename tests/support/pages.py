"""Inspects and operates the HTML pages through Playwright."""

import io

import numpy as np
from PIL import Image

LAPTOP_VIEWPORT = {"width": 1366, "height": 680}
HALF_LAPTOP_VIEWPORT = {"width": 683, "height": 680}
PHONE_VIEWPORT = {"width": 390, "height": 720}


def has_horizontal_overflow(page):
    """Return whether the page is wider than the viewport."""
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def measure_brightness(page):
    """Return the mean gray level of a screenshot, from 0 to 1."""
    return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("L")).mean() / 255


def edit_turn(page, turn_index, **fields):
    """Open the editor of the turn at `turn_index`, and fill in `fields` by name."""
    page.locator(".turn").nth(turn_index).get_by_role("button", name="Correct").click()
    for name, value in fields.items():
        field = page.locator(f"#editor [name={name}]")
        if name == "label":
            field.select_option(value)
        else:
            field.fill(value)


def download_corrections(page, path):
    """Download the corrections to `path`, and return it."""
    with page.expect_download() as download:
        # A role query over the whole page takes seconds where it has a thousand turns.
        page.locator("#tools").get_by_role("button", name="Save corrections").click()
    download.value.save_as(path)
    return path
