#include "phases.cl"

// Each phase has panels of its own; or, if MERGED, all phases' few columns share a panel.
#define PANEL_COLUMNS (MERGED ? PHASES * COLUMNS : COLUMNS)
#define PHASE_PANELS CEIL_DIV(PANEL_COLUMNS, LANES * VECTORS)
#define PANELS (MERGED ? PHASE_PANELS : PHASES * PHASE_PANELS)
