"""A stand-in for Metal: our shaders, in its language, on the CPU. check_metal.py runs it."""
