"""Keep a run's model in the files that Darknet itself loads."""

import glob
import itertools
from pathlib import Path

from rewarm.files.atomic import write_bytes
from rewarm.formats import darknet
from rewarm.model.model import ModelData


class RunFiles:
    """NAME.cfg, NAME.names, NAME.data, NAME_last.weights and NAME_best.weights, beside the run's own snapshots.

    Files of another origin are never replaced: NAME gets a number instead.
    """

    def __init__(self, model: ModelData, folder: Path) -> None:
        self.resumed, self.cfg, self.labels = model.progress is not None, model.origin.documents["cfg"], model.labels
        name = Path(model.origin.name).name or "model"
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        self.stem = next(folder / each for each in names if self.is_free(folder / each))
        for path, content in self.texts(self.stem).items():
            if not path.exists():
                write_bytes(path, content)

    def note(self) -> str:
        listed = ", ".join(each.name for each in self.texts(self.stem))
        return f"For Darknet itself, the folder also gets {listed}, and {self.stem.name}_last and _best.weights."

    def texts(self, stem: Path) -> dict[Path, bytes]:
        texts = {".cfg": self.cfg}
        if self.labels:
            texts[".names"] = "".join(f"{each}\n" for each in self.labels).encode(errors="replace")
            texts[".data"] = f"classes = {len(self.labels)}\nnames = {stem.absolute()}.names\n".encode(errors="replace")
        return {Path(f"{stem}{suffix}"): content for suffix, content in texts.items()}

    def is_free(self, stem: Path) -> bool:
        texts = self.texts(stem)
        same = {path: path.is_file() and path.read_bytes() == texts[path] for path in texts if path.exists()}
        if self.resumed and same.get(Path(f"{stem}.cfg")) and same.get(Path(f"{stem}.names"), True):
            return True
        return all(same.values()) and not any(stem.parent.glob(f"{glob.escape(stem.name)}_*.weights"))

    def write(self, mark: str, model: ModelData) -> None:
        darknet.write(model, Path(f"{self.stem}_{mark}.weights"))
