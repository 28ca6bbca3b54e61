"""The verbs. Commands and Dagster call these, so the two can be mixed."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sqai_defs.host.base import Host
from sqai_defs.host.capture.outdated import outdated
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.evidence.sealing import find_seal
from sqai_defs.host.evidence.status import reports, standings
from sqai_defs.host.publishing.stranded import stranded
from sqai_defs.host.reports import Failed, PartitionReport, Problem, Report
from sqai_defs.protocol.errors import SqaiError, UsageError

if TYPE_CHECKING:
    from sqai_defs.host.capture.launching import LaunchOptions
    from sqai_defs.host.checking import CheckReport
    from sqai_defs.host.evidence.collecting import Collected
    from sqai_defs.host.evidence.history import History
    from sqai_defs.host.evidence.moving import Moved
    from sqai_defs.host.evidence.rotation import Keys
    from sqai_defs.host.publishing.diffing import Diff
    from sqai_defs.host.publishing.observations import Observations
    from sqai_defs.host.publishing.published import PublishedCollections
    from sqai_defs.host.verification.exporting import Exported
    from sqai_defs.host.verification.report import Verification
    from sqai_defs.readers.peeking import Peek

Selection = str | Sequence[str] | None
"""`KEY`, `FIRST..LAST`, or several of those."""
Progress = Callable[[str, float], None]
"""Told the partition in hand, and what fraction of all the work is done."""


class Project(Host):
    """A folder with `sources/*.yaml`. Verbs that fail for any partition try the others, and then raise `Failed`.

    Each verb imports what it needs when called, so that `status` doesn't wait for Arrow or DuckDB.
    """

    progress: Progress | None = None

    def capture(
        self,
        collection: str,
        partition: Selection = None,
        *,
        replay: bool = False,
        new: bool = False,
        missing: bool = False,
        exclude: Sequence[str] = (),
        reason: str | None = None,
    ) -> Report:
        """Read the partition's slots and seal the evidence. Nothing is published."""
        from sqai_defs.host.capture.launching import LaunchOptions

        options = LaunchOptions.for_capture(replay=replay, new=new, missing=missing, exclude=exclude, reason=reason)
        declared = self.collection(collection)
        unsealed = ("missing", "failed", "blocked", "running")
        keys = self._where(declared, partition, *unsealed) if missing else self.select(declared, partition)
        return self._launch(declared, keys, options)

    def recapture(self, collection: str, partition: Selection = None, *, slots: Sequence[str] = ()) -> Report:
        """Read `slots` again on the same ledger and budget. By default, every partition's gaps."""
        from sqai_defs.host.capture.launching import LaunchOptions

        declared = self.collection(collection)
        options = LaunchOptions("recapture", [slots] if isinstance(slots, str) else slots)
        if partition is None and not slots and declared.partitions.kind != "none":
            found = reports(self, declared, standings(self, collection, self.known_keys(declared)))
            keys = [each.partition for each in found if each.can_be_recaptured]
        else:
            keys = self.select(declared, partition)
        return self._launch(declared, keys, options)

    def integrate(
        self,
        collection: str,
        partition: Selection = None,
        *,
        evidence: str | None = None,
        accept_loss: bool = False,
        pending: bool = False,
    ) -> Report:
        """Publish sealed evidence as observations. `pending` takes all that is sealed and unpublished."""
        from sqai_defs.host.publishing.integration import integrate

        declared = self.collection(collection)
        if evidence is None:
            keys = self._where(declared, partition, "sealed") if pending else self.select(declared, partition)
        elif pending or (partition is not None and len(self.select(declared, partition)) > 1):
            raise UsageError("invalid_call", "Evidence is of one partition, so it can't go with a range or pending.")
        elif partition is None:
            keys = self._partition_of(declared, evidence)
        else:
            keys = self.select(declared, partition)
        return self._each(
            declared,
            keys,
            lambda key, _: integrate(self, declared, key, evidence=evidence, accept_loss=accept_loss),
            needs_views=True,
        )

    def reconcile(self, collection: str, partition: Selection = None, *, force: bool = False) -> Report:
        """Charge lost attempts all that they were granted. By default, in every blocked partition."""
        from sqai_defs.host.capture.reconciling import reconcile

        declared = self.collection(collection)
        keys = (
            self._where(declared, None, "blocked")
            if partition is None and not force
            else self.select(declared, partition)
        )
        return self._each(declared, keys, lambda key, _: reconcile(self, declared, key, force=force))

    def status(self, collection: str | None = None, partition: Selection = None) -> Report:
        """Where the partitions stand. By default, every expected one of every collection."""
        report = Report()
        for declared, keys in self._selected([collection] if collection else self.collection_names(), partition):
            found = standings(self, declared.name, keys)
            report.partitions += reports(self, declared, found)
            warnings = [
                *stranded(self, declared, None if partition is None else keys),
                *outdated(self, declared, found),
            ]
            report.notes += [f"{declared.name}: {warning}" for warning in warnings]
        return report

    def check(self, collection: str | None = None) -> "CheckReport":
        """Admit the policy, the declarations and their slots, without reading any provider."""
        from sqai_defs.host.checking import check

        return check(self, [collection] if collection else self.collection_names())

    def peek(self, collection: str, slot: str, partition: str | None = None, *, limit: int = 10) -> "Peek":
        """Read one slot and record nothing. By default, for the last window that has ended."""
        from sqai_defs.host.capture.peeking import peek

        return peek(self, collection, slot, partition, limit)

    def history(self, collection: str, partition: Selection = None) -> "History":
        """Every execution, attempt, seal and integration."""
        from sqai_defs.host.evidence.history import history

        declared = self.collection(collection)
        return history(self, collection, None if partition is None else self.select(declared, partition))

    def diff(
        self,
        collection: str,
        partition: Selection = None,
        *,
        before: str | None = None,
        after: str | None = None,
        limit: int = 10,
    ) -> "Diff":
        """What integrating would change. `before` and `after` name other evidence than the published and the newest."""
        from sqai_defs.host.publishing.diffing import Diff, diff

        declared = self.collection(collection)
        if partition is None and (named := before or after):
            keys = self._partition_of(declared, named)
        elif partition is None and declared.partitions.kind != "none":
            keys = self._where(declared, None, "sealed")
        else:
            keys = self.select(declared, partition)
        return Diff(partitions=[diff(self, collection, key, before, after, limit) for key in keys])

    def gc(self, *, retention: str | None = None, dry_run: bool = False) -> "Collected":
        """Remove files that nothing refers to and, with a retention such as `90d`, rows superseded before then."""
        from sqai_defs.host.evidence.collecting import collect

        return collect(self, retention, dry_run=dry_run)

    def move(self) -> "Moved":
        """Take the state in `.sqai` to SQAI_LEDGER_URL and SQAI_STORE_URL, with every CID unchanged."""
        from sqai_defs.host.evidence.moving import move

        moved = move(self)
        try:
            self.refresh_views()
        except SqaiError as error:
            moved.notes.append(error.message)
        return moved

    def verify(
        self,
        collection: str | None = None,
        partition: Selection = None,
        *,
        heads: Sequence[str] = (),
        keys: Sequence[str] = (),
        bundle: str | Path | None = None,
    ) -> "Verification":
        """Give the three verdicts on the stored evidence, or on `bundle`. A failed one doesn't raise: look at `ok`.

        `heads` are CIDs kept elsewhere, which the evidence must include. Given `keys`, only those are trusted.
        """
        from sqai_defs.host.verification.bundle import verify_bundle
        from sqai_defs.host.verification.project import verify_project

        if (partition is not None and collection is None) or (bundle is not None and collection is not None):
            raise UsageError("invalid_call", "A partition needs its collection, and a bundle is verified whole.")
        if bundle is not None:
            return verify_bundle(bundle, keys, heads=heads, project=self)
        if collection is not None:
            self.declaration_file(collection)
        selected = self.select(self.collection(collection), partition) if collection and partition else None
        return verify_project(self, collection, selected, heads, keys)

    def export(
        self, collection: str, partition: Selection = None, *, out: str | Path, evidence: str | None = None
    ) -> "Exported":
        """Write the current execution, or `evidence`, as ActQL envelopes in a bundle that a stranger can verify."""
        from sqai_defs.host.verification.exporting import export

        declared = self.collection(collection)
        if evidence and partition is None:
            partition = self._partition_of(declared, evidence)
        return export(self, collection, self.select(declared, partition), Path(out).expanduser(), evidence)

    def keys(self) -> "Keys":
        """The host's public key, and the others that it trusts."""
        from sqai_defs.host.evidence.rotation import keys

        return keys(self)

    def rotate_key(self) -> "Keys":
        """Sign with a new key from now on. What the old one signed stays trusted."""
        from sqai_defs.host.evidence.rotation import rotate

        return rotate(self)

    def observations(self, collection: str, partition: Selection = None) -> "Observations":
        """The published rows, with their coverage. By default, of every expected partition."""
        from sqai_defs.host.publishing.observations import Observations
        from sqai_defs.host.publishing.published import dataset_partitions

        declared = self.collection(collection)
        if partition is None:
            return Observations(declared.shape, self.collections.dataset(collection).partitions, self.store)
        partitions = dataset_partitions(self, declared, self.select(declared, partition), only=True)
        return Observations(declared.shape, partitions, self.store)

    def warehouse(self, collections: Sequence[str] | None = None) -> Path:
        """The path of the DuckDB file of views, brought up to date."""
        from sqai_defs.host.publishing.warehouse import refresh_warehouse

        return refresh_warehouse(self, collections)

    def refresh_views(self, collections: Sequence[str] | None = None) -> None:
        """Views need a copy of every published row, so with a shared store only machines that have them keep them."""
        from sqai_defs.host.publishing.warehouse import warehouse_path

        if not self.is_shared or warehouse_path(self).exists():
            self.warehouse(collections)

    @cached_property
    def collections(self) -> "PublishedCollections":
        from sqai_defs.host.publishing.published import PublishedCollections

        return PublishedCollections(self)

    def select(self, collection: Collection, partition: Selection) -> list[str]:
        """The keys that `partition` names. Only an unpartitioned collection can leave it out."""
        partitions, now = collection.partitions, self.clock.now()
        if partition is None and partitions.kind != "none":
            last = partitions.key(max(0, partitions.due(now) - 1))
            hint = f"-p {last} or -p {partitions.key(0)}..{last}"
            raise UsageError("partition_needed", f"{collection.name} is partitioned. Name which, as in {hint}.")
        keys = partitions.select(partitions.key(0) if partition is None else partition, now)
        return keys if len(keys) == 1 else [key for key in keys if collection.active_slots(key)]

    def known_keys(self, collection: Collection) -> list[str]:
        """The expected partitions, and any other that is declared and has been captured, in order."""
        with self.ledger.reading() as tables:
            captured = {row.partition_key for row in tables.executions(collection.name)}
        expected = collection.expected_keys(self.clock.now())
        others = [key for key in captured.difference(expected) if collection.partitions.position(key) is not None]
        return (
            sorted([*expected, *others], key=lambda key: collection.partitions.position(key) or 0)
            if others
            else expected
        )

    def _selected(self, names: Sequence[str], partition: Selection) -> list[tuple[Collection, list[str]]]:
        """The collections that have `partition`, of which there must be one, each with its keys."""
        selected, errors = [], []
        for declared in map(self.collection, names):
            try:
                keys = self.known_keys(declared) if partition is None else self.select(declared, partition)
                selected.append((declared, keys))
            except UsageError as error:
                errors.append(UsageError(error.code, f"{declared.name}: {error.message}"))
        if errors and not selected:
            raise errors[0]
        return selected

    def _partition_of(self, collection: Collection, evidence: str) -> list[str]:
        with self.ledger.reading() as tables:
            return self.select(collection, find_seal(tables, collection.name, evidence).partition_key)

    def _where(self, collection: Collection, partition: Selection, *statuses: str) -> list[str]:
        keys = self.known_keys(collection) if partition is None else self.select(collection, partition)
        if "missing" in statuses and (partition is not None or collection.partitions.kind == "none"):
            return keys  # those that are sealed already are reported as they stand
        return [key for key, each in standings(self, collection.name, keys).items() if each.status in statuses]

    def _launch(self, collection: Collection, keys: list[str], options: "LaunchOptions") -> Report:
        from sqai_defs.host.capture.launching import open_launch

        def launch(key: str, progress: Callable[[int, int], None]) -> PartitionReport:
            with open_launch(self, collection, key, options) as opened:
                return opened.run(progress)

        return self._each(collection, keys, launch)

    def _each(
        self,
        collection: Collection,
        keys: list[str],
        verb: Callable[[str, Callable[[int, int], None]], PartitionReport],
        *,
        needs_views: bool = False,
    ) -> Report:
        report = Report(notes=[] if keys else ["No partition needed it."])
        for index, key in enumerate(keys):

            def progress(done: int, of: int, index: int = index) -> None:
                if self.progress:
                    self.progress(keys[index], (index + done / of) / len(keys))

            progress(0, 1)
            try:
                report.partitions.append(verb(key, progress))
            except UsageError:
                raise
            except SqaiError as error:
                report.partitions.append(self._refused(collection, key, error))
        try:
            (self.warehouse if needs_views else self.refresh_views)([collection.name])
        except SqaiError as error:
            if needs_views:
                report.error = Problem.of(error)
            else:
                report.notes.append(error.message)
        if problem := next(filter(None, [*(each.error for each in report.partitions), report.error]), None):
            raise Failed(report, problem)
        return report

    def _refused(self, collection: Collection, key: str, error: SqaiError) -> PartitionReport:
        try:
            (report,) = reports(self, collection, standings(self, collection.name, [key]))
        except SqaiError:
            report = PartitionReport(collection=collection.name, partition=key, status="failed")
        if error.code == "running" and report.status != "blocked":
            report.status = "running"
        report.error = Problem.of(error)
        return report
