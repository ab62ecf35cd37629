// Views of global memory. They are plain values: an instruction hands the lifter their fields.
#pragma once

namespace pto {

constexpr int DYNAMIC = -1;

namespace GlobalTensorDim {
constexpr int DIM_0 = 0, DIM_1 = 1, DIM_2 = 2, DIM_3 = 3, DIM_4 = 4, TOTAL_DIM = 5;
}

}  // namespace pto

namespace ptile {

// How many of the first `count` entries are given at run time.
template <int64_t... Entries> constexpr int dynamic_among(int count) {
    int found = 0, k = 0;
    ((found += k++ < count && Entries == pto::DYNAMIC), ...);
    return found;
}

// Entry K of five, from the type, or from the values that a constructor is given: all five, or the dynamic ones.
template <int K, int64_t... Entries, class... Given> PTILE_INLINE constexpr int64_t entry(Given... given) {
    constexpr int count = sizeof...(Given);
    static_assert(count == 0 || count == 5 || count == dynamic_among<Entries...>(5), "give one value for each DYNAMIC entry");
    if constexpr (Entries...[K] != pto::DYNAMIC) return Entries...[K];
    else if constexpr (count == 0) return 1;
    else return given...[count == 5 ? K : dynamic_among<Entries...>(K)];
}

}  // namespace ptile

namespace pto {

#define PTILE_FIVE_ENTRIES(Name, values, constants)                                                                     \
    template <int64_t A = DYNAMIC, int64_t B = DYNAMIC, int64_t C = DYNAMIC, int64_t D = DYNAMIC, int64_t E = DYNAMIC>  \
    struct Name {                                                                                                       \
        static constexpr int64_t constants[5] = {A, B, C, D, E};                                                        \
        int64_t values[5];                                                                                              \
        template <class... Given>                                                                                       \
            requires(__is_constructible(int64_t, Given) && ...)                                                         \
        PTILE_INLINE constexpr Name(Given... given)                                                                     \
            : values{ptile::entry<0, A, B, C, D, E>(given...), ptile::entry<1, A, B, C, D, E>(given...),                \
                     ptile::entry<2, A, B, C, D, E>(given...), ptile::entry<3, A, B, C, D, E>(given...),                \
                     ptile::entry<4, A, B, C, D, E>(given...)} {}                                                       \
    };
PTILE_FIVE_ENTRIES(Shape, shape, staticShape)
PTILE_FIVE_ENTRIES(Stride, stride, staticStride)

template <class Element, class Shape_, class Stride_, Layout Layout_ = Layout::ND> struct GlobalTensor {
    using Shape = Shape_;
    using Stride = Stride_;
    using DType = __remove_cv(Element);
    using RawDType = DType;
    static constexpr Layout layout = Layout_;
    static constexpr auto& staticShape = Shape::staticShape;
    static constexpr auto& staticStride = Stride::staticStride;

    PTILE_INLINE GlobalTensor(DType* data, const Shape& shape = {}, const Stride& stride = {})
        : data_(data), shape_(shape), stride_(stride) {}
    GlobalTensor() = default;

    PTILE_INLINE DType* data() const { return data_; }
    PTILE_INLINE int64_t GetShape(int k) const { return shape_.shape[k]; }
    PTILE_INLINE int64_t GetStride(int k) const { return stride_.stride[k]; }
    template <int K> static constexpr int64_t GetShape() { return staticShape[K]; }
    template <int K> static constexpr int64_t GetStride() { return staticStride[K]; }

    PTILE_INLINE void ptile_put() const {
        ptile::make("view", data_, ptile::Element<DType>::name, Layout_, size<0>(), size<1>(), size<2>(), size<3>(),
                    size<4>(), step<0>(), step<1>(), step<2>(), step<3>(), step<4>());
    }

    DType* data_;

private:
    template <int K> PTILE_INLINE int64_t size() const {
        if constexpr (constexpr int64_t fixed = staticShape[K]; fixed != DYNAMIC) return fixed;
        else return shape_.shape[K];
    }
    template <int K> PTILE_INLINE int64_t step() const {
        if constexpr (constexpr int64_t fixed = staticStride[K]; fixed != DYNAMIC) return fixed;
        else return stride_.stride[K];
    }

    Shape shape_;
    Stride stride_;
};

}  // namespace pto
