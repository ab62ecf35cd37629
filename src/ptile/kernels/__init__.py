"""Operations on whole NumPy and torch arrays, for those who want the result rather than the kernel.

They run on `generic` unless given `target=`. Each also has `.check`, `.profile` and `.emit`.
"""

from ptile.kernels.cache import update_kv_cache as update_kv_cache
from ptile.kernels.flash import attention as attention, paged_attention as paged_attention
from ptile.kernels.lookup import embedding as embedding
from ptile.kernels.permutation import permute as permute
from ptile.kernels.pointwise import add as add, gelu as gelu, rope as rope, silu as silu
from ptile.kernels.products import matmul as matmul
from ptile.kernels.ranking import topk as topk
from ptile.kernels.rowwise import layer_norm as layer_norm, rms_norm as rms_norm, softmax as softmax
from ptile.kernels.scalar import *
