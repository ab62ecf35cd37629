// Views of global memory. They are plain values: an instruction hands the lifter their fields.
#pragma once

namespace pto {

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

// Entry `Nth` of five, from the type, or from the values that a constructor is given: all five, or the dynamic ones.
template <int Nth, int64_t... Entries, class... Given> PTILE_INLINE constexpr int64_t entry(Given... given) {
    constexpr int count = sizeof...(Given);
    static_assert(count == 0 || count == 5 || count == dynamic_among<Entries...>(5), "give one value for each DYNAMIC entry");
    if constexpr (Entries...[Nth] != pto::DYNAMIC) return Entries...[Nth];
    else if constexpr (count == 0) return 1;
    else return (int64_t)given...[count == 5 ? Nth : dynamic_among<Entries...>(Nth)];
}

}  // namespace ptile

namespace pto {

#define PTILE_FIVE_ENTRIES(Name, values, constants)                                                                     \
    template <int64_t At0 = DYNAMIC, int64_t At1 = DYNAMIC, int64_t At2 = DYNAMIC, int64_t At3 = DYNAMIC,               \
              int64_t At4 = DYNAMIC>                                                                                    \
    struct Name {                                                                                                       \
        static constexpr int64_t constants[5] = {At0, At1, At2, At3, At4};                                              \
        int64_t values[5];                                                                                              \
        template <class... Given, class = std::enable_if_t<(__is_constructible(int64_t, Given) && ...)>>                \
        PTILE_INLINE constexpr Name(Given... given)                                                                     \
            : values{ptile::entry<0, At0, At1, At2, At3, At4>(given...),                                                \
                     ptile::entry<1, At0, At1, At2, At3, At4>(given...),                                                \
                     ptile::entry<2, At0, At1, At2, At3, At4>(given...),                                                \
                     ptile::entry<3, At0, At1, At2, At3, At4>(given...),                                                \
                     ptile::entry<4, At0, At1, At2, At3, At4>(given...)} {}                                             \
    };
PTILE_FIVE_ENTRIES(Shape, shape, staticShape)
PTILE_FIVE_ENTRIES(Stride, stride, staticStride)

template <class Element, class Shape_, class Stride_, Layout Layout_ = Layout::ND> struct GlobalTensor {
    using Shape = Shape_;
    using Stride = Stride_;
    using DType = std::remove_cv_t<Element>;
    using RawDType = DType;
    static constexpr Layout layout = Layout_;
    static constexpr auto& staticShape = Shape::staticShape;
    static constexpr auto& staticStride = Stride::staticStride;

    PTILE_INLINE GlobalTensor(DType* data, const Shape& shape = {}, const Stride& stride = {})
        : data_(data), shape_(shape), stride_(stride) {}
    PTILE_INLINE GlobalTensor() : data_(nullptr) {}

    PTILE_INLINE DType* data() const { return data_; }
    PTILE_INLINE int64_t GetShape(int k) const { return shape_.shape[k]; }
    PTILE_INLINE int64_t GetStride(int k) const { return stride_.stride[k]; }
    template <int Nth> static constexpr int64_t GetShape() {
        static_assert(staticShape[Nth] != DYNAMIC, "a DYNAMIC entry is read with GetShape(k)");
        return staticShape[Nth];
    }
    template <int Nth> static constexpr int64_t GetStride() {
        static_assert(staticStride[Nth] != DYNAMIC, "a DYNAMIC entry is read with GetStride(k)");
        return staticStride[Nth];
    }
    template <int... Nth> PTILE_INLINE void SetShape(decltype(int64_t(Nth))... sizes) {
        static_assert(((staticShape[Nth] == DYNAMIC) && ...), "only a DYNAMIC entry can be set");
        ((shape_.shape[Nth] = sizes), ...);
    }
    template <int... Nth> PTILE_INLINE void SetStride(decltype(int64_t(Nth))... steps) {
        static_assert(((staticStride[Nth] == DYNAMIC) && ...), "only a DYNAMIC entry can be set");
        ((stride_.stride[Nth] = steps), ...);
    }

    PTILE_INLINE void ptile_put() const {
        ptile::make("view", (int64_t)data_, ptile::Element<DType>::name, Layout_, size<0>(), size<1>(), size<2>(), size<3>(),
                    size<4>(), step<0>(), step<1>(), step<2>(), step<3>(), step<4>());
    }

    DType* data_;

private:
    template <int Nth> PTILE_INLINE int64_t size() const {
        if constexpr (constexpr int64_t fixed = staticShape[Nth]; fixed != DYNAMIC) return fixed;
        else return shape_.shape[Nth];
    }
    template <int Nth> PTILE_INLINE int64_t step() const {
        if constexpr (constexpr int64_t fixed = staticStride[Nth]; fixed != DYNAMIC) return fixed;
        else return stride_.stride[Nth];
    }

    Shape shape_;
    Stride stride_;
};

template <class T> struct remove_gm { using type = T; };
template <class T> using remove_gm_t = std::remove_cv_t<T>;
template <class T> struct is_global : std::false_type {};
template <class T, class Shape, class Stride, Layout L> struct is_global<GlobalTensor<T, Shape, Stride, L>> : std::true_type {};
template <class T> constexpr bool is_global_data_v = is_global<T>::value;

}  // namespace pto

namespace ptile {

struct Five { int64_t at[5]; };

// The five sizes of a matrix in a layout. `block` is the number of elements in 32 bytes.
PTILE_INLINE constexpr Five matrix_sizes(pto::Layout layout, int64_t block, int64_t rows, int64_t cols) {
    using L = pto::Layout;
    return layout == L::NZ        ? Five{1, cols / block, rows / 16, 16, block}
           : layout == L::MX_A_ZZ ? Five{1, rows / 16, cols / 2, 16, 2}
           : layout == L::MX_B_NN ? Five{1, cols / 16, rows / 2, 16, 2}
           : layout == L::MX_A_ND ? Five{1, 1, rows, cols / 2, 2}
           : layout == L::MX_A_DN ? Five{1, 1, cols / 2, rows, 2}
           : layout == L::MX_B_ND ? Five{1, 1, rows / 2, cols, 2}
           : layout == L::MX_B_DN ? Five{1, 1, cols, rows / 2, 2}
                                  : Five{1, 1, 1, rows, cols};
}

// Its five strides, where it fills its memory.
PTILE_INLINE constexpr Five matrix_strides(pto::Layout layout, int64_t block, int64_t rows, int64_t cols) {
    using L = pto::Layout;
    const int64_t all = rows * cols;
    return layout == L::NZ        ? Five{all, rows * block, 16 * block, block, 1}
           : layout == L::MX_A_ZZ ? Five{all, cols * 16, 32, 2, 1}
           : layout == L::MX_B_NN ? Five{all, rows * 16, 32, 2, 1}
           : layout == L::MX_A_ND ? Five{all, all, cols, 2, 1}
           : layout == L::MX_A_DN ? Five{all, all, rows * 2, 2, 1}
           : layout == L::MX_B_ND ? Five{all, all, cols * 2, 2, 1}
           : layout == L::MX_B_DN ? Five{all, all, rows, 2, 1}
           : layout == L::DN      ? Five{all, all, all, 1, rows}
                                  : Five{all, all, all, cols, 1};
}

// The constants of a matrix's Shape or Stride. An entry is DYNAMIC if two trial values for the DYNAMIC sides make it differ.
template <auto Rule, class T, int64_t Rows, int64_t Cols, pto::Layout L> struct Matrix {
    static constexpr int block = 32 / sizeof(T);
    static constexpr int64_t trial(int k, int64_t side) {
        return Rule(L, block, Rows == pto::DYNAMIC ? side : Rows, Cols == pto::DYNAMIC ? side : Cols).at[k];
    }
    static constexpr int64_t fixed(int k) { return trial(k, 64) == trial(k, 128) ? trial(k, 64) : pto::DYNAMIC; }
    static_assert(L != pto::Layout::NZ || ((Rows < 0 || Rows % 16 == 0) && (Cols < 0 || Cols % block == 0)),
                  "an NZ matrix is made of whole fractals");
};

}  // namespace ptile

namespace pto {

#define PTILE_MATRIX(Name, Entries, rule)                                                                               \
    template <class T, int64_t Rows = DYNAMIC, int64_t Cols = DYNAMIC, Layout L = Layout::ND,                           \
              class M = ptile::Matrix<ptile::rule, T, Rows, Cols, L>>                                                   \
    struct Name : Entries<M::fixed(0), M::fixed(1), M::fixed(2), M::fixed(3), M::fixed(4)> {                            \
        using Parent = Entries<M::fixed(0), M::fixed(1), M::fixed(2), M::fixed(3), M::fixed(4)>;                        \
        static constexpr int C0Size = L == Layout::NZ ? M::block : 2;                                                   \
        template <class... Given,                                                                                       \
                  class = std::enable_if_t<sizeof...(Given) != 2 && (__is_constructible(int64_t, Given) && ...)>>       \
        PTILE_INLINE constexpr Name(Given... given) : Parent(given...) {}                                               \
        PTILE_INLINE constexpr Name(int64_t rows, int64_t cols) : Name(ptile::rule(L, M::block, rows, cols)) {}         \
        PTILE_INLINE constexpr explicit Name(ptile::Five n) : Parent(n.at[0], n.at[1], n.at[2], n.at[3], n.at[4]) {}    \
    };
PTILE_MATRIX(TileShape2D, Shape, matrix_sizes)
PTILE_MATRIX(BaseShape2D, Stride, matrix_strides)

}  // namespace pto
