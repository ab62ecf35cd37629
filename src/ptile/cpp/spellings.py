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
    "tmov": "phase? dst src acc_mode? relu",
    "tmov_fp": "phase? dst src fp relu",
    "textract": "dst src acc_mode? relu",
    "textract_fp": "dst src fp relu",
    "tinsert": "dst src acc_mode? relu",
    "tinsert_fp": "dst src fp relu",
    "tgather": "dst src k_value counts tmp mask_pattern axis cmp_mode!",
    "tci": "dst tmp start descending!",
    "ttri": "dst upper!",
    "tmrgsort": "dst tmp src0 src1 src2 src3 exhausted!",
    "thistogram": "byte!",
    "syncall": "core_type!",
}

# The enumeration of `precision`, less its suffix "Algorithm". Instructions that are not here have no such choice.
ALGORITHMS = {
    **dict.fromkeys(("tdiv", "tdivs", "trowexpanddiv", "tcolexpanddiv"), "Div"),
    **{"texp": "Exp", "tlog": "Log", "tsqrt": "Sqrt", "trsqrt": "Rsqrt", "trecip": "Recip", "tpow": "Pow"},
    **{"tpows": "Pow", "tfmod": "Fmod", "tfmods": "FmodS", "trem": "Rem", "trems": "RemS"},
}

ENUMERATIONS = {"FillPadMode": "TFillPadMode"}

# Operands that are converted, because their types choose among overloads.
OPERAND_TYPES = {"pre_quant_scalar": "uint64_t", "index_row": "uint16_t", "index_col": "uint16_t"}
OPERAND_TYPES |= {"row_idx": "uint16_t", "col_idx": "uint16_t", "block_len": "uint32_t"}

# The hardware's own operations keep their lower-case names.
INTRINSICS = frozenset(
    {"set_flag", "wait_flag", "pipe_barrier", "get_buf", "rls_buf", "set_intra_block", "wait_intra_block"}
)
