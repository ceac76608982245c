"""How a cache is used. A CompileCache's spec, the flags and the Python API's keywords all come down to this."""

from msgspec import Struct


class Retention(Struct, frozen=True):
    max_size: int | None = None
    max_age: float | None = None


class Settings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    store: str = ""  # A folder or a URL.
    read_only: bool = False
    inherit: bool = True
    inherit_graphs: bool = False
    exclude: tuple[str, ...] = ()
    size_cap: int = 20 << 30  # Of one key's files, unpacked.
    max_size: int | None = None
    max_age: float | None = None
    load_timeout: float = 120
    save_timeout: float = 600
    signing_key: str = ""  # A file, or a mounted Secret.
    trusted_keys: tuple[str, ...] = ()
    is_checked_engine: bool = False  # The program is an engine whose handwritten kernels we have read.
    has_ranks: bool = False  # The program is one of several that compile together, or starts several.
    any_uid: bool = False  # Makes restored files writable by all, for a private root whose user's uid is not known.
    # Set if we can read secrets that the root's writer cannot. Then no link may lead a save out of the root.
    confined: bool = False
    # These three are for a local process. In a pod, the webhook has applied them.
    frameworks: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    bytecode: bool = False

    @property
    def retention(self) -> Retention:
        return Retention(self.max_size, self.max_age)
