"""Operators for quantized LLM inference, with the same bits on CPU and GPU.

Arguments are NumPy arrays or PyTorch tensors. Results are of the first argument's kind, on its
device, and every operator takes ``out=``.
"""

import sys as _sys
import typing as _typing

from tilewright._ascend import ReplayReport as ReplayReport
from tilewright._ascend import Violation as Violation
from tilewright._ascend import check_plan as check_plan
from tilewright._ascend import replay as replay
from tilewright._cache import KVCache as KVCache
from tilewright._compare import compare as compare
from tilewright._core import ArgumentError as ArgumentError
from tilewright._core import Comparison as Comparison
from tilewright._core import DeviceError as DeviceError
from tilewright._core import Plan as Plan
from tilewright._core import ReplayError as ReplayError
from tilewright._core import Spec as Spec
from tilewright._core import __version__ as __version__
from tilewright._core import cuda_device_count as cuda_device_count
from tilewright._core import get_instruction_set as get_instruction_set
from tilewright._core import get_num_threads as get_num_threads
from tilewright._core import instruction_sets as instruction_sets
from tilewright._core import set_instruction_set as set_instruction_set
from tilewright._core import set_num_threads as set_num_threads
from tilewright._dealing import core_tiles as core_tiles
from tilewright._model.generating import Generation as Generation
from tilewright._model.model import Model as Model
from tilewright._model.model import load_model as load_model
from tilewright._ops import CACHE_OPERATORS as _CACHE_OPERATORS
from tilewright._ops import OPERATORS as _OPERATORS
from tilewright._plan import plan as plan
from tilewright._rope_table import rope_table as rope_table
from tilewright._structures import tiling_bytes as tiling_bytes
from tilewright._structures import tiling_header as tiling_header
from tilewright._weight import Weight as Weight
from tilewright._weight import pack_weight as pack_weight
from tilewright._weight import quantize_weight as quantize_weight

if _typing.TYPE_CHECKING:
    from tilewright._ops.attention import *
    from tilewright._ops.elementwise import *
    from tilewright._ops.experts import *
    from tilewright._ops.functions import *
    from tilewright._ops.layout import *
    from tilewright._ops.matmul import *
    from tilewright._ops.norm import *
    from tilewright._ops.quant import *
    from tilewright._ops.reduce import *
    from tilewright._ops.tokens import *
else:
    globals().update(_OPERATORS | _CACHE_OPERATORS)
    __all__ = sorted([*(name for name in dir() if not name.startswith("_")), "__version__"])

# Older pickles, such as a saved model that holds `tw.silu`, look for operators in these modules.
for _module in ("elementwise", "layout", "math", "matmul", "norm", "quant", "reduce"):
    _sys.modules[f"{__name__}._{_module}"] = _sys.modules[__name__]
