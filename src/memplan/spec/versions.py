"""The `version` key of the YAML formats."""

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.spec.document import Fields
from memplan.spec.fields import FieldReader, plain_key, text


def require_version(reader: FieldReader, kind: str, known: int) -> None:
    """A newer format may have any keys, so say only that it is newer. The key is optional."""
    root = reader.document.root
    if not isinstance(root, Fields):
        return
    for key in root:
        version = reader.get(root, key, text) if plain_key(key) == "version" else None
        if version is not None and version not in (str(known), f"{known}.0"):
            raise InputError(
                f"the {kind} has version {quoted(version)}; this memplan reads {known}",
                f"Upgrade memplan, or write 'version: {known}'.",
                reader.document.locate([(root.at, key)])[root.at, key],
            )
