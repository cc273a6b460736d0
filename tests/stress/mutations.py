"""The ways in which bytes get damaged."""

from tests.stress.seeded import pick

_WORDS = (0, 1, 2, 3, 4, 5, 8, 9, 14, 15, 16, 255, 0x10001, 0x40005, 2**24, 2**31 - 1, 2**32 - 1)


def mutate(rng, content, tokens=(), start=0):
    """``content`` with a few changes from ``start`` on. ``tokens`` are bytes worth inserting."""
    data = bytearray(content)
    for _ in range(pick(rng, 1, 1, 1, 2, 3, 8)):
        if len(data) <= start:
            break
        at, other = rng.integers(start, len(data), size=2).tolist()
        length = pick(rng, 1, 2, 4, 8, 16, 56)
        kind = pick(rng, "bit", "byte", "word", "word", "delete", "copy", "cut")
        if tokens and rng.random() < 0.7:
            data[at : at + pick(rng, 0, 0, 1)] = pick(rng, *tokens)
        elif kind == "bit":
            data[at] ^= 1 << int(rng.integers(8))
        elif kind == "byte":
            data[at] = int(rng.integers(pick(rng, 20, 256)))
        elif kind == "word":
            at -= at % 4
            data[at : at + 4] = pick(rng, *_WORDS).to_bytes(4, pick(rng, "little", "little", "big"))
        elif kind == "delete":
            del data[at : at + length]
        elif kind == "copy":
            data[at : at + pick(rng, 0, length)] = data[other : other + length]
        else:
            del data[at:]
    return bytes(data)
