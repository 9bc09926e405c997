"""Turns the usual loop that reduces over a warp into one call, in which each lane waits once instead of five times.

    for (int gap = 16; gap > 0; gap /= 2) sum += __shfl_xor_sync(mask, sum, gap);

The result is the same to the last bit. Any other loop is left as it is.
"""

from __future__ import annotations

import re

from torchport.kernels.cuda_cpp.engine.tokens import Code

# The patterns are matched against tokens that are joined by spaces.
_CONSTANT = r"(?:(?:\d\w*|warpSize|[A-Z][A-Z\d_]*|k[A-Z]\w*|[-/*()]|> >) )+"  # and so the same in every lane
_HEADER = re.compile(
    rf"(?:\w+ )+(?P<gap>\w+) = (?P<first>{_CONSTANT}); (?P=gap) (?:> 0 |> = 1 |!= 0 )?; (?P=gap) (?:/= 2|> > = 1)"
)
_BODY = re.compile(
    r"(?P<value>\w+(?: \. \w+| \[ \w+ \])*) "
    r"(?:(?P<update>[+*|&^]=)|= (?P=value) (?P<operator>[+*])"
    r"|= (?P<function>(?:std :: )?f?(?:min|max)f?) \( (?P=value) ,) "
    r"__shfl_(?P<kind>xor|down)_sync \( (?P<mask>(?:[-~] )?\w+) , (?P=value) , (?P<gap>\w+) "
    rf"(?:, (?P<width>{_CONSTANT}))?\) (?(function)\) );"
)


def rewrite(code: Code) -> None:
    if not code.find("__shfl_xor_sync", "__shfl_down_sync"):
        return
    for keyword in code.find("for"):
        closer = code.partner(keyword + 1)
        if closer is None:
            continue
        has_braces = code.text(closer + 1) == "{"
        end = code.partner(closer + 1) if has_braces else code.next_of(closer + 1, ";")
        header = _HEADER.fullmatch(" ".join(code.texts(keyword + 2, closer)))
        if header is None or end is None:
            continue
        first, last = closer + 1 + has_braces, end - has_braces
        if (body := _BODY.fullmatch(" ".join(code.texts(first, last + 1)))) and (call := _call(header, body)):
            for token in code.tokens[first : last + 1]:
                token.replacement = ""
            code.tokens[first].replacement = f"{{ {call}; break; }}"


def _call(header: re.Match[str], body: re.Match[str]) -> str | None:
    gap = header["gap"]
    if body["gap"] != gap or gap in f"{body['value']} {body['mask']}".split():
        return None
    if body["function"]:
        statement = f"own = {body['function']}(own, other)"
    else:
        statement = f"own {body['update']} other" if body["update"] else f"own = own {body['operator']} other"
    arguments = [body["value"], f"[](auto& own, auto other) {{ {statement}; }}", body["mask"], gap]
    if body["width"]:
        arguments.append(body["width"].replace("> >", ">>"))
    return f"::torchport_cuda::shuffle_by_halves<{str(body['kind'] == 'xor').lower()}>({', '.join(arguments)})"
