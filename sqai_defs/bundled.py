"""Where the pinned contracts and the example are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

CONTRACTS = _ROOT / "contracts"
EXAMPLE_SOURCES = _ROOT / "sources"
