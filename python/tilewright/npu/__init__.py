"""torch_npu's function names, argument order and defaults, for CPU, CUDA and NPU tensors.

``import tilewright.npu as torch_npu`` lets Ascend model code run elsewhere. An option that isn't
implemented raises `tilewright.ArgumentError`, which names it.
"""

import tilewright.torch as _torch  # noqa: F401  # Lets torch.compile trace the operators.
from tilewright.npu._gating import npu_moe_gating_top_k, npu_moe_gating_top_k_softmax
from tilewright.npu._grouped import npu_grouped_matmul, npu_grouped_matmul_swiglu_quant
from tilewright.npu._layout import npu_transpose
from tilewright.npu._matmul import npu_quant_matmul
from tilewright.npu._norm import (
    npu_add_rms_norm,
    npu_add_rms_norm_dynamic_quant,
    npu_add_rms_norm_quant,
    npu_rms_norm,
)
from tilewright.npu._quant import npu_anti_quant, npu_dynamic_quant, npu_group_quant, npu_quantize
from tilewright.npu._rotary import npu_rotary_mul
from tilewright.npu._routing import npu_moe_init_routing_v2, npu_moe_token_unpermute
from tilewright.npu._scales import npu_trans_quant_param
from tilewright.npu._swiglu import (
    npu_clipped_swiglu,
    npu_dequant_swiglu_quant,
    npu_swiglu,
    npu_swiglu_quant,
)

__all__ = [
    "npu_add_rms_norm",
    "npu_add_rms_norm_dynamic_quant",
    "npu_add_rms_norm_quant",
    "npu_anti_quant",
    "npu_clipped_swiglu",
    "npu_dequant_swiglu_quant",
    "npu_dynamic_quant",
    "npu_group_quant",
    "npu_grouped_matmul",
    "npu_grouped_matmul_swiglu_quant",
    "npu_moe_gating_top_k",
    "npu_moe_gating_top_k_softmax",
    "npu_moe_init_routing_v2",
    "npu_moe_token_unpermute",
    "npu_quant_matmul",
    "npu_quantize",
    "npu_rms_norm",
    "npu_rotary_mul",
    "npu_swiglu",
    "npu_swiglu_quant",
    "npu_trans_quant_param",
    "npu_transpose",
]
