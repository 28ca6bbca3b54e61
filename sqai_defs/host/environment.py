"""A project's `.env` file. Dagster reads it, so commands must, or the two could use different secrets and ledgers."""

import os
from pathlib import Path

from sqai_defs.protocol.errors import UsageError


def load_env_file(directory: Path) -> None:
    """A variable that is set already is kept."""
    for name, value in _settings(directory).items():
        os.environ.setdefault(name, value)


def refuse_overrides(directory: Path) -> None:
    """Dagster lets the file win over the environment, and commands don't."""
    if differing := [name for name, value in _settings(directory).items() if os.environ.get(name, value) != value]:
        raise UsageError(
            "invalid_settings",
            f"The environment and .env disagree on {', '.join(differing)}. Dagster would use the file's value, and "
            "commands the environment's. Set each in one place.",
        )


def _settings(directory: Path) -> dict[str, str]:
    path = directory / ".env"
    if not path.is_file():
        return {}
    from dotenv import dotenv_values

    try:
        return {name: value for name, value in dotenv_values(path).items() if value is not None}
    except (OSError, UnicodeError):
        raise UsageError("invalid_settings", f"{path} can't be read as UTF-8 text.") from None
