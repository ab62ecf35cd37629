"""Where PTO's C++ departs from the rule.

The rule: an instruction is a call of its name in capitals, with its operands in order. Its options, which are its
keyword-only parameters, are the leading template arguments. Trailing options are left out while they are defaults.
"""

# Template arguments that do not follow the rule. An operand stands for its type, and is skipped in a form that lacks
# it. An option with `?` is left out wherever it is the default, as that selects another overload. One
# with `!` is always given, as C++ has no default for it.
TEMPLATES = {
    "tstore": "phase? src dst atomic relu",
    "tstore_fp": "src dst fp atomic relu",
    "tmov": "grp_axis? phase? dst src acc_mode? relu",
    "tmov_fp": "phase? dst src fp acc_mode? relu",
    "textract": "dst src acc_mode? relu",
    "textract_fp": "dst src fp acc_mode? relu",
    "tinsert": "mode? dst src acc_mode? relu",
    "tinsert_fp": "dst src fp acc_mode? relu",
    "tgather": "dst src k_value counts tmp mask_pattern axis cmp_mode!",
    "tci": "dst tmp start descending!",
    "ttri": "dst upper!",
    "tmrgsort": "dst tmp src0 src1 src2 src3 exhausted!",
    "thistogram": "byte!",
    "tquant": "grp_axis! mx_alg! interleave? quant_type! store_mode? dst src exp max scaling scale_alg",
    "timg2col": "dst src mode",
    **dict.fromkeys(("setfmatrix", "set_img2col_rpt", "set_img2col_padding"), "src mode"),
    "syncall": "core_type!",
}

# The enumeration of `precision`, less its suffix "Algorithm". Instructions that are not here have no such choice.
ALGORITHMS = {
    **dict.fromkeys(("tdiv", "tdivs", "trowexpanddiv", "tcolexpanddiv"), "Div"),
    **{"texp": "Exp", "tlog": "Log", "tsqrt": "Sqrt", "trsqrt": "Rsqrt", "trecip": "Recip", "tpow": "Pow"},
    **{"tpows": "Pow", "tfmod": "Fmod", "tfmods": "FmodS", "trem": "Rem", "trems": "RemS"},
}

ENUMERATIONS = {"FillPadMode": "TFillPadMode"} | {name: f"comm::{name}" for name in ("NotifyOp", "WaitCmp", "ReduceOp")}

# Operands that are converted, because their types choose among overloads.
OPERAND_TYPES = {
    "pre_quant_scalar": "uint64_t",
    "block_len": "uint32_t",
    **dict.fromkeys(("index_row", "index_col", "index_row0", "index_col0", "index_row1", "index_col1"), "uint16_t"),
    **dict.fromkeys(("row_idx", "col_idx", "pos_m", "pos_k"), "uint16_t"),
}

# The hardware's own operations keep their lower-case names.
INTRINSICS = frozenset(
    {"set_flag", "wait_flag", "pipe_barrier", "get_buf", "rls_buf", "set_intra_block", "wait_intra_block"}
)
