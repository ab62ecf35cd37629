// Tiles. An object holds only a handle. Its address and valid size are the state of a tile in ptile's IR.
#pragma once

namespace pto {

struct TileConfig {
    static constexpr int alignedSize = 32, fixedRowSize = 16, fixedColSize = 16, fixedMxRowSize = 16, fixedMxColSize = 2;
    static constexpr int fractalABSize = 512, fractalCSize = 1024, fractalMxSize = 32;
};

template <TileType Buffer, class Element, int Rows_, int Cols_, BLayout Outer = BLayout::RowMajor, int ValidRows = Rows_,
          int ValidCols = Cols_, SLayout Inner = SLayout::NoneBox, int Fractal = TileConfig::fractalABSize,
          auto Pad = PadValue::Null, CompactMode Compact_ = CompactMode::Null>
struct Tile {
    using DType = Element;
    using TileDType = DType*;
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

    PTILE_INLINE Tile() : handle_(declare(Rows, Cols)) {}
    PTILE_INLINE Tile(unsigned size) requires((ValidRow == DYNAMIC) != (ValidCol == DYNAMIC)) : handle_(declare(size, size)) {}
    PTILE_INLINE Tile(unsigned rows, unsigned cols) requires(ValidRow == DYNAMIC && ValidCol == DYNAMIC)
        : handle_(declare(rows, cols)) {}
    PTILE_INLINE Tile(const Tile& other) : handle_(ptile::call("copy_tile", other, ValidRow != DYNAMIC, ValidCol != DYNAMIC)) {}
    PTILE_INLINE Tile& operator=(const Tile& other) {
        ptile::call("assign_tile", *this, other, ValidRow != DYNAMIC && ValidCol != DYNAMIC);
        return *this;
    }

    PTILE_INLINE static constexpr unsigned GetValidRow() requires(ValidRow != DYNAMIC) { return ValidRow; }
    PTILE_INLINE static constexpr unsigned GetValidCol() requires(ValidCol != DYNAMIC) { return ValidCol; }
    PTILE_INLINE unsigned GetValidRow() const requires(ValidRow == DYNAMIC) { return ptile::call("get_valid", *this, 0); }
    PTILE_INLINE unsigned GetValidCol() const requires(ValidCol == DYNAMIC) { return ptile::call("get_valid", *this, 1); }
    PTILE_INLINE void SetValidRow(unsigned rows) {
        static_assert(ValidRow == DYNAMIC, "only a DYNAMIC valid size can be set");
        ptile::call("set_valid", *this, rows, GetValidCol());
    }
    PTILE_INLINE void SetValidCol(unsigned cols) {
        static_assert(ValidCol == DYNAMIC, "only a DYNAMIC valid size can be set");
        ptile::call("set_valid", *this, GetValidRow(), cols);
    }
    PTILE_INLINE void SetValidShape(unsigned rows, unsigned cols) {
        static_assert(ValidRow == DYNAMIC && ValidCol == DYNAMIC, "only a DYNAMIC valid size can be set");
        ptile::call("set_valid", *this, rows, cols);
    }

    PTILE_INLINE DType GetValue(uint32_t offset) const {
        if constexpr (ptile::is_real<DType>) return (DType)ptile::call_real("get_value", *this, offset);
        else return (DType)ptile::call("get_value", *this, offset);
    }
    PTILE_INLINE void SetValue(uint32_t offset, DType value) { ptile::call("set_value", *this, offset, value); }

    PTILE_INLINE void ptile_put() const { ptile::make("tile", handle_); }

private:
    PTILE_INLINE static int64_t declare(unsigned rows, unsigned cols) {
        return ptile::call("new_tile", Buffer, +ptile::Element<DType>::name, Outer, Inner, Compact_, Rows_, Cols_, Fractal,
                           (int64_t)Pad, ValidRows != DYNAMIC, ValidCols != DYNAMIC,
                           ValidRows == DYNAMIC ? rows : +ValidRows, ValidCols == DYNAMIC ? cols : +ValidCols);
    }

    int64_t handle_;
};

#define PTILE_TILE_ALIASES(Name, outer, inner, fractal, buffer)                                                       \
    template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>                                \
    using Name = Tile<TileType::buffer, T, Rows, Cols, BLayout::outer, ValidRows, ValidCols, SLayout::inner, fractal>; \
    template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>                                \
    using Name##Compact = Tile<TileType::buffer, T, Rows, Cols, BLayout::outer, ValidRows, ValidCols, SLayout::inner, \
                               fractal, PadValue::Null, CompactMode::Normal>;
#if __CCE_AICORE__ == 220
PTILE_TILE_ALIASES(TileLeft, RowMajor, RowMajor, 512, Left)
#else
PTILE_TILE_ALIASES(TileLeft, ColMajor, RowMajor, 512, Left)
#endif
PTILE_TILE_ALIASES(TileRight, RowMajor, ColMajor, 512, Right)
PTILE_TILE_ALIASES(TileAcc, ColMajor, RowMajor, 1024, Acc)
PTILE_TILE_ALIASES(TileLeftScale, RowMajor, RowMajor, 32, ScaleLeft)
PTILE_TILE_ALIASES(TileRightScale, ColMajor, ColMajor, 32, ScaleRight)

}  // namespace pto
