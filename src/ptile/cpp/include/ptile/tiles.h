// Tiles. An object holds only a handle. Its address and valid size are the state of a tile in ptile's IR.
#pragma once

namespace ptile {

// `unset` has a bit for each thing that the kernel has yet to give the tile, as `Unset` in `reader/tiles.py` lists.
struct TileHandle {
    static constexpr int64_t address_bit = 1, rows_bit = 2, cols_bit = 4;
    int64_t number, unset;

    PTILE_INLINE void ptile_put() const { __ptile_tile(number, unset); }
    // The tile, for a call that needs only these of its properties.
    PTILE_INLINE TileHandle needing(int64_t properties) const { return {number, unset & properties}; }
};

template <class T> PTILE_INLINE T unset() {
    T value;
    return value;
}

// One side of a valid size, which kernels read and assign as a member of the tile.
template <int Axis, bool IsDynamic> struct ValidSide {
    static constexpr int64_t own_bit = TileHandle::rows_bit << Axis;
    TileHandle handle;

    PTILE_INLINE operator unsigned() const { return call("get_valid", handle.needing(own_bit), Axis); }
    PTILE_INLINE unsigned operator=(unsigned size) {
        if constexpr (IsDynamic) call("set_valid_side", handle.needing(0), Axis, size);
        handle.unset &= ~own_bit;
        return size;
    }
    PTILE_INLINE unsigned operator=(const ValidSide& other) { return *this = unsigned(other); }
};

}  // namespace ptile

namespace pto {

namespace TileConfig {
constexpr int alignedSize = 32, fixedRowSize = 16, fixedColSize = 16, fixedMxRowSize = 16, fixedMxColSize = 2;
constexpr int fractalABSize = 512, fractalCSize = 1024, fractalMxSize = 32;
}

template <TileType Buffer, class T> struct MemoryQualifier { using type = T*; };
template <class T> struct MemoryQualifier<TileType::Vec, T> { using type = __ubuf__ T*; };

template <TileType Buffer, class Element, int Rows_, int Cols_, BLayout Outer = BLayout::RowMajor, int ValidRows = Rows_,
          int ValidCols = Cols_, SLayout Inner = SLayout::NoneBox, int Fractal = TileConfig::fractalABSize,
          auto Pad = PadValue::Null, CompactMode Compact_ = CompactMode::Null>
struct Tile {
    using DType = Element;
    using TileDType = typename MemoryQualifier<Buffer, DType>::type;
    static constexpr TileType Loc = Buffer;
    static constexpr BLayout BFractal = Outer;
    static constexpr SLayout SFractal = Inner;
    static constexpr CompactMode Compact = Compact_;
    static constexpr auto PadVal = Pad;
    static constexpr int Rows = Rows_, Cols = Cols_, Numel = Rows * Cols, SFractalSize = Fractal;
    static constexpr int ValidRow = ValidRows, ValidCol = ValidCols;
    static constexpr bool isRowMajor = Outer == BLayout::RowMajor, isBoxedLayout = Inner != SLayout::NoneBox;
    static constexpr bool isInnerRowMajor = Inner == SLayout::RowMajor, isInnerColMajor = Inner == SLayout::ColMajor;
    static constexpr int RowStride = isRowMajor ? Cols : 1, ColStride = isRowMajor ? 1 : Rows;
    static constexpr int ptile_depth = Fractal == 1024 ? 16 : Fractal == 32 ? 2 : 32 / sizeof(DType);  // of a fractal
    static constexpr int InnerRows = !isBoxedLayout ? 1 : isInnerRowMajor ? 16 : ptile_depth;
    static constexpr int InnerCols = !isBoxedLayout ? 1 : isInnerRowMajor ? ptile_depth : 16;
    static constexpr int InnerNumel = InnerRows * InnerCols;
    static_assert(Rows > 0 && Cols > 0 && ValidRow <= Rows && ValidCol <= Cols, "a valid size lies inside the tile's shape");

    union {
        ptile::TileHandle ptile_handle;
        ptile::ValidSide<0, ValidRow == DYNAMIC> RowMaskInternal;
        ptile::ValidSide<1, ValidCol == DYNAMIC> ColMaskInternal;
    };

    PTILE_INLINE Tile() : ptile_handle(declare(Rows, Cols, dynamic_sides)) {}
    template <int Sides = (ValidRow == DYNAMIC) + (ValidCol == DYNAMIC), std::enable_if_t<Sides == 1, int> = 0>
    PTILE_INLINE Tile(unsigned size) : ptile_handle(declare(size, size, 0)) {}
    template <int Sides = (ValidRow == DYNAMIC) + (ValidCol == DYNAMIC), std::enable_if_t<Sides == 2, int> = 0>
    PTILE_INLINE Tile(unsigned rows, unsigned cols) : ptile_handle(declare(rows, cols, 0)) {}
    PTILE_INLINE Tile(const Tile& other)
        : ptile_handle{ptile::call("copy_tile", other.ptile_handle.needing(0)), other.ptile_handle.unset} {}
    PTILE_INLINE Tile& operator=(const Tile& other) {
        ptile::call("assign_tile", ptile_handle.needing(0), other.ptile_handle.needing(0), dynamic_sides != 0);
        ptile_handle.unset = other.ptile_handle.unset;
        ptile_data = ptile::unset<TileDType>();
        return *this;
    }

    template <int N = ValidRow, std::enable_if_t<N != DYNAMIC, int> = 0> PTILE_INLINE static constexpr unsigned GetValidRow() { return N; }
    template <int N = ValidCol, std::enable_if_t<N != DYNAMIC, int> = 0> PTILE_INLINE static constexpr unsigned GetValidCol() { return N; }
    template <int N = ValidRow, std::enable_if_t<N == DYNAMIC, int> = 0> PTILE_INLINE unsigned GetValidRow() const { return RowMaskInternal; }
    template <int N = ValidCol, std::enable_if_t<N == DYNAMIC, int> = 0> PTILE_INLINE unsigned GetValidCol() const { return ColMaskInternal; }
    PTILE_INLINE void SetValidRow(unsigned rows) {
        static_assert(ValidRow == DYNAMIC, "only a DYNAMIC valid size can be set");
        RowMaskInternal = rows;
    }
    PTILE_INLINE void SetValidCol(unsigned cols) {
        static_assert(ValidCol == DYNAMIC, "only a DYNAMIC valid size can be set");
        ColMaskInternal = cols;
    }
    PTILE_INLINE void SetValidShape(unsigned rows, unsigned cols) {
        static_assert(ValidRow == DYNAMIC && ValidCol == DYNAMIC, "only a DYNAMIC valid size can be set");
        ptile::call("set_valid", ptile_handle.needing(0), rows, cols);
        ptile_handle.unset &= ~dynamic_sides;
    }

    // Kernels bind references to the result. TASSIGN updates those, and any other move leaves them without a value.
    PTILE_INLINE const TileDType& data() const { return ptile_data = (TileDType)ptile::call("get_address", placed()); }
    mutable TileDType ptile_data = nullptr;

    // In a tile of fractals an offset names no row and column, so it goes through the pointer.
    PTILE_INLINE DType GetValue(uint32_t offset) const {
        static_assert(Loc == TileType::Vec, "the scalar unit reaches only Vec tiles");
        if constexpr (__is_class(DType)) return {((__ubuf__ uint8_t*)data())[offset]};
        else if constexpr (isBoxedLayout) return data()[offset];
        else if constexpr (ptile::is_real<DType>) return (DType)ptile::call_real("get_value", placed(), offset);
        else return (DType)ptile::call("get_value", placed(), offset);
    }
    PTILE_INLINE void SetValue(uint32_t offset, DType value) {
        static_assert(Loc == TileType::Vec, "the scalar unit reaches only Vec tiles");
        if constexpr (__is_class(DType)) ((__ubuf__ uint8_t*)data())[offset] = __builtin_bit_cast(uint8_t, value);
        else if constexpr (isBoxedLayout) data()[offset] = value;
        else ptile::call("set_value", placed(), offset, value);
    }

    // In the IR this is fixed for a tile, so the object goes on with another tile on the same bytes.
    PTILE_INLINE void SetKAligned(bool aligned) {
        if (aligned) ptile_handle.number = ptile::call("align_k", ptile_handle.needing(0), true);
        else ptile_handle.number = ptile::call("align_k", ptile_handle.needing(0), false);
    }
    PTILE_INLINE bool GetKAligned() const { return ptile::call("is_k_aligned", ptile_handle.needing(0)); }
    PTILE_INLINE void SetMadTF32Mode(RoundMode mode = RoundMode::CAST_ROUND) {
        ptile::call("set_mad_tf32_mode", ptile_handle.needing(0), mode);
    }
    PTILE_INLINE void ResetMadMode() { ptile::call("reset_mad_mode", ptile_handle.needing(0)); }

    PTILE_INLINE void ptile_put() const { ptile_handle.ptile_put(); }

private:
    using Handle = ptile::TileHandle;
    static constexpr int64_t dynamic_sides =
        (ValidRow == DYNAMIC) * Handle::rows_bit + (ValidCol == DYNAMIC) * Handle::cols_bit;

    PTILE_INLINE Handle placed() const { return ptile_handle.needing(Handle::address_bit); }
    PTILE_INLINE static Handle declare(unsigned rows, unsigned cols, int64_t unset) {
        return {ptile::call("new_tile", Buffer, +ptile::Element<DType>::name, Outer, Inner, Compact_, Rows_, Cols_, Fractal,
                            (int64_t)Pad, ptile::is_automatic, ValidRows != DYNAMIC, ValidCols != DYNAMIC,
                            ValidRows == DYNAMIC ? rows : +ValidRows, ValidCols == DYNAMIC ? cols : +ValidCols),
                unset | !ptile::is_automatic * Handle::address_bit};
    }
};

#define PTILE_TILE_ALIASES(Name, outer, inner, fractal, buffer)                                                       \
    template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>                                \
    using Name = Tile<TileType::buffer, T, Rows, Cols, BLayout::outer, ValidRows, ValidCols, SLayout::inner, fractal>; \
    template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>                                \
    using Name##Compact = Tile<TileType::buffer, T, Rows, Cols, BLayout::outer, ValidRows, ValidCols, SLayout::inner, \
                               fractal, PadValue::Null, CompactMode::Normal>;
#if __PTILE_ARCH__ == 220
PTILE_TILE_ALIASES(TileLeft, RowMajor, RowMajor, 512, Left)
#else
PTILE_TILE_ALIASES(TileLeft, ColMajor, RowMajor, 512, Left)
#endif
PTILE_TILE_ALIASES(TileRight, RowMajor, ColMajor, 512, Right)
PTILE_TILE_ALIASES(TileAcc, ColMajor, RowMajor, 1024, Acc)
PTILE_TILE_ALIASES(TileLeftScale, RowMajor, RowMajor, 32, ScaleLeft)
PTILE_TILE_ALIASES(TileRightScale, ColMajor, ColMajor, 32, ScaleRight)

template <class T> struct is_tile : std::false_type {};
template <TileType Buffer, class T, int Rows, int Cols, BLayout Outer, int ValidRows, int ValidCols, SLayout Inner,
          int Fractal, auto Pad, CompactMode Compact>
struct is_tile<Tile<Buffer, T, Rows, Cols, Outer, ValidRows, ValidCols, Inner, Fractal, Pad, Compact>> : std::true_type {};
template <class T> constexpr bool is_tile_data_v = is_tile<T>::value;
template <class T, class = void> constexpr bool is_boxed_tile = false;
template <class T> constexpr bool is_boxed_tile<T, std::enable_if_t<T::isBoxedLayout>> = true;
template <class T> constexpr bool is_boxed_data_v = is_boxed_tile<T>;
template <class T> struct is_Nz_layout : std::bool_constant<!T::isRowMajor && T::isInnerRowMajor> {};
template <class T> struct is_Zn_layout : std::bool_constant<T::isRowMajor && T::isInnerColMajor> {};
template <class T> struct is_Zz_layout : std::bool_constant<T::isRowMajor && T::isInnerRowMajor> {};

}  // namespace pto

namespace ptile {

// For a tile that an instruction is about to give an address.
template <class T> PTILE_INLINE void note_move(T& tile) {
    tile.ptile_handle.unset &= ~TileHandle::address_bit;
    if constexpr (pto::is_tile_data_v<T>) tile.ptile_data = unset<typename T::TileDType>();
}

}  // namespace ptile
