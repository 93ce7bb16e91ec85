"""A bundle's plug-in is used only if the user's settings name it and its source is unchanged."""

from pathlib import Path

import pytest

from merc.components import Component, find_trusted_plug_in
from merc.errors import UserError


class StoredPlugIn(Component):
    pass


class OtherPlugIn(Component):
    pass


def find_stored_plug_in(configured_classes, source_hash=None):
    source_hash = source_hash or StoredPlugIn.get_code_identity()["plug_in"]
    name = StoredPlugIn.get_plug_in_name()
    return find_trusted_plug_in(
        name, source_hash, configured_classes, Path("bundle"), "audio.extractor"
    )


def test_configured_unchanged_plug_in_is_returned():
    assert find_stored_plug_in([OtherPlugIn, StoredPlugIn]) is StoredPlugIn


def test_unconfigured_plug_in_is_rejected():
    with pytest.raises(UserError, match=r"set audio\.extractor=\S+:StoredPlugIn "):
        find_stored_plug_in([OtherPlugIn])


def test_changed_plug_in_is_rejected():
    with pytest.raises(UserError, match="StoredPlugIn has changed since bundle"):
        find_stored_plug_in([StoredPlugIn], "0" * 64)
