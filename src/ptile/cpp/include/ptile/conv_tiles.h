// A ConvTile keeps its shape and its settings in the object, and hands them to the lifter at each use.
#pragma once

namespace pto {

template <int... Sizes> struct ConvTileShape {
    static constexpr int totalDimCount = sizeof...(Sizes), dynamicDimCount = ((Sizes == DYNAMIC) + ...);
    static constexpr int64_t staticShape[6] = {Sizes...};
};

#define PTILE_SETTING(Name, Type, first)                       \
    Type ptile_##Name = first;                                 \
    PTILE_INLINE Type Get##Name() const { return ptile_##Name; } \
    PTILE_INLINE void Set##Name(Type value) { ptile_##Name = value; }

template <TileType Buffer, class Element, int Size, Layout Layout_, class Shape_> struct ConvTile {
    using DType = Element;
    using ShapeType = Shape_;
    using TileDType = typename MemoryQualifier<Buffer, DType>::type;
    static constexpr TileType Loc = Buffer;
    static constexpr Layout layout = Layout_;
    static constexpr int bufferSize = Size, totalDimCount = Shape_::totalDimCount, dynamicDimCount = Shape_::dynamicDimCount;
    static constexpr auto& staticShape = Shape_::staticShape;

    int64_t shape[6] = {staticShape[0], staticShape[1], staticShape[2], staticShape[3], staticShape[4], staticShape[5]};
    ptile::TileHandle ptile_handle = declare();

    PTILE_INLINE ConvTile() {}
    template <class... Sizes> PTILE_INLINE explicit ConvTile(int64_t first, Sizes... rest) { SetDynamicShape(first, rest...); }

    template <class... Sizes> PTILE_INLINE void SetDynamicShape(Sizes... sizes) {
        static_assert(sizeof...(Sizes) == dynamicDimCount && (__is_same(Sizes, int64_t) && ...),
                      "give one int64_t for each DYNAMIC entry");
        set_from<0>(sizes...);
        ptile::call("note_conv_shape", ptile_handle.needing(0), shape[0], shape[1], shape[2], shape[3], shape[4], shape[5]);
    }
    PTILE_INLINE int64_t GetShape(int k) const { return k >= 0 && k < totalDimCount ? shape[k] : -1; }
    PTILE_INLINE TileDType data() const { return (TileDType)ptile::call("get_address", ptile_handle); }

    PTILE_SETTING(FmapH, uint16_t, 0) PTILE_SETTING(FmapW, uint16_t, 0) PTILE_SETTING(ChannelSize, uint16_t, 0)
    PTILE_SETTING(FilterH, uint16_t, 1) PTILE_SETTING(FilterW, uint16_t, 1)
    PTILE_SETTING(StrideH, uint8_t, 1) PTILE_SETTING(StrideW, uint8_t, 1)
    PTILE_SETTING(DilationH, uint8_t, 1) PTILE_SETTING(DilationW, uint8_t, 1)
    PTILE_SETTING(PadValue, DType, {}) PTILE_SETTING(Transpose, bool, false)
    PTILE_SETTING(RepeatTime, uint8_t, 1) PTILE_SETTING(RepeatStride, uint16_t, 0) PTILE_SETTING(RepeatMode, uint8_t, 0)
#if __PTILE_ARCH__ == 220
    static constexpr int ptile_DstStride = 0, ptile_DstMposition = 0;
#else
    PTILE_SETTING(DstStride, uint16_t, 0) PTILE_SETTING(DstMposition, uint16_t, 0)
#endif
    uint8_t ptile_padding[4] = {0, 0, 0, 0};
    PTILE_INLINE uint8_t GetPadList(uint8_t side) const { return ptile_padding[side]; }
    PTILE_INLINE void SetPadList(uint8_t side, uint8_t size) { ptile_padding[side] = size; }
    PTILE_INLINE const uint8_t* GetPadListArray() const { return ptile_padding; }
    PTILE_INLINE void SetPadListArray(const uint8_t* sizes) {
        SetPadList(0, sizes[0]), SetPadList(1, sizes[1]), SetPadList(2, sizes[2]), SetPadList(3, sizes[3]);
    }

    // The order is that of `ConvSettings` in `reader/conv_tiles.py`.
    PTILE_INLINE void ptile_put() const {
        __ptile_begin();
        ptile_handle.ptile_put();
        ptile::make("words", shape[0], shape[1], shape[2], shape[3], shape[4], shape[5]);
        ptile::put(ptile_padding);
        ptile::make("words", ptile_FmapH, ptile_FmapW, ptile_ChannelSize);
        ptile::make("words", ptile_FilterH, ptile_FilterW, ptile_StrideH, ptile_StrideW, ptile_DilationH, ptile_DilationW,
                    pad_value(), ptile_Transpose, ptile_RepeatTime, ptile_RepeatStride, ptile_RepeatMode, +ptile_DstMposition);
        ptile::put(+ptile_DstStride);
        __ptile_make("conv_tile");
    }

private:
    PTILE_INLINE auto pad_value() const {
        if constexpr (__is_class(DType)) return __builtin_bit_cast(uint8_t, ptile_PadValue);
        else return ptile_PadValue;
    }
    template <int Nth> PTILE_INLINE void set_from() {}
    template <int Nth, class... Rest> PTILE_INLINE void set_from(int64_t first, Rest... rest) {
        if constexpr (staticShape[Nth] != DYNAMIC) set_from<Nth + 1>(first, rest...);
        else shape[Nth] = first, set_from<Nth + 1>(rest...);
    }
    PTILE_INLINE ptile::TileHandle declare() {
        return {ptile::call("new_conv_tile", Buffer, +ptile::Element<DType>::name, (int)Layout_, Size, ptile::is_automatic,
                            +totalDimCount, shape[0], shape[1], shape[2], shape[3], shape[4], shape[5]),
                !ptile::is_automatic * ptile::TileHandle::address_bit};
    }
};

template <class T> struct is_conv_tile : std::false_type {};
template <TileType Buffer, class T, int Size, Layout L, class Shape>
struct is_conv_tile<ConvTile<Buffer, T, Size, L, Shape>> : std::true_type {};
template <class T> constexpr bool is_conv_tile_v = is_conv_tile<T>::value;

}  // namespace pto
