"""The rows that the controller's steps have read, which hold good for as long as nothing else changes any."""

import dataclasses
from dataclasses import dataclass, field

from app.domain.jobs import Element, Job
from app.domain.tasks import GangKey

_MOST_KEPT = 256


@dataclass
class Rows:
    jobs: dict[int, Job | None] = field(default_factory=dict)
    elements: dict[GangKey, Element | None] = field(default_factory=dict)
    sealed_envs: dict[int, bytes | None] = field(default_factory=dict)

    @property
    def is_full(self) -> bool:
        return len(self.jobs) + len(self.elements) > _MOST_KEPT

    def add_submitted(self, job: Job, sealed_env: bytes | None) -> None:
        """Its id may be that of a submission that was rolled back."""
        if job.id in self.jobs or not self.is_full:
            self.jobs[job.id] = dataclasses.replace(job, array=job.array and dataclasses.replace(job.array))
            self.sealed_envs[job.id] = sealed_env
