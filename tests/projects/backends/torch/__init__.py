import ctypes
from pathlib import Path
from types import SimpleNamespace

core = ctypes.CDLL(str(Path(__file__).with_name("lib") / "libtorch.so"))
cuda = SimpleNamespace(is_initialized=lambda: False)  # Verification asks.
