INLINE float epilogue1(float value, long row, int column EPILOGUE_PARAMETERS) { return value; }
INLINE float8 epilogue8(float8 value, long row, int column EPILOGUE_PARAMETERS) { return value; }
INLINE float16 epilogue16(float16 value, long row, int column EPILOGUE_PARAMETERS) { return value; }
