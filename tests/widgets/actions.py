"""What the browser sends when a user clicks or uploads."""

from invwidgets.widgets.uploader import Uploader
from tests.helpers import card_of, grid_of


def parts_of(widget, kind):
    found = [widget] if isinstance(widget, kind) else []
    return found + [p for child in getattr(widget, "children", ()) for p in parts_of(child, kind)]


def upload(widget, name, content):
    uploader = parts_of(widget, Uploader)[0]
    begin = {"kind": "begin", "upload": "1", "names": [name], "size": len(content)}
    uploader._answer(None, begin, [])
    uploader._answer(None, {"kind": "piece", "upload": "1", "file": 0}, [memoryview(content)])
    uploader._answer(None, {"kind": "end", "upload": "1"}, [])


def click_row(workbench, name):
    audit = workbench._bench.audit
    (row,) = (row for row in card_of(audit, "transforms")["rows"] if row["name"] == name)
    grid_of(audit)._receive(None, {"card": "transforms", "row": row["number"], "column": 0}, None)
