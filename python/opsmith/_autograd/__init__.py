"""Kernels inside PyTorch. These modules are loaded only once the user has imported it.

eager
    A call on tensors that require gradients, as a node of autograd.
dynamo
    What torch.compile traces in place of a call.
custom_op
    The operator that stands for the call in its graph.
shapes
    The results of that operator, found without running it.
"""
