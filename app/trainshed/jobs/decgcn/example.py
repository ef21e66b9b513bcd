"""A generated shop: items of one kind are substitutes, and each kind goes with one other."""

from pathlib import Path
from typing import Any

from trainshed.data.randomness import generator

_KINDS = (
    *("phone", "phone-case", "printer", "ink", "camera", "lens", "tent", "sleeping-bag"),
    *("guitar", "strings", "bicycle", "helmet", "kettle", "tea", "drill", "screws"),
)
_OF_A_KIND, _LINKS = 20, 3


def generated_shop(folder: Path) -> dict[str, Any]:
    random, data = generator(0, "shop"), []
    for relation, partner in (("sim", 0), ("cor", 1)):
        path = folder / f"generated-shop-{relation}.txt"
        lines = (
            f"{kind}-{item} {_KINDS[number ^ partner]}-{other}\n"
            for number, kind in enumerate(_KINDS)
            for item in range(_OF_A_KIND)
            for other in (item + 1 + random.permutation(_OF_A_KIND - 1)[:_LINKS]) % _OF_A_KIND
        )
        path.write_text("".join(lines))
        data.append(f"{relation}={path}")
    return {"data": data}
