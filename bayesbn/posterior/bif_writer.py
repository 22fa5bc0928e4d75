"""Writing tables in the Bayesian Interchange Format."""

import re
from collections.abc import Sequence
from itertools import product

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.errors import ModelError
from bayesbn.files import PathLike, write_bytes

_BARE = re.compile(r'(?:(?!//|/\*)[^\s,;|(){}\[\]"])+')


def _word(label: object, node: str) -> str:
    if not _BARE.fullmatch(text := str(label)):
        raise ModelError(
            f"BIF cannot hold the label {text!r} of node {node!r}: other programs would misread "
            'spaces, comment marks or any of , ; | ( ) { } [ ] ". Rename it, or use save().'
        )
    return text


def write_bif(path: PathLike, schema: Schema, tables: Sequence[Array]) -> None:
    """Write each node's (parents' combination, state) table, in double precision."""
    names = [_word(v.name, v.name) for v in schema.variables]
    states = [[_word(state, v.name) for state in v.states] for v in schema.variables]
    lines = ["network unknown {", "}"]
    for name, own in zip(names, states, strict=True):
        lines += [
            f"variable {name} {{",
            f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};",
            "}",
        ]
    for name, parents, table in zip(names, schema.parents, tables, strict=True):
        given = " | " * bool(parents) + ", ".join(names[parent] for parent in parents)
        lines.append(f"probability ( {name}{given} ) {{")
        for key, row in zip(product(*(states[p] for p in parents)), table.tolist(), strict=True):
            start = f"({', '.join(key)})" if parents else "table"
            lines.append(f"  {start} {', '.join(map(repr, row))};")
        lines.append("}")
    write_bytes(path, "\n".join([*lines, ""]).encode())
