from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewarm import RewarmError
from rewarm.formats.mocha.julia.statements import parse
from rewarm.formats.mocha.julia.values import Unknown
from rewarm.formats.mocha.script import Script


def value_of(text):
    return Script(Path("net.jl")).follow(parse(text, "net.jl"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 + 3 * 4 ^ 2 - -1", 51),
        ("-2^2", -4),
        ("1_000 / 4 + 1f-1 * 0 + 0x10", 266.0),
        ("n = 3; 2n + div(-7, 2) + 7 % 4", 6),
        ("const a, b = 1, 2\nb += a\nb", 3),
        ("x = 1 +\n  2 # a comment\n#= over #= nested =#\nlines =#\nx", 3),
        ('i = 2; "ip$(i - 1)-$i \\$ # $("in")"', "ip1-2 $ # in"),
        ('Symbol("conv", 1)', "conv1"),
        ('@sprintf("snapshot-%06d", 12)', "snapshot-000012"),
        ("@windows ? false : true", True),
        ("1 < 2 <= 2 && !(3 in (1, 2)) ? :yes : :no", "yes"),
        ("if 1 > 2\n 1\nelseif true\n 2\nelse\n 3\nend", 2),
        ("[i^2 for i = 1:2:7 if i != 3]", [1, 25, 49]),
        ("a = [1, 2, 3, 4]; [a[2:end-1]..., a[end]]", [2, 3, 4]),
        ("a = [1, 2]; [a; 3\n 4]", [1, 2, 3, 4]),
        ("[1 -2; 3 - 4 5][2, 1]", -1.0),
        ("a = Int[]\nfor i in 1:9\n i == 2 && continue\n i > 4 && break\n push!(a, i)\nend\na", [1, 3, 4]),
        ("n = 1\nwhile n < 100; n *= 3; end\nn", 243),
        ("map(1:3) do i\n 10i\nend", [10, 20, 30]),
        ("f(x, y=2; z=3) = x + y + z\n(f(1), f(1, 1), f(1; z=0))", (6, 5, 3)),
        ("function f{T}(x::T, rest...)\n  return x + length(rest)\nend\nf(1, 2, 3)", 3),
        ("function f()\n global n = 4\nend\nf(); n", 4),
        ("d = Dict(:a => 1); d[:b] = 2; d[:a] + get(d, :b, 0)", 3),
        ("X = rand(20, 100); W = rand(20, 5); size(W' * X .+ rand(5, 1))", (5, 100)),
        ('size(reshape(h5read("x.h5", "x"), 4, 4, 1, 9)[:, :, :, 1:3])', (4, 4, 1, 3)),
        ("round(Int, 2.6) + floor(Int, sqrt(10))", 6),
        ("type T <: Coffee\n x::Int\nend\nusing A, B\nimport C: d\n7", 7),
        ("n = 5\nplot(:(a + b), r\"[)\", `ls`, 'c') do x\n x ⊗ 2\nend\nn", 5),
        ("n = 5\nfor i = 1:10^12\n println(i)\nend\nn", 5),
    ],
)
def test_constants_are_followed(text, expected):
    assert value_of(text) == expected


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("a = 1\nb = parse(Int, ARGS[1])\n2b + a", 2),
        ("n = 1\nif rand() > 0.5\n n = 2\nend\nn", 2),
        ("a = [1]\nfor line in eachline(f)\n push!(a, 2)\nend\na", 2),
        ("a = [1, 2]\nshuffle!(a)\na", 2),
        ("n = 1\n\nn = 1 ⊗ 2\nn", 3),
        ("n = 1\n@eval n = 2\nn", 2),
        ("function f()\n isfile(p) && return 1\n 2\nend\nf()", 2),
        ("f(x) = f(x)\nf(1)", 1),
        ("10^10^10", 1),
        ("n = 0\nwhile true\n n += 1\nend\nn", 2),
    ],
)
def test_what_cannot_be_followed_is_never_guessed(text, line):
    value = value_of(text)
    assert isinstance(value, Unknown)
    assert value.place == f"net.jl:{line}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\nb = f(1,\n 2\nc = 3", r"net.jl:2: this '\(' is never closed"),
        ("a = [1, 2)\n", r"net.jl:1: this '\)' does not close"),
        ('a = 1\nb = "text\n', "net.jl:2: the string"),
        ("\n#= comment", "net.jl:2: the comment"),
        ("for i = 1:3\n a = i\n", "net.jl:1: the block"),
        ("(" * 5000, "nesting"),
        ('"$(' * 5000, "nesting"),
        ("f(n) = n == 0 ? 0 : f(n - 1) + f(n - 1) + f(n - 1)\nf(20)", "number of steps"),
    ],
    ids=lambda each: each[:20],
)
def test_broken_and_endless_scripts_are_refused(text, message):
    with pytest.raises(RewarmError, match=message):
        value_of(text)


def test_nothing_in_a_script_is_carried_out(script):
    path = script('run(`touch made`)\nopen("made", "w") do f\n write(f, "x")\nend\nrm("net.jl")')
    Script(path).read(path.read_text(), path)
    assert list(path.parent.iterdir()) == [path]


def _joined(children):
    operators = st.sampled_from([("+", int.__add__), ("-", int.__sub__), ("*", int.__mul__)])
    blanks = st.sampled_from(["", " ", "\n", " # c\n", " #= c =# "])
    return st.builds(
        lambda left, operator, blank, right: (
            f"({left[0]} {operator[0]}{blank}{right[0]})",
            operator[1](left[1], right[1]),
        ),
        children,
        operators,
        blanks,
        children,
    )


@given(st.recursive(st.integers(-20, 20).map(lambda number: (f"({number})", number)), _joined, max_leaves=10))
def test_arithmetic_survives_any_layout(case):
    assert value_of(case[0]) == case[1]
