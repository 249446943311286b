#include "cpu/transpose.cl"
#include "winograd_transforms.cl"
