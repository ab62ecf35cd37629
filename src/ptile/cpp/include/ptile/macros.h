// PTO's macros. They are not precompiled with `library.h`, as a file may test them before it includes PTO.
#pragma once

#if __PTILE_ARCH__ == 220
#define PTO_NPU_ARCH_A2A3
#else
#define PTO_NPU_ARCH_A5
#define CCE_VL 256  // the bytes of a vector register
#define PTO_DIV_ROUNDUP(size, unit) (((size) + (unit) - 1) / (unit))
#define PTO_CEIL(size, unit) ((unit) * PTO_DIV_ROUNDUP(size, unit))
#endif

#define PTO_INLINE inline
#define PTO_INTERNAL inline
#define PTO_INST inline
#define OP_NAME(name)
#define OP_TYPE(name)
#define PTO_STATIC_ASSERT(...) static_assert(__VA_ARGS__)
#define PTO_CPU_ASSERT(...) ((void)0)
#ifdef _DEBUG
#define PTO_ASSERT(condition, message) ((condition) ? (void)0 : trap())
#else
#define PTO_ASSERT(condition, message) ((void)0)
#endif
#define PTO_SYNCALL_AIV_KERNEL_META(kernel) static_assert(true)
#define PTO_SYNCALL_AIC_KERNEL_META(kernel) static_assert(true)
#define PTO_SYNCALL_MIX_AIC_KERNEL_META(kernel, cubes, vectors) \
    static_assert(cubes == 1 && vectors == 2, "ptile does not model a block with other than two vector cores")
#define EVENT_ID_MAX 8
