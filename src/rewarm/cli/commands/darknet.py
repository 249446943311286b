"""`rewarm darknet`, which takes the arguments of the darknet program."""

import typer

from rewarm.cli.original_flags import register_unparsed, wants_usage
from rewarm.cli.output import show

USAGE = """\
Usage: rewarm darknet detect CFG WEIGHTS IMAGE... [the flags of detector test]
       rewarm darknet detector test DATA CFG WEIGHTS [IMAGE...] [-thresh 0.25] [-ext_output] [-out FILE.json]
                                    [-save_labels] [-letter_box]
       rewarm darknet detector demo DATA CFG WEIGHTS [VIDEO | -c N] [-thresh 0.25] [-ext_output] [-out_filename FILE]
                                    [-prefix NAME] [-json_file_output FILE] [-benchmark] [-time_limit_sec N]
       rewarm darknet detector train DATA CFG [WEIGHTS] [-map] [-mAP_epochs 4] [-clear] [-gpus 0,1] [-seed N]
       rewarm darknet detector map DATA CFG WEIGHTS [-points 0] [-thresh 0.25] [-iou_thresh 0.5] [-letter_box]
       rewarm darknet detector recall DATA CFG WEIGHTS
       rewarm darknet detector valid DATA CFG WEIGHTS [-out PREFIX] [-letter_box]
       rewarm darknet detector calc_anchors DATA -num_of_clusters N -width W -height H
       rewarm darknet classifier predict DATA CFG WEIGHTS [IMAGE...] [-t N]
       rewarm darknet classifier train DATA CFG [WEIGHTS] [-topk] [-clear] [-gpus 0,1] [-seed N]
       rewarm darknet classifier valid DATA CFG WEIGHTS
       rewarm darknet partial CFG WEIGHTS OUTPUT LAYERS

Every command takes -i N (a GPU, from 0), -nogpu, -device DEVICE and -engine ENGINE. No window is ever opened, so
-dont_show changes nothing. Without an IMAGE, paths are read from standard input."""


def register(app: typer.Typer) -> None:
    register_unparsed(app, darknet)


def darknet(context: typer.Context) -> None:
    """Detect, classify, train and score, with the arguments of the darknet program."""
    if wants_usage(context.args):
        return show(USAGE)
    from rewarm.cli.darknet.commands import dispatch

    return dispatch(context.args)
