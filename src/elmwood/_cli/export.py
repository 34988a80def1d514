"""`elmwood export`."""

from pathlib import Path

import elmwood
from elmwood._cli.output import check_output
from elmwood._cli.saved import data_for
from elmwood._cli.terminal import say, working
from elmwood._data.readers.options import Layout, Roles
from elmwood._io.exports.public import format_of, write_export


def export(path: str, output: str, source: str | None, layout: Layout) -> None:
    format_of(Path(output))
    check_output(output, path, source)
    with working() as status:
        status.step(f"Loading {path}")
        model, rows = elmwood.load(path), None
        if source is not None:
            rows = data_for(model, source, layout, Roles(), status, labelled=False).X
        status.step(f"Writing {output}")
        exported = write_export(model, output, rows)
    say(f"Wrote {output}.", *exported.notes)
