"""Everything between a user's call and the tracer or the compiled kernel.

A call enters `_core.Dispatcher`, which flattens it, finds a `_core.Variant` that accepts it and
launches that, all in C++. The Python here runs only when no variant does:

kernel, built, cache, verify
    The public objects, and their caches of variants.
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
targets
    Which processor a variant is compiled for.
"""
