"""The mapping in which the names of images and classes are looked up."""

from collections.abc import Iterable, MutableMapping
from typing import Any

from boxcull._inputs.ids import nfc


class NameDict(dict[Any, Any]):
    """A dict in which all the Unicode spellings of a name are one key, spelt as it first came.

    Names are compared in NFC but never changed, so that files are written back as they were read.
    """

    def __init__(self, items: Any = ()) -> None:
        super().__init__(items)
        self._spellings: dict[Any, Any] = {}  # By its NFC, each key that may differ from that.
        if any(nfc(key) != key for key in self if isinstance(key, str) and not key.isascii()):
            given = list(self.items())
            self.clear()
            self.update(given)

    def spelling(self, key: Any) -> Any:
        """How the key is held, if it is."""
        form = nfc(key)
        return self._spellings.get(form, form)

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self.spelling(key))

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self.spelling(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(self.spelling(key), default)

    def get_each(self, keys: Iterable[Any], default: Any = None) -> list[Any]:
        """Quicker than `get`, since most keys come spelt as they are held."""
        as_spelt = super().get
        return [self.get(key, default) if (v := as_spelt(key)) is None else v for key in keys]

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self:
            self._spellings[nfc(key)] = key
        super().__setitem__(self.spelling(key), value)

    # dict's own would bypass the methods above.
    setdefault: Any = MutableMapping.setdefault
    update: Any = MutableMapping.update

    def __reduce__(self) -> Any:
        return NameDict, (dict(self),)


def are_same_name(a: Any, b: Any) -> bool:
    return bool(nfc(a) == nfc(b))
