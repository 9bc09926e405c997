"""Turns the usual loops that reduce or scan over a warp into one call, in which a lane waits once, not five times.

    for (int gap = 16; gap > 0; gap /= 2) sum += __shfl_xor_sync(mask, sum, gap);
    for (int gap = 1; gap < 32; gap *= 2) { float n = __shfl_up_sync(mask, sum, gap); if (lane >= gap) sum += n; }

The result is the same to the last bit. Any other loop is left as it is.
"""

from __future__ import annotations

import re

from torchport.kernels.cuda_cpp.engine.tokens import Code

# The patterns are matched against tokens that are joined by spaces.
_CONSTANT = r"(?:(?:\d\w*|warpSize|[A-Z][A-Z\d_]*|k[A-Z]\w*|[-/*()]|> >) )+"  # and so the same in every lane
_UPDATE = (
    r"(?P<value>\w+(?: \. \w+| \[ \w+ \])*) "
    r"(?:(?P<update>[+*|&^]=)|= (?P=value) (?P<operator>[+*])"
    r"|= (?P<function>(?:std :: )?f?(?:min|max)f?) \( (?P=value) ,) "
)
_MASK = r"(?P<mask>(?:[-~] )?\w+)"
_WIDTH = rf"(?:, (?P<width>{_CONSTANT}))?"
_OPERAND = r"\w+(?: \. \w+)?"
_HALVING = re.compile(
    rf"(?:\w+ )+(?P<gap>\w+) = (?P<first>{_CONSTANT}); (?P=gap) (?:> 0 |> = 1 |!= 0 )?; (?P=gap) (?:/= 2|> > = 1)"
)
_REDUCTION = re.compile(
    rf"{_UPDATE}__shfl_(?P<kind>xor|down)_sync \( {_MASK} , (?P=value) , (?P<gap>\w+) {_WIDTH}\) (?(function)\) );"
)
_DOUBLING = re.compile(
    rf"(?:\w+ )+(?P<gap>\w+) = 1 ; (?P=gap) < (?P<inclusive>= )?(?P<limit>{_CONSTANT}); (?P=gap) (?:\*= 2|< < = 1)"
)
_SCAN = re.compile(
    rf"(?P<declaration>(?:\w+ )+(?P<other>\w+)) = "
    rf"__shfl_up_sync \( {_MASK} , (?P<sent>[^,]+) , (?P<gap>\w+) {_WIDTH}\) ; "
    rf"if \( (?P<position>{_OPERAND}(?: % \w+)?|\( {_OPERAND} [%&] {_CONSTANT}\)) > = (?P=gap) \) (?P<brace>{{ )?"
    rf"{_UPDATE}(?P=other) (?(function)\) );(?(brace) }})"
)


def rewrite(code: Code) -> None:
    if not code.find("__shfl_xor_sync", "__shfl_down_sync", "__shfl_up_sync"):
        return
    for keyword in code.find("for"):
        closer = code.partner(keyword + 1)
        if closer is None:
            continue
        has_braces = code.text(closer + 1) == "{"
        end = code.partner(closer + 1) if has_braces else code.next_of(closer + 1, ";")
        if end is None:
            continue
        first, last = closer + 1 + has_braces, end - has_braces
        header, body = " ".join(code.texts(keyword + 2, closer)), " ".join(code.texts(first, last + 1))
        is_edited = any(token.before or token.after for token in code.tokens[first:last])  # as for a volatile pointer
        if not is_edited and (call := _reduction(header, body)):
            for token in code.tokens[first : last + 1]:
                token.replacement = ""
            code.tokens[first].replacement = f"{{ {call}; break; }}"
        elif has_braces and (call := _scan(header, body)):
            code.tokens[closer + 1].after += f" if ({call}) break;"


def _reduction(header: str, statement: str) -> str | None:
    if not ((loop := _HALVING.fullmatch(header)) and (body := _REDUCTION.fullmatch(statement))):
        return None
    gap = loop["gap"]
    if body["gap"] != gap or gap in f"{body['value']} {body['mask']}".split():
        return None
    arguments = [body["value"], f"[](auto& own, auto other) {{ {_update(body, 'other')}; }}", body["mask"], gap]
    return _call(f"shuffle_by_halves<{str(body['kind'] == 'xor').lower()}>", *arguments, body["width"])


def _scan(header: str, statements: str) -> str | None:
    if not ((loop := _DOUBLING.fullmatch(header)) and (body := _SCAN.fullmatch(statements))):
        return None
    gap, other, value = loop["gap"], body["other"], body["value"]
    unchanging = f"{body['position']} {body['mask']} {loop['limit']}".split()
    if (body["gap"], body["sent"]) != (gap, value) or {gap, other} & {*unchanging, *value.split()}:
        return None
    if value.split()[0] in unchanging or other == "own":
        return None
    end = f"({loop['limit']}) + 1" if loop["inclusive"] else loop["limit"]
    combine = (
        f"[](auto& own, auto torchport_sent) {{ {body['declaration']} = torchport_sent; {_update(body, other)}; }}"
    )
    return _call("shuffle_by_doubles", value, body["position"], gap, end, combine, body["mask"], body["width"])


def _update(body: re.Match[str], other: str) -> str:
    if body["function"]:
        return f"own = {body['function']}(own, {other})"
    return f"own {body['update']} {other}" if body["update"] else f"own = own {body['operator']} {other}"


def _call(function: str, *arguments: str | None) -> str:
    return f"::torchport_cuda::{function}({', '.join(filter(None, arguments))})".replace("> >", ">>")
