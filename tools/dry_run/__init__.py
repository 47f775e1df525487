"""The parts of dry_gpu.py.

mesa        fetches the drivers, builds layer.c and intel_shim.c, and starts Python on one
workloads   what a name on the command line runs
child       the process on a no-op device, which marks each warm run in the layer's log
measure     starts a child
log         turns the log into figures, with spirv and rdna
goals       judges the figures
"""
