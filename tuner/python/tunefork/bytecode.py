"""The code that torch.compile writes for a call fetches each weight through its layers, to pass it to the graph. That
takes a network longer than its launch, and is of no use once the weights are bound."""

import dis
import sys
import types
from collections.abc import Collection

_FETCHING = {"LOAD_FAST", "LOAD_CONST", "LOAD_ATTR", "BINARY_SUBSCR", "BINARY_OP", "COPY", "STORE_FAST", "EXTENDED_ARG"}
_ARRANGING = {"RESUME", "COPY_FREE_VARS", "NOP", "LOAD_GLOBAL", "PUSH_NULL", "PRECALL", "DELETE_FAST"}
_ARRANGING |= {"BUILD_LIST", "BUILD_TUPLE", "LIST_EXTEND", "UNPACK_SEQUENCE", "SWAP", "POP_TOP", "RETURN_VALUE"}
_ARRANGING |= {"LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_SMALL_INT"}
_MOST_ARGUMENT = 255
# Each release changes the instructions. The code of a later one is left as it is.
_IS_KNOWN = sys.version_info < (3, 14)


def _arguments(instructions: list[dis.Instruction], name: str, count: int) -> list[range] | None:
    """The instructions that compute each argument of the call of that global. None unless they run straight on."""
    start = next(i for i, it in enumerate(instructions) if it.opname == "LOAD_GLOBAL" and it.argval == name)
    start += instructions[start + 1].opname == "PUSH_NULL"
    # By depth of the stack: where it was last.
    depth, ends = 0, {0: start + 1}
    for i, it in enumerate(instructions[start + 1 :], start + 1):
        if it.opname in ("PRECALL", "CALL") and it.arg == depth == count:
            return [range(ends[place], ends[place + 1]) for place in range(count)]
        depth += dis.stack_effect(it.opcode, it.arg)
        if depth < 0 or it.opcode in dis.hasjrel or it.is_jump_target:
            break
        if it.opname != "EXTENDED_ARG":
            ends[depth] = i + 1
    return None


def _skip(words: bytearray, start: int, end: int) -> None:
    """Offsets stay as they are, so the tables of lines and exceptions hold."""
    words[start:end] = bytes((dis.opmap["NOP"], 0)) * ((end - start) // 2)
    for at in range(start, end, 2 * (_MOST_ARGUMENT + 1)):
        words[at : at + 2] = dis.opmap["JUMP_FORWARD"], min(_MOST_ARGUMENT, (end - at) // 2 - 1)


def has_no_effects(code: types.CodeType) -> bool:
    """Whether it makes one call, and otherwise only fetches and arranges."""
    names = [it.opname for it in dis.get_instructions(code) if it.opname != "BINARY_OP" or it.argrepr != "[]"]
    return [it for it in names if it == "BINARY_OP" or it not in _FETCHING | _ARRANGING] == ["CALL"]


def without_arguments(
    code: types.CodeType, name: str, count: int, unwanted: Collection[int]
) -> tuple[types.CodeType, set[int]]:
    """`code` calls the global `name` with `count` arguments. The result leaves out those of the unwanted that it only
    fetches, whose places come with it."""
    instructions = list(dis.get_instructions(code))
    spans = _IS_KNOWN and _arguments(instructions, name, count)
    if not spans:
        return code, set()

    def variables(span: range, action: str) -> set[str]:
        named = [it.argval for it in instructions[span.start : span.stop] if action in it.opname]
        return {name for it in named for name in (it if isinstance(it, tuple) else (it,))}

    omitted, read = set(), variables(range(spans[-1].stop, len(instructions)), "_FAST")
    for place, span in reversed([*enumerate(spans)]):
        only_fetches = all(instructions[i].opname in _FETCHING for i in span)
        if place in unwanted and only_fetches and not variables(span, "STORE_FAST") & read:
            omitted.add(place)
        else:
            read |= variables(span, "LOAD_FAST")
    words, first = bytearray(code.co_code), 0
    for place in sorted(omitted):
        first = first if place - 1 in omitted else instructions[spans[place].start].offset
        if place + 1 not in omitted:
            _skip(words, first, instructions[spans[place].stop].offset)
    for it in instructions[spans[-1].stop :]:
        words[it.offset + 1] = (count - len(omitted)).to_bytes(2)[it.opname != "EXTENDED_ARG"]
        if it.opname == "CALL":
            break
    return code.replace(co_code=bytes(words)), omitted
