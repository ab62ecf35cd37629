"""The options of `pt.Tile` for each of PTO's layouts."""

LAYOUTS = {
    "ND": {"blayout": "RowMajor", "slayout": "NoneBox"},
    "DN": {"blayout": "ColMajor", "slayout": "NoneBox"},
    "NZ": {"blayout": "ColMajor", "slayout": "RowMajor"},
    "ZN": {"blayout": "RowMajor", "slayout": "ColMajor"},
    "ZZ": {"blayout": "RowMajor", "slayout": "RowMajor"},
    "NN": {"blayout": "ColMajor", "slayout": "ColMajor"},
}
