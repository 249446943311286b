"""Gather what a report shows of a run."""

from collections.abc import Sequence

from rewarm.api.mistakes import mistakes_of
from rewarm.errors import RewarmError
from rewarm.files.images import DecodedImage
from rewarm.formats import folders, native
from rewarm.report.history import History
from rewarm.report.mistakes import Sample
from rewarm.report.page import ReportedRun
from rewarm.tasks.samples import augmented_batch, samples_of


def reported(history: History, images: Sequence[DecodedImage] = (), samples: bool = True) -> ReportedRun:
    """Show the best snapshot on `images`, and with `samples` on the run's own data."""
    folder = history.folder
    path = next(
        (each for each in (folder / folders.BEST, *folders.native_snapshots(folder)[-1:]) if each.exists()), None
    )
    if path is None or not (samples or images):
        return ReportedRun(history, remark="There is no snapshot yet." if images else "")
    shown, remark = list[Sample](), ""
    try:
        model = native.read(path)
        shown, remark = samples_of(model, path.name, images)
        if not samples:
            return ReportedRun(history, shown, remark)
        return ReportedRun(history, shown, remark, mistakes_of(model, path.name), augmented_batch(model))
    except RewarmError as error:
        return ReportedRun(history, shown, remark if shown else f"None could be made. {error}")
