def get_rtol_atol(op_name, dtype, rtol=5e-3, atol=5e-3):
    """The tolerances for an operator. No operator has its own."""
    return rtol, atol
