"""`rewarm waifu2x`, which takes the flags of waifu2x.lua and train.lua."""

import typer

from rewarm.cli.original_flags import register_unparsed, wants_usage
from rewarm.cli.output import show

USAGE = """\
Usage: rewarm waifu2x -i IMAGE | -l LIST [-o PATTERN] [-m noise|scale|noise_scale|user] [-noise_level 0..3]
                      [-model_dir FOLDER] [-name NAME] [-scale 2] [-crop_size 256] [-tta 0|1] [-tta_level 2|4|8]
                      [-depth 8|16] [-resume 0|1] [-q 0|1] [-gpu N | -device DEVICE] [-engine ENGINE]
       rewarm waifu2x train [-data_dir FOLDER] [-model_dir FOLDER] [-model NAME | -resume FILE]
                      [-method noise|scale|noise_scale] [-noise_level 0..3] [-style art|photo] [-loss NAME]
                      [-epoch N] [-test IMAGE] [-save_history 0|1] [-seed N] [-gpu N,... | -device DEVICE]
                      [-engine ENGINE] [-SETTING VALUE]...

In PATTERN, %s is the input's name without its suffix and %d or %06d its number in the list.
The settings are train.lua's, such as -crop_size, -batch_size, -patches and -learning_rate."""


def register(app: typer.Typer) -> None:
    register_unparsed(app, waifu2x)


def waifu2x(context: typer.Context) -> None:
    """Convert images or train, with the flags of waifu2x.lua and train.lua."""
    arguments = context.args
    if wants_usage(arguments):
        show(USAGE)
    elif arguments[0] == "train":
        from rewarm.cli.waifu2x.training import train

        train(arguments[1:])
    else:
        from rewarm.cli.waifu2x.converting import convert

        convert(arguments)
