"""The names that a timm configuration gives its classes."""

from collections.abc import Mapping
from typing import Any


def own_names(config: Mapping[str, Any]) -> dict[int, str]:
    """Return the names by index. A description replaces its name, which may be a code like n02123045."""
    names = config.get("label_names") or []
    if isinstance(names, list | tuple):
        by_index = dict(enumerate(names))
    elif isinstance(names, Mapping) and all(str(key).isdecimal() for key in names):
        by_index = {int(key): name for key, name in names.items()}
    elif isinstance(names, Mapping) and all(isinstance(index, int) for index in names.values()):
        by_index = {index: name for name, index in names.items()}  # As a data set's class_to_idx is.
    else:
        raise ValueError(f"label_names is {names!r:.60}, but must be a list, or a map from index to name")
    descriptions = config.get("label_descriptions") or {}
    if not isinstance(descriptions, Mapping):
        raise ValueError(f"label_descriptions is {descriptions!r:.60}, but must be a map from name to text")
    texts = {name: text for name, text in descriptions.items() if text and isinstance(text, str)}
    return {index: texts.get(str(name), str(name)) for index, name in by_index.items() if name is not None}
