"""The stored record of a job: what it writes, and which of its files are finished."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from raypipe.errors import WriteError
from raypipe.runtime.envelope import BadSample

FORMAT, VERSION = "raypipe-manifest", 1
DATA_FILE = re.compile(r"part-\d{12,}-\d{12,}\.(parquet|tar)")


@dataclass(frozen=True)
class Job:
    """What must stay the same for a run to carry on from another."""

    file_format: str
    columns: list[str]
    options: Mapping[str, Any]
    samples: int
    fingerprint: str
    seed: int
    shuffle_seed: int

    def difference(self, other: "Job") -> str:
        """How `other` differs, in words; nothing if it is the same job."""
        theirs = asdict(other)
        for name, value in asdict(self).items():
            if value != theirs[name] and name == "fingerprint":
                return "a file name, a label, an operator or one of its arguments has changed"
            if value != theirs[name]:
                return f"it has {name}={value!r}, and this one {theirs[name]!r}"
        return ""


@dataclass(frozen=True)
class Part:
    """What became of the samples from place `start` in the order up to `stop`."""

    start: int
    stop: int
    file: str | None
    """`None` if every sample was filtered or skipped."""
    rows: int
    size: int
    bad_samples: tuple[BadSample, ...]

    @staticmethod
    def stem(start: int, stop: int) -> str:
        """Sorting by name gives the order of the samples."""
        return f"part-{start:012}-{stop:012}"

    def to_json(self) -> dict[str, Any]:
        bad = [{"position": bad.position, "name": bad.name, "reason": bad.reason} for bad in self.bad_samples]
        return {**vars(self), "bad_samples": bad}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        if fields["file"] is not None and not DATA_FILE.fullmatch(fields["file"]):
            raise ValueError(f"{fields['file']!r} is no name that raypipe gives")
        bad = tuple(BadSample(0, **one) for one in fields["bad_samples"])
        return cls(int(fields["start"]), int(fields["stop"]), fields["file"], fields["rows"], fields["size"], bad)


@dataclass(frozen=True)
class Manifest:
    """What `write_parquet` and `write_webdataset` return."""

    job: Job
    complete: bool = False
    shares_folder: bool = False
    """`overwrite=True` began the job beside other files."""
    types: Mapping[str, str] | None = None
    """The columns' types, which the first file settles."""
    parts: tuple[Part, ...] = ()

    @property
    def files(self) -> list[str]:
        """The data files' names, in the order of their samples."""
        return [part.file for part in self.parts if part.file]

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def bad_samples(self) -> list[BadSample]:
        """What `on_error="skip"` left out, in this run or an earlier one."""
        return [bad for part in self.parts for bad in part.bad_samples]

    def __repr__(self) -> str:
        return f"Manifest({self.rows:,} rows in {len(self.files):,} files, {len(self.bad_samples):,} bad samples)"

    def to_json(self) -> dict[str, Any]:
        parts = [part.to_json() for part in self.parts]
        return {"format": FORMAT, "version": VERSION, **vars(self), "job": asdict(self.job), "parts": parts}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        if fields["format"] != FORMAT:
            raise ValueError(f"its format is not {FORMAT!r}")
        if fields["version"] != VERSION:
            raise ValueError(f"it has version {fields['version']}, and this raypipe reads {VERSION}")
        parts = tuple(map(Part.from_json, fields["parts"]))
        return cls(Job(**fields["job"]), fields["complete"], fields["shares_folder"], fields["types"], parts)


def dumps(record: Manifest | Part) -> bytes:
    return json.dumps(record.to_json(), indent=1).encode() + b"\n"


def loads(cls: type[Manifest | Part], text: bytes, path: str) -> Any:
    try:
        return cls.from_json(json.loads(text))
    except (KeyError, TypeError, ValueError) as error:
        raise WriteError(
            f"{path} cannot be used ({error!r}), so raypipe cannot tell which files it wrote there, and has "
            "touched none. Write to another folder, or empty this one."
        ) from None
