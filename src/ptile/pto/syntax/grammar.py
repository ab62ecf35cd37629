"""The custom syntax of operations. That of an instruction stands with its declaration, in this notation.

In a format, `%a` is an operand, `%a*` a list of them, and `%a?` a list in which integers may stand too. `:a` is the
type of each of `a`, `!` the types of the results, and `#a` an attribute. `{}` is an optional dictionary of attributes,
and `%=` a list of `name = %value : type`. `()` is a signature that says nothing new. `(? ... )?` is present if its
first item is, and `(? , :a )?` if the operand is. The rest is literal.

`ins(%:)` and `outs(%:)` are the clauses that list an instruction's operands and then their types. `ins(%{}:)` and
`ins(%,{}:)` have the attributes in between, and `ins(%:,)` types each operand where it stands. These differ only in
how they are written: each is read in any of the four ways, and also with `fp` or `pre_quant` before an operand or an
axis at the end. An operand may also go by the name of its parameter.
"""

from functools import cache
from typing import TypeAlias

Format: TypeAlias = tuple["str | Format", ...]

_MIXED = "[ %offsets? ] [ %sizes? ] [ %strides? ]"
_SUBBLOCK = "(? aiv_subblockid ( %subblock ) )?"
_FORMATS = {
    "arith.addi arith.subi arith.muli arith.shli": "%a , %b (? overflow < ~ > )? {} : !",
    "arith.divsi arith.divui arith.ceildivsi arith.ceildivui arith.floordivsi arith.remsi arith.remui arith.andi "
    "arith.ori arith.xori arith.shrsi arith.shrui arith.minsi arith.maxsi arith.minui arith.maxui": "%a , %b {} : !",
    "arith.addf arith.subf arith.mulf arith.divf arith.remf arith.minimumf arith.maximumf arith.minnumf "
    "arith.maxnumf math.powf": "%a , %b (? fastmath < ~ > )? {} : !",
    "arith.negf math.absf math.absi math.floor math.ceil math.roundeven math.sqrt": "%a (? fastmath < ~ > )? {} : !",
    "arith.index_cast arith.index_castui arith.extsi arith.extui arith.trunci arith.sitofp arith.uitofp arith.fptosi "
    "arith.fptoui arith.extf arith.truncf arith.bitcast builtin.unrealized_conversion_cast": "%a {} : :a to !",
    "arith.cmpi arith.cmpf": "#predicate , %a , %b (? fastmath < ~ > )? {} : :a",
    "arith.select": "%condition , %a , %b {} : !",
    "scf.yield func.return": "{} (? %values* : :values )?",
    "scf.condition": "( %condition ) {} (? %values* : :values )?",
    "memref.alloc memref.alloca": "( ) {} : !",
    "memref.dealloc pto.set_ffts": "%source {} : :source",
    "memref.cast": "%source {} : :source to !",
    "memref.reinterpret_cast": "%source to offset : [ %offsets? ] , sizes : [ %sizes? ] , strides : [ %strides? ] {} "
    ": :source to !",
    "memref.subview": f"%source {_MIXED} {{}} : :source to !",
    "memref.dim": "{} %source , %axis : :source",
    "memref.load": "%source [ %indices* ] {} : :source",
    "memref.store": "%value , %source [ %indices* ] {} : :source",
    "pto.addptr": "%source , %offset {} : :source -> !",
    "pto.load_scalar": "%source [ %offset ] {} : :source -> !",
    "pto.store_scalar": "%value , %source [ %offset ] {} : :source , :value",
    "pto.make_tensor_view": "%source , shape = [ %shape* ] , strides = [ %strides* ] {} : !",
    "pto.partition_view": "%source , offsets = [ %offsets* ] , sizes = [ %sizes* ] {} : :source (? -> ! )?",
    "pto.get_tensor_view_dim pto.get_tensor_view_stride": "%source , %axis : :source -> ! {}",
    "pto.alloc_tile pto.alloc_multi_tile": "(? addr = %addr )? (? valid_row = %rows )? (? valid_col = %cols )? {} : !",
    "pto.multi_tile_get": "%source [ %slot ] {} : :source -> !",
    "pto.declare_tile pto.declare_eventid_array pto.declare_local_array pto.declare_struct pto.declare_global "
    "pto.declare_tile_memref": "{} -> !",
    "pto.subview": "%source [ %offsets* ] sizes #sizes (? valid [ %rows , %cols ] )? {} : :source (? -> ! )?",
    "pto.get_validshape": "%source {} : :source",
    "pto.set_validshape": "%source , %rows , %cols {} : :source",
    "pto.bitcast pto.treshape pto.castptr pto.ptrtoint pto.inttoptr pto.tile_valid_rows pto.tile_valid_cols "
    "pto.get_prefetch_async_session ptile.cast_ptr": "%source {} : :source -> !",
    "pto.tassign": "%source , %addr {} : :source -> !",
    "pto.tgetval": "ins ( %source , %offset : :source , :offset ) outs : ! {}",
    "pto.get_block_idx pto.get_block_num pto.get_subblock_idx pto.get_subblock_num pto.trap": "{}",
    "pto.print": "ins ( #format , %value : :value ) {}",
    "pto.yield": "( %values* ) {} : ()",
    "ptile.target": "#name",
    "pto.set_flag pto.wait_flag": "[ #src_pipe , #dst_pipe , #event_id ] {}",
    "pto.set_flag_dyn pto.wait_flag_dyn": "[ #src_pipe , #dst_pipe , %id ] {}",
    "pto.record_event pto.wait_event": "[ #src_op , #dst_op , #event_id ] {}",
    "pto.cmo.cacheinvalid": "(? all #space )? (? %source single_cache_line (? : :source )? )? {}",
    "pto.fence.barrier_all": "#scope {}",
    "pto.barrier": "#pipe {}",
    "pto.barrier_sync": "[ #op_type ] {}",
    "pto.get_buf pto.rls_buf pto.get_buf_dyn pto.rls_buf_dyn": "(? [ )? #op_type , %id? (? ] )? {}",
    "pto.sync.set pto.sync.wait pto.set_cross_block pto.wait_cross_block pto.set_intra_block "
    "pto.wait_intra_block": "#pipe , %id? {}",
    "pto.syncall": "( (? %values* : :values )? ) mode = #mode , core_type = #core_type {}",
    "pto.make_prefetch_async_context": "( %source : :source ) {} -> !",
    "pto.tprefetch_async": "( %source , %context : :source , :context ) {} -> !",
    "pto.struct_get": "%source #path {} : :source -> !",
    "pto.struct_set": "%source #path , %value {} : :source , :value",
    "pto.local_array_get": "%source [ %indices* ] {} : :source -> !",
    "pto.local_array_set": "%source [ %indices* ] , %value {} : :source , :value",
    "pto.eventid_array_get": "%source [ %index ] {} : :source",
    "pto.eventid_array_set": "%source [ %index ] , %value {} : :source",
    "pto.reserve_buffer pto.import_reserved_buffer": "{} {} -> !",
    "pto.aic_initialize_pipe pto.aiv_initialize_pipe": "{} ( %= ) {}",
    "pto.initialize_l2l_pipe": "{} ( %local : :local (? , %peer : :peer )? ) {} -> !",
    "pto.initialize_l2g2l_pipe": "{} ( %gm : :gm (? , %local : :local )? (? , %peer : :peer )? ) {} -> !",
    "pto.tpush_to_aiv pto.tpush_to_aic": f"( %tile : :tile ) {{}} {_SUBBLOCK} {{}}",
    "pto.tpop_from_aic pto.tpop_from_aiv": f"(? ( %rows , %cols ) )? {{}} {_SUBBLOCK} {{}} -> !",
    "pto.talloc_to_aiv pto.talloc_to_aic": "{} {} -> !",
    "pto.tfree_from_aic pto.tfree_from_aiv": "(? ( %tile : :tile ) )? {} {}",
    "pto.tpush pto.tpop": f"( %tile , %pipe : :tile , :pipe ) {{}} {_SUBBLOCK} {{}}",
    "pto.talloc": "( %tile , %pipe : :tile , :pipe ) {} {}",
    "pto.tfree": "( %pipe* : :pipe ) {} {}",
    "pto.set_quant_scalar pto.set_quant_vector": "( %value : :value ) {} {}",
    "pto.tsync": "ins(%:) {}",
    "pto.tsetval": "ins(%:) outs(%:) {}",
    # PTOAS has dropped these, and `pto.migration` replaces them.
    "pto.bind_tile": "%source (? , %rows , %cols )? {} : :source -> !",
    "pto.pointer_cast": "( %addr* ) (? %rows , %cols )? {} : !",
    "pto.subset": "%source [ %offsets* ] sizes #sizes {} : :source",
}


@cache
def compiled(text: str) -> Format:
    groups: list[list[str | Format]] = [[]]
    for item in text.split():
        if item == "(?":
            groups.append([])
        elif item == ")?":
            inner = tuple(groups.pop())
            groups[-1].append(inner)
        else:
            groups[-1].append(item)
    return tuple(groups[0])


FORMATS = {name: compiled(text) for names, text in _FORMATS.items() for name in names.split()}

BY_KEYWORD = compiled("( %= ) {} (? -> ! )?")
"""Any instruction, with the parameters of its Python function: for what PTOAS has no spelling of."""

# The operands in MLIR's generic form, where their order is not that of a format.
_GENERIC = {
    "pto.store_scalar": "%source %offset %value",
    "pto.aic_initialize_pipe pto.aiv_initialize_pipe": "%gm_slot_buffer* %gm_slot_tensor* %c2v_consumer_buf* "
    "%v2c_consumer_buf*",
    "pto.tfree": "%pipe* %pipe",
    "pto.syncall": "%values* %values*",
    "scf.for": "%start %stop %step %values*",
    "scf.if": "%condition",
    "scf.while func.call": "%values*",
    "arith.constant builtin.module func.func pto.section.cube pto.section.vector pto.fusion_region "
    "scf.execute_region": "",
    "pto.tsetval": "%outs %ins*",
}
GENERIC = {name: text.split() for names, text in _GENERIC.items() for name in names.split()}


def is_clause(item: str) -> bool:
    return "(%" in item


def operand_order(format: Format) -> list[str]:
    """`%a` for each group of exactly one operand, and `%a*` for each other."""
    order = []
    for item in format:
        optional = not isinstance(item, str)
        for part in item if optional else (item,):
            if isinstance(part, str) and is_clause(part):
                order.append("%ins*" if part.startswith("ins") else "%outs")
            elif isinstance(part, str) and part.startswith("%"):
                order.append(part.rstrip("*?") + "*" * (optional or part[-1] in "*?"))
    return order
