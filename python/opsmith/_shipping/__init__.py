"""Takes a built kernel out of its process.

interface
    A kernel as data: its graph, and where each argument, captured array and result goes.
archive, values
    That data as a file.
loaded
    That data as a kernel again.
export
    That data as a C function.
files
    How those are written.
"""
