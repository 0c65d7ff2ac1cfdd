"""Everything between a user's call and the tracer or the compiled kernel.

A call enters `_core.Dispatcher`, which flattens it, finds a `_core.Variant` that accepts it and
launches that, all in C++. The Python here runs only when no variant does:

kernel, built, spec, cache
    The public objects, and their caches of variants.
verify, profile, trial, explanation
    Looking into a kernel; a trial runs it and leaves the caller's arrays alone.
specialise
    Traces one call, again if its arrays turn out to overlap or its sizes cannot stay symbolic.
rebinding, stand_ins, admission
    The copy of the function that the trace runs, and a guard for all that it reaches.
inputs, numbers, history, overlap
    Which tracer stands for each array and number.
plan, results
    What the variant checks, passes and returns at each call.
foreign, host_arrays, device_arrays
    Arrays that are not plain ndarrays.
targets, settings
    Which processor a variant is compiled for, and the environment variables that are read.
trees
    Nested arguments and results.
"""
