"""The commands for checking and handing over evidence."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from sqai_defs.cli.options import FAILED, common, on_partitions, open_project, partition_option, show
from sqai_defs.cli.terminal import counted, flag, painted, plain, say, size
from sqai_defs.protocol.errors import UsageError

if TYPE_CHECKING:
    from sqai_defs.host.evidence.rotation import Keys
    from sqai_defs.host.project import Project
    from sqai_defs.host.verification.exporting import Exported
    from sqai_defs.host.verification.report import Verification

_MOST_FINDINGS = 20


@click.command()
@click.argument("collection", required=False)
@partition_option
@common
@click.option("--head", "heads", multiple=True, metavar="CID", help="A state or binding that the ledger must hold.")
@click.option("--bundle", metavar="DIR", help="Verify what `export` wrote. It needs no project.")
@click.option("--key", "keys", multiple=True, metavar="KEY", help="Trust only this public key, or file of keys.")
def verify(
    collection: str | None,
    partition: Sequence[str] | None,
    heads: Sequence[str],
    bundle: str | None,
    keys: Sequence[str],
) -> int:
    """Check the evidence: its integrity, its issuer, and that it may be disclosed."""
    if bundle is None:
        verification = open_project().verify(collection, partition, heads=heads, keys=keys)
    elif collection or partition:
        raise UsageError("invalid_call", "A bundle is verified whole, so --bundle takes no collection or partition.")
    else:
        from sqai_defs.host.verification.bundle import verify_bundle

        verification = verify_bundle(bundle, keys, heads=heads, project=None if keys else _project_if_any())
    show(verification, _verified)
    return 0 if verification.ok else FAILED


def _project_if_any() -> "Project | None":
    try:
        return open_project()
    except UsageError:
        return None


@click.command()
@on_partitions
@click.option("--out", required=True, metavar="DIR", help="Where to write. Several partitions get a folder each.")
@click.option("--evidence", metavar="CID", help="Export this evidence, not the current execution.")
def export(collection: str, partition: Sequence[str] | None, out: str, evidence: str | None) -> None:
    """Write the ActQL envelopes, with what a stranger needs to verify them."""
    show(open_project().export(collection, partition, out=out, evidence=evidence), _exported)


@click.command()
@common
@click.option("--rotate", is_flag=True, help="Sign with a new key from now on, and keep trusting the old one.")
def keys(rotate: bool) -> None:
    """Print the host's public key, then the others that it trusts."""
    project = open_project()
    show(project.rotate_key() if rotate else project.keys(), _keys)


def _verified(verification: "Verification") -> None:
    for number, check in enumerate(verification.checks, 1):
        word = painted("failed") if check.findings else painted("ok    ") if check.examined else "-     "
        click.echo(f"{number}. {word}  {check.claim} ({counted(check.examined, check.unit)})")
        for finding in check.findings[:_MOST_FINDINGS]:
            where = f"{finding.collection} {finding.partition}: " if finding.collection else ""
            click.echo(f"           {plain(where + finding.message)}")
        if len(check.findings) > _MOST_FINDINGS:
            say(f"           and {len(check.findings) - _MOST_FINDINGS:,} more, which --json lists")
    say()
    attested = {f"{each.collection}/{slot}" for each in verification.partitions for slot in each.attested}
    if attested:
        say(f"Python slots, attested by the policy and not checked to be read-only: {', '.join(sorted(attested))}.")
    for note in verification.notes:
        say(plain(note))
    for question in ("integrity", "issuer_trust", "disclosure"):
        verdict = getattr(verification, question)
        click.echo(f"{question.replace('_', ' ')}: {painted(verdict, 'ok' if verdict == 'passed' else None)}")


def _exported(exported: "Exported") -> None:
    for each in exported.partitions:
        written = f"{counted(each.files, 'file')}, {size(each.bytes)}"
        say(f"{each.collection} {each.partition}: {written}, in {each.directory}")
        for note in each.notes:
            flag("warning", note)
    signers = sorted({key for each in exported.partitions for key in each.signers})
    say("Send the public key by another route than the bundle. The receiver runs:")
    say(f"  sqai-defs verify --bundle DIR {' '.join(f'--key {key}' for key in signers)}")


def _keys(found: "Keys") -> None:
    """In the form of a file of keys, so that the output can be handed to `verify --key`."""
    say(found.public_key)
    for key in found.trusted:
        remark = "retired just now, and added to contracts/trusted_keys.txt" if key == found.retired else "trusted"
        say(f"{key}  # {remark}")


COMMANDS = (verify, export, keys)
