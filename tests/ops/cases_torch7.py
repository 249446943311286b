from rewarm.model.ops.layout import CentredConcat
from rewarm.model.ops.pooling import AdaptivePool
from tests.ops.table import Case


def cases(random):
    yield Case(CentredConcat(1), [(2, 3, 7, 6), (2, 2, 4, 5), (2, 1, 7, 2)])
    yield Case(AdaptivePool("max", (3, 2)), [(2, 3, 7, 6)])
    yield Case(AdaptivePool("average", (2, 4)), [(2, 3, 6, 7)])
