"""Writes a task to the journal, and reads it back. The entries' keys are a released format."""

from collections.abc import Callable

from app.runtime.supervisor.journal import Entry, Journal
from app.runtime.supervisor.protocol import Status, boot_id
from app.runtime.supervisor.scratch import Leftovers
from app.runtime.supervisor.task import Task
from app.runtime.supervisor.tracking import Tree


class Recorder:
    """Turns tasks into the journal's entries, and entries into tasks."""

    def __init__(self, journal: Journal, report: Callable[[Status], None]) -> None:
        self._journal = journal
        self._report = report
        self._boot_id = boot_id()

    def write(self, task: Task) -> None:
        """Raises OSError if the entry is not in the file."""
        self._journal.write(self._entry(task))

    def write_parked(self, task: Task) -> None:
        """As `write`, and tells a later supervisor that this one has left the task on purpose."""
        self._journal.write({**self._entry(task), "parked": True})

    def publish(self, task: Task) -> None:
        """Writes the task's entry, and reports its status."""
        # With the disk full the journal keeps the entry in memory, and `Tasks.park` refuses until it is written.
        try:  # noqa: SIM105
            self.write(task)
        except OSError:
            pass
        self._report(task.status)

    def restore(self, task: Task, entry: Entry) -> bool:
        """Fills in a task from an earlier supervisor's entry. Returns whether it was parked, and so may go on."""
        status = task.status
        same_boot = entry["boot_id"] == self._boot_id
        task.tree = Tree(*entry["tree"]) if same_boot and entry["tree"] else None
        task.lasting = entry["lasting"]
        task.leftovers = Leftovers(*entry["litter"]) if entry.get("litter") else None
        if same_boot and entry.get("parked"):
            return True
        if task.lasting or ("exit_code" not in status and "fault" not in status):
            status.update({"fault": "LOST", "message": "its supervisor died" if same_boot else "its host restarted"})
        return False

    def _entry(self, task: Task) -> Entry:
        status = task.status
        return {
            "id": status["id"],
            "status": status,
            "boot_id": self._boot_id,
            "tree": task.tree,
            "lasting": task.lasting,
            "litter": task.leftovers,
        }
