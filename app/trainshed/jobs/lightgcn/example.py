"""Generated listeners, who each play songs of two genres."""

from pathlib import Path
from typing import Any

from trainshed.data.randomness import generator

_GENRES = ("blues", "disco", "folk", "funk", "gospel", "jazz", "metal", "opera", "punk", "soul")
_LISTENERS, _SONGS, _PLAYS = 600, 40, 8


def generated_listeners(folder: Path) -> dict[str, Any]:
    random, lines = generator(0, "listeners"), []
    for listener in range(_LISTENERS):
        for genre in random.permutation(_GENRES)[:2]:
            songs = random.integers(_SONGS, size=(_PLAYS, 2)).min(axis=1)  # so that some are hits
            lines += [f"{listener} {genre}-{song}\n" for song in songs]
    (path := folder / "generated-plays.txt").write_text("".join(lines))
    return {"data": [f"user:item={path}"]}
