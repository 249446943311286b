from rewarm.model.ops.preparation import CropTo, OneHot
from tests.ops.table import Case


def cases(random):
    yield Case(CropTo((4, 3)), [(2, 3, 7, 6)])
    yield Case(OneHot(4), [random.integers(0, 4, (3, 1))])
    yield Case(OneHot(3, axis=2), [random.integers(0, 3, (2, 2, 1, 4))])
