// Built-ins of the device that ptile does not model. Each is an error only in a kernel that reaches it, so the file's
// other kernels can run. Short names such as `vadd` are left out, as users give them to kernels of their own.
#pragma once

#define PTILE_UNMODELLED(name)                                                                  \
    template <class... Operands> PTILE_INLINE void name(Operands&&...) {                        \
        ptile::unsupported("the device's `" #name "`", "write it with PTO's instructions");     \
    }

PTILE_UNMODELLED(load_cbuf_to_ca) PTILE_UNMODELLED(load_cbuf_to_cb)
PTILE_UNMODELLED(copy_matrix_cc_to_gm) PTILE_UNMODELLED(copy_matrix_cc_to_cbuf) PTILE_UNMODELLED(copy_cbuf_to_fbuf)
PTILE_UNMODELLED(set_fpc) PTILE_UNMODELLED(set_quant_pre)

#if __PTILE_ARCH__ == 220
PTILE_UNMODELLED(set_nd_para) PTILE_UNMODELLED(vector_dup)
#else
PTILE_UNMODELLED(load_cbuf_to_ca_mx) PTILE_UNMODELLED(load_cbuf_to_cb_mx) PTILE_UNMODELLED(mad_mx)
PTILE_UNMODELLED(vlds) PTILE_UNMODELLED(vldas) PTILE_UNMODELLED(vldus)
namespace pto { struct UnalignReg {}; }
#endif
