"""The reference page, written from the contract."""

from itertools import groupby

from sqai_defs.engine.capabilities.capability import Capability
from sqai_defs.engine.capabilities.columns import MAX_FIELDS
from sqai_defs.engine.capabilities.contract import Contract
from sqai_defs.engine.capabilities.declare import MAX_CELLS
from sqai_defs.engine.capabilities.refusals import REGENERATE
from sqai_defs.protocol.cid import canonical

_INTRODUCTION = """\
# Capabilities

A computation can call these {count} functions. This page and `contracts/capabilities.json` are generated from the typed
functions in `sqai_defs/engine/capabilities/catalogue/`. After any edit to the code in that package, the
engine answers `contract_mismatch` until you regenerate both:

```sh
{command}
```

{contents}

## Calling one

```python
from sqai_defs import create_sqai

sq = create_sqai()
sq.compute(module="finance", function="npv", args=[0.1, [-1000, 300, 420, 560, 680]]).value  # 505.02...
sq.search_capabilities("monthly mortgage payment")[0].signature
```

| Notation | Meaning |
|---|---|
| `*values: list[number]` | A starred parameter takes a list, or a field through a binding. |
| `*table: list[list[number]]` | A list of rows, or up to {fields} aligned fields and {cells:,} cells. |
| `label` | A string, number or boolean; bound, also a date, timestamp or decimal. |
| `number(>0)`, `= 0.95` | Bounds, and a default. Rates and shares are fractions: 5% is 0.05. |
| exact | The same bits on any machine. |
| pinned | The same bits within the answer's recorded envelope: libraries, platform and CPU level. |
| ordered | The order of rows matters, so bind it with `order_by`. Otherwise shuffling rows doesn't change a bit. |
| per row | The result lines up with the bound rows, and a row with a null gets a null. |
| seeded | The request needs a `seed`. |
| rows | How many rows each starred parameter takes. Work that grows faster than its rows has further bounds. |

Numbers are computed as float64, bound decimals included. A bound boolean counts as 1 or 0, and a bound timestamp as its
date in UTC; for local dates, bind a nested query with a `day` bucket.
Ties, boundaries and zero divisors follow the decimals as written: 0.3 - 0.1 ties with 0.4 - 0.2 in `wilcoxon`, and 0.1,
0.2 and -0.3 have no `share_of_total`. No result holds NaN or infinity. An example lists the `args`.

| Code | Cause |
|---|---|
| `invalid_argument` | A wrong name, type or bound, or arguments that don't fit together. |
| `insufficient_data` | Too few rows or groups. |
| `undefined_result` | These values have no answer, such as a constant's correlation, or float64 can't find it. |
| `limit_exceeded` | The input is past a bound. |
| `seed_required` | A simulation has no `seed`. |

## Finding one

`search_capabilities`, and `listSources` with `capabilitySearch`, take a name, a textbook term or a question in English.
The search matches words, not meanings: it ranks names, summaries, and the words in `vocabulary.txt` and `synonyms.txt`
(in `sqai_defs/engine/capabilities/`). The right function is in the first three for 88 of 100 model-labelled questions
that it wasn't tuned on: 41 in one set of 50 and 47 in another (`pytest tests/engine/capabilities/test_search.py`).
If a question misses, name the method.

## The contract's hash

`contract_hash` is `sha256:` and the SHA-256 of the file's RFC 8785 form without that member. The file also holds
`code_hash`, which covers the source, so the hash changes when the code does. Only read-only functions that are
deterministic, or deterministic given a seed, are listed.

```python
import hashlib, json, rfc8785

contract = json.load(open("contracts/capabilities.json", encoding="utf-8"))
assert contract.pop("contract_hash") == "sha256:" + hashlib.sha256(rfc8785.dumps(contract)).hexdigest()
```
"""


def reference_page(contract: Contract) -> str:
    modules = {module: list(members) for module, members in groupby(contract, lambda capability: capability.module)}
    contents = ", ".join(f"[{module}](#{module}) ({len(members)})" for module, members in modules.items())
    lines = [
        _INTRODUCTION.format(
            count=len(contract.names), command=REGENERATE, contents=contents, fields=MAX_FIELDS, cells=MAX_CELLS
        )
    ]
    for module, members in modules.items():
        lines += [f"## {module}", "", "| Function | What it gives | Example | Class |", "|---|---|---|---|"]
        lines += [*map(_row, members), ""]
    return "\n".join(lines)


def _row(capability: Capability) -> str:
    parameters = ", ".join("*" * bool(parameter.binds) + str(parameter) for parameter in capability.parameters)
    given = capability.example["kwargs"]
    example = [given[parameter.name] for parameter in capability.parameters if parameter.name in given]
    marks = {"ordered": capability.ordered, "per row": capability.entry["per_row"], "seeded": capability.seeded}
    notes = [capability.determinism, *(mark for mark, applies in marks.items() if applies)]
    if rows := capability.entry["rows"]:
        notes.append(f"{rows['min']} to {rows['max']:,} rows")
    cells = (
        f"**{capability.function}**`({parameters}) -> {capability.returns}`",
        capability.summary.replace("*", r"\*").replace("<", "&lt;"),
        f"`{canonical(example).decode().replace(',', ', ')}`",
        ", ".join(notes),
    )
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
