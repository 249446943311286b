from rewarm.model.ops.convolution import BorrowedLinear
from rewarm.model.ops.losses import ContrastiveDivergence, WassersteinLoss
from rewarm.model.ops.selection import CropTo, OneHot
from rewarm.model.record import Table
from tests.ops.table import Case


def cases(random):
    yield Case(CropTo((4, 3)), [(2, 3, 7, 6)])
    yield Case(OneHot(4), [random.integers(0, 4, (3, 1))])
    yield Case(OneHot(3, axis=2), [random.integers(0, 3, (2, 2, 1, 4))])
    yield Case(BorrowedLinear(5, transposed=True), [(3, 7)])
    yield Case(ContrastiveDivergence(5, rounds=2), [random.random((4, 6))], {0: random.normal(0, 0.5, (5, 6))})
    distributions = [random.dirichlet([2] * size, 3) for size in (4, 5)]
    yield Case(WassersteinLoss(Table.of(random.random((4, 5))), 2.0, rounds=3), distributions)
