// Preloaded, it makes a faulty host of one that runs the plain kernels.

extern "C" float fmaf(float a, float b, float c) { return a * b + c; }
