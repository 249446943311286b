"""Integer index expressions: sums of variables and floor quotients, kept in a simplified form.

There is no remainder: a % m is a - m * (a // m), so that undoing a reshape cancels by plain addition.
Every variable and every numerator is non-negative, which makes C's truncating division the right one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class Atom(NamedTuple):
    """A value in [low, high]: the variable named `text`, or `numerator` // `divisor`."""

    text: str
    low: int
    high: int
    numerator: Index | None = None
    divisor: int = 1


class Index:
    """constant + the sum of factor * atom. `text` is the C expression, and decides equality."""

    __slots__ = ("constant", "high", "low", "terms", "text", "variables")

    def __init__(self, constant: int = 0, terms: Iterable[tuple[Atom, int]] = ()) -> None:
        self.constant = self.low = self.high = constant
        self.terms = tuple(sorted((term for term in terms if term[1]), key=lambda term: term[0].text))
        self.variables: frozenset[str] = frozenset()
        parts = []
        for atom, factor in self.terms:
            self.low += factor * (atom.low if factor > 0 else atom.high)
            self.high += factor * (atom.high if factor > 0 else atom.low)
            self.variables |= atom.numerator.variables if atom.numerator else {atom.text}
            parts.append(atom.text if factor == 1 else f"{atom.text} * {factor}")
        if constant or not parts:
            parts.append(str(constant))
        self.text = " + ".join(parts)

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms) if other else self
        return combination((self, other), (1, 1))

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, scale: int) -> Index:
        return self if scale == 1 else combination((self,), (scale,))

    def __mod__(self, divisor: int) -> Index:
        return self - self // divisor * divisor

    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        if self.low // divisor == self.high // divisor:
            return Index(self.low // divisor)
        whole, rest = self._split(divisor)
        if rest.low // divisor == rest.high // divisor:
            return whole + rest.low // divisor
        for common in sorted({math.gcd(factor, divisor) for _, factor in rest.terms} - {1}, reverse=True):
            coarse, fine = rest._split(common)
            if fine.high < common:
                return whole + coarse // (divisor // common)
        for atom, factor in rest.terms:
            if atom.numerator and factor == 1:
                others = rest - Index(0, [(atom, 1)])
                return whole + (atom.numerator + others * atom.divisor) // (atom.divisor * divisor)
        quotient = Atom(f"(({rest.text}) / {divisor})", rest.low // divisor, rest.high // divisor, rest, divisor)
        return whole + Index(0, [(quotient, 1)])

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """Return (whole, rest) with self == whole * divisor + rest, and no negative factor in rest."""
        return (
            Index(self.constant // divisor, [(atom, factor // divisor) for atom, factor in self.terms]),
            Index(self.constant % divisor, [(atom, factor % divisor) for atom, factor in self.terms]),
        )

    def substitute(self, values: Mapping[str, Index]) -> Index:
        if self.variables.isdisjoint(values):
            return self
        parts = [
            atom.numerator.substitute(values) // atom.divisor
            if atom.numerator
            else values.get(atom.text) or Index(0, [(atom, 1)])
            for atom, _ in self.terms
        ]
        return combination(parts, [factor for _, factor in self.terms], self.constant)

    def at(self, values: Mapping[str, int]) -> int:
        """Evaluate, taking missing variables as zero."""
        return self.constant + sum(
            factor * (atom.numerator.at(values) // atom.divisor if atom.numerator else values.get(atom.text, 0))
            for atom, factor in self.terms
        )

    def slope(self, name: str) -> int | None:
        """Return the factor of a variable, or None if the expression is not linear in it."""
        slope = 0
        for atom, factor in self.terms:
            if atom.text == name:
                slope = factor
            elif atom.numerator and name in atom.numerator.variables:
                return None
        return slope


ZERO = Index()


def variable(name: str, size: int) -> Index:
    """Return a variable that runs over range(size)."""
    return Index(0, [(Atom(name, 0, size - 1), 1)]) if size > 1 else ZERO


def combination(parts: Sequence[Index], factors: Sequence[int], constant: int = 0) -> Index:
    terms: dict[Atom, int] = {}
    for part, scale in zip(parts, factors, strict=True):
        constant += part.constant * scale
        for atom, factor in part.terms:
            terms[atom] = terms.get(atom, 0) + factor * scale
    return Index(constant, terms.items())


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Return the strides of an array whose axes lie in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def unflatten(flat: Index, shape: Sequence[int]) -> tuple[Index, ...]:
    """Return the row-major coordinates of a flat position that lies inside `shape`."""
    coordinates, outer = [], ZERO
    for size, stride in zip(shape, dense_strides(shape), strict=True):
        if size == 1:
            coordinates.append(ZERO)
            continue
        here = flat // stride
        coordinates.append(here - outer * size)
        outer = here
    return tuple(coordinates)
