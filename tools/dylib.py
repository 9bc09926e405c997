"""Reading the text constants of an arm64 macOS library, and which function refers to which. Nothing is run."""

import bisect
import re
import struct

_MAGIC, _ARM64 = 0xFEEDFACF, 0x0100000C
_SYMBOL_TABLE, _SEGMENT = 0x2, 0x19
_DEBUGGING, _KIND, _IN_SECTION = 0xE0, 0x0E, 0x0E


class Dylib:
    def __init__(self, content):
        if content[:8] != struct.pack("<II", _MAGIC, _ARM64):
            raise ValueError("this is not an arm64 Mach-O library")
        self.content = content
        self._sections = {}  # name: (address, bytes)
        self._symbols = []  # (address, where its name starts)
        position = 32
        for _ in range(struct.unpack_from("<I", content, 16)[0]):
            command, size = struct.unpack_from("<II", content, position)
            if command == _SEGMENT:
                self._read_sections(content[position + 72 : position + size])
            elif command == _SYMBOL_TABLE:
                self._read_symbols(*struct.unpack_from("<III", content, position + 8))
            position += size
        self._starts = sorted({address for address, _ in self._symbols})

    def _read_sections(self, headers):
        for name, address, size, offset in struct.iter_unpack("<16s16xQQI28x", headers):
            if (name := name.rstrip(b"\0").decode()) in ("__text", "__cstring"):
                self._sections[name] = address, self.content[offset : offset + size]

    def _read_symbols(self, offset, count, names):
        for name, kind, address in struct.iter_unpack("<IB3xQ", self.content[offset : offset + 16 * count]):
            if not kind & _DEBUGGING and kind & _KIND == _IN_SECTION:
                self._symbols.append((address, names + name))

    def texts(self):
        return {text.decode(errors="replace") for text in self._sections["__cstring"][1].split(b"\0")}

    def texts_used_by(self, mangled_name):
        """The constants that the functions refer to whose mangled name starts with a match of this pattern."""
        pattern = re.compile(mangled_name.encode())
        base, constants = self._sections["__cstring"]
        return {
            constants[target - base : constants.index(b"\0", target - base)].decode(errors="replace")
            for start, name in self._symbols
            if pattern.match(self.content, name)
            for target in self._addresses_formed(start)
            if 0 <= target - base < len(constants)
        }

    def _addresses_formed(self, start):
        """arm64 forms an address in two steps: `adrp` puts its page in a register, and `add` adds the rest."""
        base, code = self._sections["__text"]
        following = bisect.bisect_right(self._starts, start)
        end = self._starts[following] if following < len(self._starts) else base + len(code)
        pages = {}
        for index, (word,) in enumerate(struct.iter_unpack("<I", code[start - base : end - base])):
            target, source = word & 31, word >> 5 & 31
            if word & 0x9F000000 == 0x90000000:
                distance = (word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3
                pages[target] = ((start + 4 * index >> 12) + distance - (distance >> 20 << 21)) << 12
            elif word & 0xFFC00000 == 0x91000000:
                if source in pages:
                    yield pages[source] + (word >> 10 & 0xFFF)
                pages.pop(target, None)
