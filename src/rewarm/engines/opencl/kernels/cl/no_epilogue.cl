INLINE float epilogue1(float value, long row, int column EPILOGUE_PARAMETERS) { return value; }
INLINE float8 epilogue8(float8 value, long row, int column EPILOGUE_PARAMETERS) { return value; }
