"""Triton-Ascend kernels. `tilewright emit` copies functions from here, so they import only Triton.

Tensors are contiguous, but for a product's transposed operands, and strides count elements. A
pointer that is None stands for an argument that the call lacks. The planner counts the buffers
that the compiler makes of each kernel, so a change here may need one in
src/plan/ascend/triton/account.cpp.
"""
