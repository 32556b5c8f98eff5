"""A job's folder: whether it may be used, what is finished in it, and how a file joins that."""

import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from pyarrow import fs

from raypipe.errors import WriteError
from raypipe.writers import manifest, ranges, workspace
from raypipe.writers.manifest import Job, Manifest, Part
from raypipe.writers.workspace import Workspace

MANIFEST = "_raypipe_manifest.json"
_RECEIPT = re.compile(r"part-\d+-\d+\.json")


@dataclass(frozen=True)
class Survey:
    """What a folder holds."""

    manifest: Manifest | None
    receipts: list[str]
    parts: list[Part]
    """Those that raypipe recorded, and that are still there as it wrote them."""
    others: list[str]
    has_workspace: bool

    @property
    def files(self) -> set[str]:
        return {part.file for part in self.parts if part.file}


class Folder:
    """A part's receipt is stored before its file appears, so raypipe can always tell its own files.

    The manifest takes the receipts in when the job ends.
    """

    manifest: Manifest
    """Set by `open`."""

    def __init__(self, space: Workspace) -> None:
        self._space = space
        self._committed: list[Part] = []
        self._settling_types = threading.Lock()

    def open(
        self, job_for: Callable[[Job | None], Job], overwrite: bool, before_removing: Callable[[set[str]], None]
    ) -> None:
        """`job_for` gives the job, knowing the one that was begun here. A refusal changes nothing."""
        if self._space.info("").is_file:
            raise WriteError(f"{self._space.root} is a file. Name a folder, which will hold several files.")
        survey = self._survey()
        self.manifest = self._go_on_from(survey, job_for, overwrite)
        if self.manifest.complete and not survey.has_workspace:
            return
        if overwrite and survey.files:
            before_removing(survey.files)
        self._space.take_over()
        survey = self._survey()  # another run may have got further meanwhile
        self.manifest = replace(self._go_on_from(survey, job_for, overwrite), complete=False)
        self._space.remove(survey.files.difference(self.manifest.files))
        if overwrite:
            self._space.remove(survey.receipts)
        self._save(self.manifest)

    def commit(self, part: Part, draft: str | None, types: Mapping[str, str]) -> None:
        """Several threads may call it at once."""
        if draft:
            self._agree_on(types, part)
        self._space.put(f"{workspace.NAME}/{Part.stem(part.start, part.stop)}.json", manifest.dumps(part))
        if draft and part.file:
            self._space.publish(draft, part.file)
        self._committed.append(part)

    def finish(self) -> None:
        parts = ranges.without_overlaps([*self.manifest.parts, *self._committed])
        finished, survey = replace(self.manifest, complete=True, parts=tuple(parts)), self._survey()
        self._space.check_lease()
        if ranges.gaps(parts, finished.job.samples) or not set(parts) <= set(survey.parts):
            raise WriteError(f"Files in {self._space.root} were removed or changed during the job. Run it again.")
        # Object storage may finish a move after the process that asked for it has died.
        self._space.remove(survey.files.difference(finished.files))
        self._save(finished)
        self._space.remove(survey.receipts)

    def _agree_on(self, types: Mapping[str, str], part: Part) -> None:
        with self._settling_types:
            if self.manifest.types is None:
                self._save(replace(self.manifest, types=types))
        for name, known in (self.manifest.types or {}).items():
            if types[name] != known:
                raise WriteError(
                    f"Output {name!r} is {known} in this job's other files, but {types[name]} in {part.file}. "
                    "Give it one type, with fn.cast or `output_dtypes`."
                )

    def _save(self, record: Manifest) -> None:
        self._space.put(MANIFEST, manifest.dumps(record))
        self.manifest = record

    def _go_on_from(self, survey: Survey, job_for: Callable[[Job | None], Job], overwrite: bool) -> Manifest:
        begun = None if overwrite else survey.manifest
        if lookalikes := list(filter(manifest.DATA_FILE.fullmatch, survey.others)):
            self._refuse(lookalikes, "Move them away: raypipe uses such names, and replaces only its own files.")
        if survey.others and not overwrite and not (begun and begun.shares_folder):
            self._refuse(survey.others, "Move them away, or pass overwrite=True to begin a new job beside them.")
        if not begun:
            return Manifest(job_for(None), shares_folder=bool(survey.others))
        if difference := begun.job.difference(job_for(begun.job)):
            raise WriteError(
                f"{self._space.root} holds the output of another job: {difference}. Write to another folder, or "
                "pass overwrite=True to remove that job's files and start again."
            )
        parts = ranges.without_overlaps(survey.parts)
        return replace(
            begun,
            complete=begun.complete and not ranges.gaps(parts, begun.job.samples),
            types=begun.types if survey.files else None,
            parts=tuple(parts),
        )

    def _refuse(self, names: list[str], advice: str) -> NoReturn:
        raise WriteError(
            f"{self._space.root} holds {len(names)} file(s) or folder(s) that raypipe did not write, or that have "
            f"changed since, such as {names[:3]}. {advice}"
        )

    def _survey(self) -> Survey:
        """Files are listed before their records are read, since a run that is under way stores them the other way."""
        found = self._space.contents()
        has_workspace = workspace.NAME in found and found.pop(workspace.NAME).type == fs.FileType.Directory
        names = filter(_RECEIPT.fullmatch, self._space.contents(workspace.NAME))
        receipts = [f"{workspace.NAME}/{name}" for name in names]
        with ThreadPoolExecutor(workspace.REQUESTS_AT_ONCE) as threads:
            recorded = list(filter(None, threads.map(lambda name: self._load(Part, name), receipts)))
        stored = self._load(Manifest, MANIFEST)
        parts = [
            part
            for part in (dict.fromkeys([*stored.parts, *recorded]) if stored else ())
            if not part.file or (part.file in found and found[part.file].size == part.size)
        ]
        others = found.keys() - {MANIFEST, *(part.file for part in parts)}
        return Survey(stored, receipts, parts, sorted(others), has_workspace)

    def _load(self, cls: type[Manifest | Part], name: str) -> Any:
        text = self._space.read(name)
        return None if text is None else manifest.loads(cls, text, self._space.path(name))
