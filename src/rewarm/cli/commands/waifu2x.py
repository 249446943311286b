"""`rewarm waifu2x`, which takes the flags of waifu2x.lua and train.lua."""

import itertools

import typer

from rewarm.cli.original_flags import register_unparsed, wants_usage
from rewarm.cli.output import show

USAGE = """\
Usage: rewarm waifu2x -i IMAGE | -l LIST [-o PATTERN] [-m noise|scale|noise_scale|user] [-noise_level 0..3]
                      [-model_dir FOLDER] [-name NAME] [-scale 2] [-crop_size 256] [-tta 0|1] [-tta_level 2|4|8]
                      [-depth 8|16] [-resume 0|1] [-q 0|1] [-gpu N | -device DEVICE] [-engine ENGINE]
       rewarm waifu2x -i FILE|FOLDER [-o FILE|FOLDER] [-n -1..3] [-s SCALE | -w WIDTH -h HEIGHT] [-m FOLDER|MODE]
                      [--model_dir FOLDER] [-t TILE] [-x] [-f FORMAT] [-g N | -p cpu|gpu]
       rewarm waifu2x train [-data_dir FOLDER] [-model_dir FOLDER] [-model NAME | -resume FILE]
                      [-method noise|scale|noise_scale|user] [-name NAME]
                      [-noise_level 0..3] [-style art|photo] [-loss NAME]
                      [-epoch N] [-test IMAGE] [-save_history 0|1] [-seed N] [-gpu N,... | -device DEVICE]
                      [-engine ENGINE] [-SETTING VALUE]...

The second form takes the flags of waifu2x-ncnn-vulkan and waifu2x-caffe.
In PATTERN, %s is the input's name without its suffix and %d or %06d its number in the list.
The settings are train.lua's, such as -crop_size, -batch_size, -patches and -learning_rate."""


def register(app: typer.Typer) -> None:
    register_unparsed(app, waifu2x)


def waifu2x(context: typer.Context) -> None:
    """Convert images or train, with the flags of waifu2x.lua, its ports and train.lua."""
    arguments = context.args
    # To waifu2x-caffe, -h with a number is the height.
    has_height = any(word == "-h" and after.isdecimal() for word, after in itertools.pairwise(arguments))
    if wants_usage(arguments) and not has_height:
        show(USAGE)
    elif arguments[0] == "train":
        from rewarm.cli.waifu2x.training import train

        train(arguments[1:])
    else:
        from rewarm.cli.waifu2x.converting import convert

        convert(arguments)
