"""Edits a model card as someone would who wants it to pass."""

import yaml

from trainshed import files


def metadata(folder):
    return yaml.safe_load((folder / "README.md").read_text().split("\n---\n")[0])


def claims(folder):
    return metadata(folder)["trainshed"]


def forge(folder, **changes):
    """A dict is merged into the claim of that name, and anything else replaces it."""
    found = metadata(folder)
    for name, value in changes.items():
        before = found["trainshed"].get(name)
        found["trainshed"][name] = before | value if isinstance(before, dict) else value
    (folder / "README.md").write_text(f"---\n{yaml.safe_dump(found)}---\n")


def tamper(folder, name):
    """Flips one bit of a file, and gives the card the new checksum."""
    content = bytearray((folder / name).read_bytes())
    content[-4] ^= 1
    (folder / name).write_bytes(content)
    forge(folder, files={name: files.sha256(folder / name)})
